// Kernels as PyTorch extensions write them, with ATen's device headers.
#include <ATen/AccumulateType.h>
#include <ATen/Dispatch.h>
#include <ATen/NumericUtils.h>
#include <ATen/core/Tensor.h>
#include <ATen/cuda/detail/KernelUtils.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAMathCompat.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include <ATen/cuda/NumericLimits.cuh>
#include <ATen/native/cuda/KernelUtils.cuh>
#include <ATen/native/cuda/block_reduce.cuh>
#include <THC/THCAtomics.cuh>

template <class T>
using Matrix = at::PackedTensorAccessor32<T, 2, at::RestrictPtrTraits>;

template <class T>
__global__ C10_LAUNCH_BOUNDS_1(64) void sum_both_ways(const Matrix<T> x, T* rows, T* columns) {
  using Sum = at::acc_type<T, true>;
  __shared__ Sum shared[C10_WARP_SIZE];
  Sum sum = 0;
  for (int column = threadIdx.x; column < x.size(1); column += blockDim.x) {
    const T value = x[blockIdx.x][column];
    CUDA_KERNEL_ASSERT(!at::_isnan(value) && value > at::numeric_limits<T>::lower_bound());
    sum += c10::cuda::compat::copysign(Sum(value), Sum(1));
    at::native::fastAtomicAdd(columns, column, x.size(1), value, true);
  }
  sum = at::native::cuda_utils::BlockReduceSum(sum, shared);
  if (threadIdx.x == 0) gpuAtomicAdd(rows + blockIdx.x, T(sum));
}

__global__ void exponentiate(c10::complex<float>* z, int count) {
  CUDA_KERNEL_LOOP(index, count) z[index] = std::exp(z[index]);
}

TORCH_LIBRARY(aten_kernels, m) {
  m.def("sums", [](at::Tensor x, at::Tensor rows, at::Tensor columns) {
    AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "sums", [&] {
      sum_both_ways<<<x.size(0), 64, 0, at::cuda::getCurrentCUDAStream()>>>(
          x.packed_accessor32<scalar_t, 2, at::RestrictPtrTraits>(), rows.data_ptr<scalar_t>(),
          columns.data_ptr<scalar_t>());
    });
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  });
  m.def("exp_", [](at::Tensor z) { exponentiate<<<2, 2>>>(z.data_ptr<c10::complex<float>>(), z.numel()); });
}
