// Root-mean-square normalisation of a matrix's rows, with one block for each row.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros_like.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

constexpr int kThreads = 64;
constexpr float kEpsilon = 1e-6f;

// Every thread gets the sum over the block.
__device__ float block_sum(float value) {
  __shared__ float of_warp[kThreads / 32];
  for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(0xffffffff, value, step, 32);
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  float sum = 0;
  for (float part : of_warp) sum += part;
  return sum;
}

__device__ float inverse_rms(const float* row, int width) {
  float squares = 0;
  for (int i = threadIdx.x; i < width; i += kThreads) squares += row[i] * row[i];
  return rsqrtf(block_sum(squares) / width + kEpsilon);
}

__global__ void forward_kernel(const float* x, const float* weight, float* y, int width) {
  x += blockIdx.x * width, y += blockIdx.x * width;
  const float scale = inverse_rms(x, width);
  for (int i = threadIdx.x; i < width; i += kThreads) y[i] = x[i] * scale * weight[i];
}

__global__ void backward_kernel(const float* dy, const float* x, const float* weight, float* dx,
                                float* dweight, int width) {
  dy += blockIdx.x * width, x += blockIdx.x * width, dx += blockIdx.x * width;
  const float scale = inverse_rms(x, width);
  float dot = 0;
  for (int i = threadIdx.x; i < width; i += kThreads) dot += dy[i] * weight[i] * x[i];
  dot = block_sum(dot) * scale * scale / width;
  for (int i = threadIdx.x; i < width; i += kThreads) {
    dx[i] = scale * (dy[i] * weight[i] - x[i] * dot);
    atomicAdd(dweight + i, dy[i] * x[i] * scale);
  }
}

const float* data_of(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.is_cuda() && tensor.is_contiguous(), "expected a contiguous CUDA tensor");
  return tensor.const_data_ptr<float>();
}

at::Tensor forward(const at::Tensor& x, const at::Tensor& weight) {
  TORCH_CHECK(x.dim() == 2 && weight.numel() == x.size(1), "expected a matrix, and a weight for each column");
  const c10::cuda::CUDAGuard guard(x.device());
  at::Tensor y = at::empty_like(x);
  forward_kernel<<<x.size(0), kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      data_of(x), data_of(weight), y.data_ptr<float>(), x.size(1));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

std::tuple<at::Tensor, at::Tensor> backward(const at::Tensor& dy, const at::Tensor& x,
                                            const at::Tensor& weight) {
  const c10::cuda::CUDAGuard guard(x.device());
  at::Tensor dx = at::empty_like(x), dweight = at::zeros_like(weight);
  backward_kernel<<<x.size(0), kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      data_of(dy), data_of(x), data_of(weight), dx.data_ptr<float>(), dweight.data_ptr<float>(), x.size(1));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {dx, dweight};
}

TORCH_LIBRARY(fused_norm, m) {
  m.def("forward(Tensor x, Tensor weight) -> Tensor");
  m.def("backward(Tensor dy, Tensor x, Tensor weight) -> (Tensor, Tensor)");
}

TORCH_LIBRARY_IMPL(fused_norm, CUDA, m) {
  m.impl("forward", forward);
  m.impl("backward", backward);
}
