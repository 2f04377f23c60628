// Packs the fields of one of our kernels, and starts it. In Python that would take longer than the launch.
// kernels/launching.py says what a field may be, and kernels/csrc/array.muh how a kernel reads a tensor.
#pragma once

#include <torch/csrc/utils/pybind.h>

#include <bit>

#include "plans.h"

namespace musabridge {

class KernelFields {
 public:
  explicit KernelFields(pybind11::handle fields) { add(fields); }

  // `function` is the address of what EXPORT in kernels/csrc/launch.muh defines. Gives an error, or null.
  const char* start(intptr_t function, int64_t type, int64_t count, int64_t run, intptr_t stream) {
    const Launch launch = {reinterpret_cast<Start>(function), type, count, run, stream, check_};
    if (!is_recording()) return launch(words_);
    c10::SmallVector<Place, 8> places;
    for (const at::Tensor& x : tensors_) places.push_back({x});
    record_step(places, [launch, fields = words_, slots = address_slots_](void* const* addresses) {
      Words words = fields;
      for (size_t slot : slots) words[slot] = reinterpret_cast<intptr_t>(*addresses++);
      const char* error = launch(words);
      TORCH_CHECK(!error, "MUSA error: ", error, ", in one of musabridge's kernels");
    });
    return nullptr;
  }

 private:
  static constexpr size_t kMaxRank = 8;
  using Words = c10::SmallVector<int64_t, 256>;
  using Start = const char* (*)(int64_t, int64_t, int64_t, intptr_t, const void*, int64_t);

  struct Launch {
    Start function;
    int64_t type, count, run;
    intptr_t stream;
    std::optional<size_t> check;

    const char* operator()(Words& words) const {
      const char* error = nullptr;
      const auto queue = [&] {
        error = function(type, count, run, stream, words.data(), 8 * std::ssize(words));
      };
      if (!check) return queue(), error;
      run_check({c10::kPrivateUse1, checked_device(-1)}, kBadIndex, 0,
                [&](const at::Tensor& flag, int64_t code) {
                  words[*check] = reinterpret_cast<intptr_t>(flag.data_ptr());
                  words[*check + 1] = code;
                  queue();
                });
      return error;
    }
  };

  static int64_t code_of(at::ScalarType type) {
    // In the order of `Type` in array.muh.
    constexpr std::array kTypes = {at::kFloat, at::kHalf, at::kBFloat16,     at::kDouble,
                                   at::kBool,  at::kByte, at::kChar,         at::kShort,
                                   at::kInt,   at::kLong, at::kComplexFloat, at::kComplexDouble};
    const auto found = std::find(kTypes.begin(), kTypes.end(), type);
    TORCH_CHECK(found != kTypes.end(), "No kernel of musabridge's takes ", type);
    return found - kTypes.begin();
  }

  void add(pybind11::handle field) {
    PyObject* object = field.ptr();
    if (PyLong_Check(object)) {
      words_.push_back(field.cast<int64_t>());
      if (is_recording() && may_be_address(words_.back())) spoil_plan();
    } else if (PyFloat_Check(object)) {
      words_.push_back(std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(object)));
    } else if (PyTuple_Check(object) || PyList_Check(object)) {
      for (pybind11::handle each : field) add(each);
    } else if (field.is_none()) {
      words_.push_back(0);
      add_layout(0, {}, {});
    } else if (object == Py_Ellipsis) {
      TORCH_INTERNAL_ASSERT(!check_);
      check_ = words_.size();
      words_.append(2, 0);
    } else if (PySlice_Check(object)) {
      const auto* view = reinterpret_cast<PySliceObject*>(object);
      const auto x = pybind11::handle(view->start).cast<at::Tensor>();
      view->stop == Py_None ? add_address(x) : add_tensor(x, numbers(view->stop), numbers(view->step));
    } else {
      const auto x = field.cast<at::Tensor>();
      add_tensor(x, x.sizes(), x.strides());
    }
  }

  static at::DimVector numbers(pybind11::handle sequence) {
    at::DimVector values;
    for (pybind11::handle each : sequence) values.push_back(each.cast<int64_t>());
    return values;
  }

  void add_tensor(const at::Tensor& x, at::IntArrayRef sizes, at::IntArrayRef strides) {
    TORCH_CHECK(!x.is_conj() && !x.is_neg(),
                "A kernel cannot read a lazily conjugated or negated tensor. Call resolve_conj() first.");
    add_address(x);
    add_layout(code_of(x.scalar_type()), sizes, strides);
  }

  void add_address(const at::Tensor& x) {
    tensors_.push_back(x);
    address_slots_.push_back(words_.size());
    words_.push_back(reinterpret_cast<intptr_t>(x.data_ptr()));
  }

  void add_layout(int64_t type, at::IntArrayRef sizes, at::IntArrayRef strides) {
    TORCH_INTERNAL_ASSERT(sizes.size() <= kMaxRank && sizes.size() == strides.size());
    words_.append({type, std::ssize(sizes)});
    words_.append(sizes.begin(), sizes.end());
    words_.append(kMaxRank - sizes.size(), 1);
    words_.append(strides.begin(), strides.end());
    words_.append(kMaxRank - sizes.size(), 0);
  }

  Words words_;
  c10::SmallVector<at::Tensor, 8> tensors_;
  c10::SmallVector<size_t, 8> address_slots_;
  std::optional<size_t> check_;
};

}  // namespace musabridge
