#include "launch.h"

#include <ATen/Parallel.h>
#include <ATen/record_function.h>

#include <bit>

#ifdef MUSA_EMULATOR_NVIDIA
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#endif

namespace musa::dnn {
namespace {

constexpr int64_t kMaxRank = 8;

// In the order of Tensor::Type.
constexpr at::ScalarType kScalarTypes[] = {at::kFloat, at::kDouble, at::kHalf,          at::kBFloat16,
                                           at::kChar,  at::kShort,  at::kInt,           at::kLong,
                                           at::kByte,  at::kBool,   at::kFloat8_e4m3fn, at::kFloat8_e5m2};

int current_device() {
  int device;
  if (musaGetDevice(&device)) throw Refusal{Status::EXECUTION_FAILED};
  return device;
}

// torch_musa's core/device.py reports both from this capability on.
bool has_bfloat16_and_tf32() {
  static const bool has = [] {
    musaDeviceProp card;
    if (musaGetDeviceProperties(&card, current_device())) throw Refusal{Status::EXECUTION_FAILED};
    return std::pair(card.major, card.minor) >= std::pair(2, 2);
  }();
  return has;
}

// The calling thread's dispatch state belongs to the program, not to the device.
struct PlainDispatch {
  c10::impl::ForceDispatchKeyGuard keys{
      c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::default_excluded_set};
  // Only where something listens, since switching it costs as much as a small operator.
  std::optional<at::DisableRecordFunctionGuard> unprofiled;

  PlainDispatch() {
    if (at::hasCallbacks()) unprofiled.emplace();
  }
};

#ifdef MUSA_EMULATOR_NVIDIA
namespace memory = c10::cuda::CUDACachingAllocator;

// ATen's temporaries come from torch's CUDA allocator. Those of a captured call must stay the graph's own.
class CapturedTemporaries {
 public:
  CapturedTemporaries(musaStream_t stream, at::DeviceIndex device) : device_(device) {
    pool_ =
        static_cast<c10::MempoolId_t*>(emulator::capture_resource(stream, [=](unsigned long long capture) {
          // Beyond torch's own numbers. Its table hashes the first half alone, and doubles at each collision.
          const c10::MempoolId_t pool = {1ULL << 62 | capture, 0};
          // The graph's own use of the pool.
          memory::beginAllocateToPool(device, pool, [](cudaStream_t) { return false; });
          memory::endAllocateToPool(device, pool);
          return std::shared_ptr<c10::MempoolId_t>(new c10::MempoolId_t(pool), [=](c10::MempoolId_t* own) {
            memory::releasePool(device, pool);
            delete own;
          });
        }));
    if (pool_)
      memory::beginAllocateToPool(device, *pool_, [=](cudaStream_t other) { return other == stream; });
  }

  ~CapturedTemporaries() {
    if (!pool_) return;
    memory::endAllocateToPool(device_, *pool_);
    memory::releasePool(device_, *pool_);
  }

 private:
  at::DeviceIndex device_;
  c10::MempoolId_t* pool_;
};
#endif

bool tf32_requested_of_cublas() {
#if MUSABRIDGE_TORCH_VERSION < 209
  return at::globalContext().allowTF32CuBLAS();
#elif MUSABRIDGE_TORCH_VERSION < 210
  return at::globalContext().float32Precision("cuda", "matmul") == "tf32";
#else
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
         at::Float32Precision::TF32;
#endif
}

uint64_t mix(uint64_t x) {  // SplitMix64's finaliser.
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

}  // namespace

Status Tensor::SetNdInfo(int64_t rank, const int64_t* sizes, const int64_t* strides) {
  if (rank < 1 || rank > kMaxRank) return Status::INVALID_PARAMETER;
  rank_ = rank;
  sizes_ = sizes;
  strides_ = strides;
  return Status::SUCCESS;
}

at::Tensor device_tensor(const void* address, at::IntArrayRef sizes, at::IntArrayRef strides,
                         at::ScalarType type) {
  const size_t bytes = at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(type));
  void* data = bytes ? emulator::device_address(address, bytes) : nullptr;
  if (bytes && !data) {
    emulator::poison(musaErrorIllegalAddress, "an operand is not memory of the current device");
    throw Refusal{Status::EXECUTION_FAILED};
  }
#ifdef MUSA_EMULATOR_NVIDIA
  [[maybe_unused]] static const bool is_ready = (at::globalContext().lazyInitDevice(at::kCUDA), true);
  const at::Device device(at::kCUDA, static_cast<at::DeviceIndex>(current_device()));
#else
  const at::Device device(at::kCPU);
#endif
  // By hand, since `from_blob` takes twice as long, and each operand of each call comes here.
  at::Tensor x = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(c10::Storage::use_byte_size_t(), bytes, c10::DataPtr(data, device)),
      c10::DispatchKeySet(device.is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA),
      c10::scalarTypeToTypeMeta(type));
  x.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return x;
}

at::Tensor misread_as_dense(const at::Tensor& x) {
  if (x.is_contiguous()) return x;
  // Hardware reads past the operand's end; here those elements are zero.
  at::Tensor dense = at::zeros({x.numel()}, x.options());
  const int64_t present = std::min<int64_t>(x.numel(), x.storage().nbytes() / x.element_size());
  dense.narrow(0, 0, present).copy_(x.as_strided({present}, {1}));
  return dense.view(x.sizes());
}

at::Scalar scalar_for(const Number& number, const at::Tensor& x) {
  const int64_t bits = std::visit([](auto value) { return std::bit_cast<int64_t>(value); }, number);
  return x.is_floating_point() ? at::Scalar(std::bit_cast<double>(bits)) : at::Scalar(bits);
}

bool enqueue(musaStream_t stream, emulator::Work work) {
  return musaSuccess == emulator::launch(stream, [=, work = std::move(work)] {
           const PlainDispatch plain;
#ifdef MUSA_EMULATOR_NVIDIA
           const auto device = static_cast<at::DeviceIndex>(current_device());
           std::optional<c10::cuda::CUDAStreamGuard> on_stream;
           if (stream != c10::cuda::getCurrentCUDAStream(device).stream()) {
             on_stream.emplace(stream ? c10::cuda::getStreamFromExternal(stream, device)
                                      : c10::cuda::getDefaultCUDAStream(device));
           }
           const CapturedTemporaries temporaries(stream, device);
#else
    at::internal::lazy_init_num_threads();
#endif
           work();
         });
}

at::Generator cuda_generator(uint64_t seed, uint64_t offset, at::Device device) {
  at::Generator generator =
      at::globalContext().getAcceleratorHooksInterface(at::kCUDA).getNewGenerator(device.index());
  generator.set_current_seed(mix(mix(seed) + offset));
  return generator;
}

at::Tensor random_words(int64_t count, uint64_t seed, uint64_t offset, at::Device device) {
  at::Tensor words = at::empty({count}, at::device(device).dtype(at::kInt));
  if (device.is_cpu()) {
    const uint64_t key = mix(mix(seed) + offset);
    int32_t* data = words.data_ptr<int32_t>();
    for (int64_t i = 0; i < count; ++i) data[i] = static_cast<int32_t>(mix(key + i * 0x9e3779b97f4a7c15));
    return words;
  }
  return words.random_(INT32_MIN, int64_t{INT32_MAX} + 1, cuda_generator(seed, offset, device));
}

Precision::Precision(bool tf32, bool is_convolution) : tf32_(tf32), is_convolution_(is_convolution) {
  if (!tf32) exact_.emplace();
}

at::Tensor Precision::operator()(const at::Tensor& operand) const {
  if (!tf32_ || operand.scalar_type() != at::kFloat) return operand;
  // NVIDIA's own TF32 is at work, and faster, when torch's flag is on. cuDNN's is, or nobody would ask.
  if (operand.is_cuda() && (is_convolution_ || tf32_requested_of_cublas())) return operand;
  constexpr int32_t kDropped = 0x1fff;  // TF32 keeps 10 of the 23 mantissa bits.
  const at::Tensor rounded =
      (operand.view(at::kInt) + (kDropped + 1) / 2).bitwise_and_(~kDropped).view(at::kFloat);
  return at::where(operand.isnan(), operand, rounded);
}

Launch::Launch(Handle& handle, const MemoryMaintainer* scratch) : handle_(handle) {
  valid(handle.device_ == current_device() && (!scratch || *scratch));
#ifndef MUSA_EMULATOR_NVIDIA
  if (scratch) scratch_ = (*scratch)(1);  // Only to exercise the caller's allocator.
#endif
}

at::Tensor Launch::maybe_empty(const Tensor& descriptor) const {
  if (descriptor.rank_ == 0) return {};
  const at::IntArrayRef sizes(descriptor.sizes_, descriptor.rank_),
      strides(descriptor.strides_, descriptor.rank_);
  supported(descriptor.type_ != Tensor::Type::BFLOAT16 || has_bfloat16_and_tf32());
  // Hardware gives wrong data and hangs.
  if (*std::min_element(strides.begin(), strides.end()) < 0) throw Refusal{Status::EXECUTION_FAILED};
  return device_tensor(descriptor.address_, sizes, strides, kScalarTypes[static_cast<int>(descriptor.type_)]);
}

at::Tensor Launch::strided(const Tensor& descriptor, bool optional) const {
  const at::Tensor x = maybe_empty(descriptor);
  if (optional && (!x.defined() || x.numel() == 0)) return {};
  valid(x.defined());
  supported(x.numel() > 0);
  return x;
}

at::Tensor Launch::dense(const Tensor& descriptor, bool optional) const {
  const at::Tensor x = strided(descriptor, optional);
  supported(!x.defined() || x.is_contiguous());
  return x;
}

// torch_musa's ConfigFormat, in aten/utils/Utils.cpp, gives the sizes in the order of memory.
at::Tensor Launch::images(const Tensor& descriptor, bool optional, bool may_be_reordered) const {
  using enum Tensor::Format;
  const at::Tensor x = dense(descriptor, optional);
  const Tensor::Format format = descriptor.format_;
  if (!x.defined()) return x;
  valid(x.dim() == (format == NCHW || format == NHWC ? 4 : 5) && (format != DHWCN || may_be_reordered));
  return format == DHWCN                     ? x.permute({4, 3, 0, 1, 2})
         : format == NHWC || format == NDHWC ? x.movedim(-1, 1)
                                             : x;
}

bool Launch::tf32(Convolution::ComputeMode mode) const {
  return handle_.allow_tf32_ && mode == Convolution::ComputeMode::TENSOR && has_bfloat16_and_tf32();
}

Status run(Handle& handle, const MemoryMaintainer* scratch,
           c10::function_ref<emulator::Work(const Launch&)> plan) {
  try {
    const Launch launch(handle, scratch);
    const PlainDispatch plain;
    return enqueue(launch.stream(), plan(launch)) ? Status::SUCCESS : Status::EXECUTION_FAILED;
  } catch (const Refusal& refusal) {
    return refusal.status;
  }
}

}  // namespace musa::dnn
