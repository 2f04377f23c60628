// Uses streams, guards, events, the context and errors as CUDA extensions do, with no kernel.
#include <ATen/DeviceGuard.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/cuda.h>
#include <torch/library.h>

void copy_on_side_stream(at::Tensor to, const at::Tensor& from) {
  TORCH_CHECK(from.is_cuda());
  const at::cuda::OptionalCUDAGuard device(device_of(from));
  const at::cuda::CUDAStream main = at::cuda::getCurrentCUDAStream();
  at::cuda::CUDAEvent ready, done;
  ready.record();
  {
    const c10::cuda::CUDAStreamGuard guard(c10::cuda::getStreamFromPool());
    const auto side = at::cuda::getCurrentCUDAStream();
    TORCH_CHECK(side != main);
    ready.block(side);
    void* staging = c10::cuda::CUDACachingAllocator::raw_alloc(from.nbytes());
    AT_CUDA_CHECK(cudaMemcpyAsync(staging, from.data_ptr(), from.nbytes(), cudaMemcpyDefault, side));
    AT_CUDA_CHECK(cudaMemcpyAsync(to.data_ptr(), staging, from.nbytes(), cudaMemcpyDefault, side));
    c10::cuda::CUDACachingAllocator::raw_delete(staging);
    done.record();
  }
  TORCH_CHECK(at::cuda::getCurrentCUDAStream() == main);
  done.block(main);
}

std::vector<int64_t> facts() {
  auto* generator =
      at::get_generator_or_default<at::CUDAGeneratorImpl>({}, at::cuda::detail::getDefaultCUDAGenerator());
  const at::PhiloxCudaState first = generator->philox_cuda_state(5), second = generator->philox_cuda_state(1);
  const cudaStream_t stream = at::cuda::getCurrentCUDAStream();
  return {reinterpret_cast<int64_t>(stream), at::cuda::getCurrentDeviceProperties()->multiProcessorCount,
          static_cast<int64_t>(torch::cuda::device_count()), static_cast<int64_t>(first.seed_.val),
          static_cast<int64_t>(second.offset_.val - first.offset_.val)};
}

TORCH_LIBRARY(runtime, m) {
  m.def("copy(Tensor(a!) to, Tensor source) -> ()");
  m.def("facts", facts);
  m.def("fail", [] { C10_CUDA_CHECK(cudaSetDevice(99)); });
}

TORCH_LIBRARY_IMPL(runtime, CUDA, m) { m.impl("copy", copy_on_side_stream); }
