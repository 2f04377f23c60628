// What every emulated operator does: check its descriptors now, and compute with ATen in stream order.
#pragma once

#define MUDNN_EMULATOR_LIBRARY
#include <ATen/ATen.h>
#include <mudnncxx/mudnn.h>

#include "../emulator.h"

namespace musa::dnn {

// Thrown by the checks, and returned to the caller as a status.
struct Refusal {
  Status status;
};

inline void supported(bool condition) {
  if (!condition) throw Refusal{Status::NOT_SUPPORTED};
}

inline void valid(bool condition) {
  if (!condition) throw Refusal{Status::INVALID_PARAMETER};
}

// Under the fault `unaligned_refused`, which stands for limits that are not on record.
inline void require_aligned(const at::Tensor& x) {
  supported(reinterpret_cast<uintptr_t>(x.const_data_ptr()) % 16 == 0 ||
            !emulator::fault_injected("unaligned_refused"));
}

// Whether the type is float32, half or bfloat16, which is all that the neural-network classes take.
inline bool is_network_type(const at::Tensor& x) { return x.is_floating_point() && x.element_size() <= 4; }

// The same memory read as if it were dense, which is how several classes misread strided input.
at::Tensor misread_as_dense(const at::Tensor& x);
// No source shows that muDNN checks an index, so one out of range silently lands on another element.
inline at::Tensor unchecked(const at::Tensor& index, int64_t size) { return index.remainder(size); }
// A scalar given through the wrong overload for the tensor's type is taken bit for bit.
at::Scalar scalar_for(const Number& number, const at::Tensor& x);
// A tensor over device memory. Anything else poisons the device, as it does on hardware.
at::Tensor device_tensor(const void* address, at::IntArrayRef sizes, at::IntArrayRef strides,
                         at::ScalarType type);
// For operators that allocate their own results. A place may have another shape than its result if it is
// dense.
using Results = c10::SmallVector<at::Tensor, 3>;
void compute_into(at::TensorList places, c10::function_ref<Results()> compute);
// The first members of a tuple.
template <size_t kCount>
Results first(const auto& tuple) {
  return [&]<size_t... index>(std::index_sequence<index...>) -> Results {
    return {std::get<index>(tuple)...};
  }(std::make_index_sequence<kCount>());
}
// Runs `work` in stream order, unseen by the program's autograd, modes and profiler.
bool enqueue(musaStream_t stream, emulator::Work work);
at::Generator cuda_generator(uint64_t seed, uint64_t offset, at::Device device);
// `count` random 32-bit words, a function of the seed and the offset alone.
at::Tensor random_words(int64_t count, uint64_t seed, uint64_t offset, at::Device device);

// The precision of a product of float32 operands. Make one inside the launched work.
class Precision {
 public:
  explicit Precision(bool tf32, bool is_convolution = false);
  at::Tensor operator()(const at::Tensor& operand) const;

 private:
  bool tf32_, is_convolution_;
  std::optional<at::NoTF32Guard> exact_;
};

class Launch {
 public:
  Launch(Handle& handle, const MemoryMaintainer* scratch);

  // Each is undefined for an absent operand, where `optional` allows one.
  at::Tensor strided(const Tensor& descriptor, bool optional = false) const;
  at::Tensor dense(const Tensor& descriptor, bool optional = false) const;
  // With the batch and the channels first, whatever the format. Only some calls take a weight that is
  // `DHWCN`.
  at::Tensor images(const Tensor& descriptor, bool optional = false, bool may_be_reordered = false) const;
  static Tensor::Format format(const Tensor& descriptor) { return descriptor.format_; }
  at::Tensor maybe_empty(const Tensor& descriptor) const;

  bool tf32(Convolution::ComputeMode mode) const;
  musaStream_t stream() const { return handle_.GetStream(); }

 private:
  Handle& handle_;
  MemoryHandler scratch_;
};

// `plan` checks the operands and returns the work.
Status run(Handle& handle, const MemoryMaintainer* scratch,
           c10::function_ref<emulator::Work(const Launch&)> plan);

}  // namespace musa::dnn
