// muDNN in torch's terms: handles, descriptors, scratch memory and statuses.
#pragma once

#include <ATen/ATen.h>

#include "kernels.h"

#define MUDNN(call) ::musabridge::check_mudnn({::musabridge::launches, (call), #call})

namespace musabridge {

constexpr int64_t kMaxRank = 8;

// The braces that make one evaluate its members in order.
struct Outcome {
  uint64_t launches_before;
  dnn::Status status;
  const char* call;
};

void check_mudnn(const Outcome& outcome);
// This thread's handle for the current device, bound to the current stream. For what `submit` runs.
dnn::Handle& handle();
// Scratch comes from the caching allocator, which reuses it only in stream order.
const dnn::MemoryMaintainer& scratch();
// Sets the handle's TF32 switch, and returns the compute mode that agrees with it.
// A convolution gives the number of its multiplications.
dnn::Convolution::ComputeMode compute_mode(ScalarType type, std::optional<int64_t> convolved = {});

// All that a descriptor says but the address.
struct Layout {
  void describe(dnn::Tensor& descriptor, void* address) const;

  // Undefined for an absent operand.
  ScalarType type = ScalarType::Undefined;
  at::DimVector sizes = {}, strides = {};
  std::optional<dnn::Tensor::Format> format = {};
};

class Operand {
 public:
  // An undefined tensor is an absent operand.
  Operand(const Tensor& tensor = {});
  // A dense tensor's memory in another shape. A view of it would cost as much as a launch.
  Operand(const Tensor& tensor, IntArrayRef sizes);
  Operand(const Tensor& tensor, int64_t offset, IntArrayRef sizes, IntArrayRef strides);

  Operand& as(dnn::Tensor::Format format) { return layout_.format = format, *this; }
  const Layout& layout() const { return layout_; }
  Place place() const { return {tensor_, offset_}; }

 private:
  Tensor tensor_;
  int64_t offset_ = 0;
  Layout layout_;
};

// Gives the device work, as one step of the call's plan. `run` gets the operands' descriptors. The plan keeps
// it, so it captures by value, and neither tensors nor views of arrays.
using Submission = std::function<void(dnn::Tensor* descriptors)>;
void submit_all(c10::ArrayRef<const Operand*> operands, Submission run);

template <class Run, class... Operands>
void submit(Run run, const Operands&... operands) {
  [&]<size_t... index>(std::index_sequence<index...>) {
    submit_all({&static_cast<const Operand&>(operands)...},
               [run = std::move(run)](dnn::Tensor* descriptors) { run(descriptors[index]...); });
  }(std::index_sequence_for<Operands...>());
}

// A batch of images or volumes, copied only if it is not dense in that format, or not of that type.
Tensor in_format(const Tensor& x, at::MemoryFormat format, std::optional<ScalarType> type = {});

// muDNN wants the sizes of such a batch in the order of memory.
class Images : public Operand {
 public:
  Images(const Tensor& x, at::MemoryFormat format, std::optional<ScalarType> type = {});
};

// `x` contiguous and of the given type, copied only if it is not.
Tensor dense(const Tensor& x, ScalarType type);
// Calls `write` with a contiguous tensor of the given type, and leaves what it wrote in `out`.
void write_as(const Tensor& out, ScalarType type, c10::function_ref<void(const Tensor&)> write);
// Sizes that put `dim` in the middle of three, or last of two.
at::DimVector around(const Tensor& x, int64_t dim);
inline bool nothing_to_do(const Tensor& out) { return out.numel() == 0 && guarded(Guard::skip_empty); }

// The overload decides how muDNN reads the bits, so it goes by the tensor's type and never the scalar's.
template <class Setter>
dnn::Status set_scalar(const Scalar& value, ScalarType type, Setter set) {
  if (c10::isFloatingType(type) || !guarded(Guard::integer_scalars)) return set(value.toDouble());
  return set(int64_t{value.toLong()});
}

}  // namespace musabridge
