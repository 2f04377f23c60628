// One call of a kernel. It hides whether the caller used the functional, in-place or out= form.
#pragma once

#include <ATen/TensorIterator.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>

#include "dispatch.h"

namespace musabridge {

// An `int[]?` argument that owns its values.
struct OptionalDims : std::optional<at::DimVector> {
  operator at::OptionalIntArrayRef() const {
    return has_value() ? at::OptionalIntArrayRef(at::IntArrayRef(value())) : std::nullopt;
  }
};

// Which gradients a call asks for.
using Wanted = std::array<bool, 4>;

class Call {
 public:
  Call(const c10::FunctionSchema& schema, torch::jit::Stack& stack);

  const c10::IValue& operator[](size_t index) const { return arguments_[index]; }
  // Undefined for None.
  at::Tensor tensor(size_t index) const;
  OptionalDims optional_list(size_t index) const;
  Wanted mask(size_t index) const;
  void require_mudnn_types() const { require(has_only_mudnn_types(arguments_)); }

  // The tensor that the caller will get: its own, or undefined until placed or given.
  const at::Tensor& result(size_t index = 0) const { return slots_[index].result; }
  // Allocates that tensor, or checks and resizes the caller's. Empty strides mean any.
  void place(size_t index, at::IntArrayRef sizes, at::IntArrayRef strides, at::TensorOptions options);
  // Takes a result that a TensorIterator has placed.
  void adopt(const at::Tensor& result) { slots_[0].result = result; }
  // Where to write a placed result: contiguous, and apart from the inputs, save `self` in place.
  const at::Tensor& dense_result(size_t index = 0, at::MemoryFormat format = at::MemoryFormat::Contiguous);
  // Like `dense_result`, but channels-last if the first result is.
  const at::Tensor& image_result(size_t index = 0) {
    return dense_result(index, result().suggest_memory_format());
  }
  // Hands over results that the kernel allocated itself.
  void give(std::initializer_list<c10::IValue> values);

  // Whether the call writes to memory that it also reads, so that it cannot be begun twice.
  bool overwrites_input() const;

  // Replaces the arguments on the stack with the results.
  void finish();

 private:
  struct Slot {
    at::Tensor result, stand_in;
    std::optional<c10::IValue> other;
  };

  bool is_input(const at::Tensor& result) const;

  torch::jit::Stack& stack_;
  c10::ArrayRef<c10::IValue> arguments_, inputs_;
  bool in_place_ = false;
  c10::SmallVector<Slot, 3> slots_;
};

namespace detail {

template <class Meta, class Setter>
struct Structured;

// `Names` is the trailing parameter that torch had while it had named tensors.
template <class Meta, class... Names>
struct Structured<Meta, void (at::impl::MetaBase::*)(int64_t, at::IntArrayRef, at::IntArrayRef,
                                                     at::TensorOptions, Names...)>
    final : Meta {
  explicit Structured(Call& call) : call(call) {}

  const at::Tensor& maybe_get_output(int64_t index) override { return call.result(index); }

  void set_output_strided(int64_t index, at::IntArrayRef sizes, at::IntArrayRef strides,
                          at::TensorOptions options, Names... names) override {
    set_output_raw_strided(index, sizes, strides, options, names...);
  }

  void set_output_raw_strided(int64_t index, at::IntArrayRef sizes, at::IntArrayRef strides,
                              at::TensorOptions options, [[maybe_unused]] Names... names) override {
    call.place(index, sizes, strides, options);
    if constexpr (std::is_base_of_v<at::TensorIteratorBase, Meta>)
      Meta::set_output_raw_strided(index, sizes, strides, options, names...);
  }

  Call& call;
};

}  // namespace detail

// Runs torch's own checks and shape rule for an operator, so that its errors are CUDA's to the letter.
template <class Meta>
using Structured = detail::Structured<Meta, decltype(&at::impl::MetaBase::set_output_strided)>;

}  // namespace musabridge
