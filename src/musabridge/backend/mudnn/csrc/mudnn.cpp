#include "mudnn.h"

#include <c10/util/strides.h>

namespace musabridge {
namespace {

template <class Type = dnn::Tensor::Type>
Type mudnn_type(ScalarType type) {
  if constexpr (requires { Type::FP8_E4M3; }) {
    if (kFloat8Types.has(type)) return type == at::kFloat8_e5m2 ? Type::FP8_E5M2 : Type::FP8_E4M3;
  }
  // clang-format off
  switch (type) {
    case at::kFloat: return Type::FLOAT;
    case at::kDouble: return Type::DOUBLE;
    case at::kHalf: return Type::HALF;
    case at::kBFloat16: return Type::BFLOAT16;
    case at::kChar: return Type::INT8;
    case at::kShort: return Type::INT16;
    case at::kInt: return Type::INT32;
    case at::kLong: return Type::INT64;
    case at::kByte: return Type::UINT8;
    case at::kBool: return Type::BOOL;
    default: TORCH_CHECK_NOT_IMPLEMENTED(false, "muDNN has no type for ", type);
  }
  // clang-format on
}

// torch's flag for cuDNN, or else that for cuBLAS.
bool allows_tf32(bool of_cudnn) {
  const at::Context& context = at::globalContext();
#if MUSABRIDGE_TORCH_VERSION < 209
  return of_cudnn ? context.allowTF32CuDNN() : context.allowTF32CuBLAS();
#elif MUSABRIDGE_TORCH_VERSION < 210
  return context.float32Precision("cuda", of_cudnn ? "conv" : "matmul") == "tf32";
#else
  return context.float32Precision(at::Float32Backend::CUDA,
                                  of_cudnn ? at::Float32Op::CONV : at::Float32Op::MATMUL) ==
         at::Float32Precision::TF32;
#endif
}

// cuDNN's flag is on by default. cuDNN often computes a small convolution exactly all the same, and a program
// may have come to count on that, so those need both flags.
bool tf32_requested(std::optional<int64_t> convolved) {
  constexpr int64_t kLarge = int64_t{1} << 30;
  return convolved ? allows_tf32(true) && (*convolved >= kLarge || allows_tf32(false)) : allows_tf32(false);
}

// Older releases have only the compute mode.
template <class Handle>
void allow_tf32(Handle& handle, bool allowed) {
  if constexpr (requires { handle.SetAllowTF32(allowed); }) MUDNN(handle.SetAllowTF32(allowed));
}

at::DimVector in_memory_order(const Tensor& x, at::MemoryFormat format) {
  if (!x.defined()) return {};
  at::DimVector sizes(x.sizes());
  if (format != at::MemoryFormat::Contiguous) std::rotate(sizes.begin() + 1, sizes.begin() + 2, sizes.end());
  return sizes;
}

}  // namespace

void check_mudnn(const Outcome& outcome) {
  const auto [launches_before, status, call] = outcome;
  if (status == dnn::Status::SUCCESS) return;
  if (status == dnn::Status::NOT_SUPPORTED) {
    launches = launches_before;  // The call's arguments made only new tensors.
    throw VendorFailure{{.is_refusal = true}, call, "muDNN status NOT_SUPPORTED"};
  }
#define NAMED(name) \
  if (status == dnn::Status::name) throw VendorFailure{{}, call, "muDNN status " #name}
  NAMED(INVALID_PARAMETER);
  NAMED(NOT_INITIALIZED);
  NAMED(ALLOC_FAILED);
  NAMED(INTERNAL_ERROR);
  NAMED(ARCH_MISMATCH);
  NAMED(EXECUTION_FAILED);
#undef NAMED
  throw VendorFailure{{}, call, c10::str("muDNN status ", static_cast<int>(status))};
}

dnn::Handle& handle() {
  ++launches;
  spoil_plan();  // Inside a step, nothing is being recorded.
  // Never destroyed, since the context may be gone when a thread exits.
  thread_local dnn::Handle* handles[kMaxDevices] = {};
  const c10::Stream stream = current_stream();
  dnn::Handle*& own = handles[stream.device_index()];
  if (!own) own = new dnn::Handle(int{stream.device_index()});
  MUDNN(own->SetStream(handle_of(stream)));
  return *own;
}

const dnn::MemoryMaintainer& scratch() {
  static const auto& maintainer = *new dnn::MemoryMaintainer([](size_t bytes) {
    c10::Allocator* memory = c10::GetAllocator(kMusa);
    return dnn::MemoryHandler(bytes ? memory->raw_allocate(bytes) : nullptr, memory->raw_deleter());
  });
  return maintainer;
}

dnn::Convolution::ComputeMode compute_mode(ScalarType type, std::optional<int64_t> convolved) {
  const bool tf32 = tf32_requested(convolved) || !guarded(Guard::tf32);
  uncounted([&] { allow_tf32(handle(), tf32); });
  return tf32 || type != at::kFloat ? dnn::Convolution::ComputeMode::TENSOR
                                    : dnn::Convolution::ComputeMode::SCALAR;
}

void Layout::describe(dnn::Tensor& descriptor, void* address) const {
  if (type == ScalarType::Undefined) return;
  MUDNN(descriptor.SetType(mudnn_type(type)));
  MUDNN(descriptor.SetAddr(address));
  // muDNN may read these arrays until the run ends.
  MUDNN(descriptor.SetNdInfo(static_cast<int>(sizes.size()), sizes.data(), strides.data()));
  if (format) MUDNN(descriptor.SetFormat(*format));
}

Operand::Operand(const Tensor& tensor) {
  if (tensor.defined()) *this = {tensor, 0, tensor.sizes(), tensor.strides()};
}

Operand::Operand(const Tensor& tensor, IntArrayRef sizes) {
  if (!tensor.defined()) return;
  TORCH_INTERNAL_ASSERT(tensor.is_non_overlapping_and_dense() &&
                        tensor.numel() == c10::multiply_integers(sizes));
  *this = {tensor, 0, sizes, c10::contiguous_strides(sizes)};
}

Operand::Operand(const Tensor& tensor, int64_t offset, IntArrayRef sizes, IntArrayRef strides)
    : tensor_(tensor),
      offset_(offset),
      layout_{tensor.scalar_type(), at::DimVector(sizes), at::DimVector(strides)} {
  if (sizes.empty() && guarded(Guard::rank_zero)) layout_.sizes = layout_.strides = {1};
  int64_t dense_stride = 1;
  for (size_t dim = sizes.size(); dim-- > 0; dense_stride *= sizes[dim]) {
    if (sizes[dim] == 1 && guarded(Guard::size_one_strides)) layout_.strides[dim] = dense_stride;
  }
}

void submit_all(c10::ArrayRef<const Operand*> operands, Submission run) {
  c10::SmallVector<Place, 12> places;
  c10::SmallVector<Layout, 4> layouts;
  for (const Operand* operand : operands) {
    places.push_back(operand->place());
    layouts.push_back(operand->layout());
  }
  take_step(places, [run = std::move(run), layouts = std::move(layouts)](void* const* addresses) {
    std::vector<dnn::Tensor> descriptors(layouts.size());
    for (size_t i = 0; i < layouts.size(); ++i) layouts[i].describe(descriptors[i], addresses[i]);
    run(descriptors.data());
  });
}

Tensor in_format(const Tensor& x, at::MemoryFormat format, std::optional<ScalarType> type) {
  if (!x.defined() || (x.is_contiguous(format) && type.value_or(x.scalar_type()) == x.scalar_type()))
    return x;
  Tensor result =
      at::empty(x.sizes(), x.options().dtype(type.value_or(x.scalar_type())).memory_format(format));
  uncounted([&] { copy_values(result, x, true); });
  return result;
}

Images::Images(const Tensor& x, at::MemoryFormat format, std::optional<ScalarType> type)
    : Operand(in_format(x, format, type), in_memory_order(x, format)) {
  using enum dnn::Tensor::Format;
  const bool last = format != at::MemoryFormat::Contiguous;
  if (x.defined()) as(x.dim() == 5 ? (last ? NDHWC : NCDHW) : (last ? NHWC : NCHW));
}

Tensor dense(const Tensor& x, ScalarType type) {
  if (!x.defined() || (x.scalar_type() == type && x.is_contiguous() && !x.is_cpu())) return x;
  Tensor result = at::empty(x.sizes(), at::device(kMusa).dtype(type));
  uncounted([&] { copy_values(result, x, true); });
  return result;
}

void write_as(const Tensor& out, ScalarType type, c10::function_ref<void(const Tensor&)> write) {
  if (out.scalar_type() == type && out.is_contiguous()) return write(out);
  const Tensor temporary = at::empty(out.sizes(), out.options().dtype(type));
  write(temporary);
  copy_values(out, temporary, true);
}

at::DimVector around(const Tensor& x, int64_t dim) {
  if (x.dim() == 0) return {1, 1};
  dim = c10::maybe_wrap_dim(dim, x.dim());
  at::DimVector sizes = {c10::multiply_integers(x.sizes().slice(0, dim)), x.size(dim),
                         c10::multiply_integers(x.sizes().slice(dim + 1))};
  if (sizes[2] == 1) sizes.pop_back();
  return sizes;
}

}  // namespace musabridge
