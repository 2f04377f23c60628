// What cpu_kernels.py loads and times.
#include <cuda_runtime.h>

__global__ void axpy(float a, const float* x, const float* y, float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = a * x[i] + y[i];
}

__device__ float warp_sum(float value) {
  for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(0xffffffff, value, step);
  return value;
}

// Sums ones, so that it needs no memory for a larger grid.
__global__ void count_threads(unsigned long long* total) {
  __shared__ float of_warp[32];
  float value = warp_sum(1);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  if (threadIdx.x < 32) value = warp_sum(threadIdx.x < blockDim.x / 32 ? of_warp[threadIdx.x] : 0);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(total, static_cast<unsigned long long>(value));
}

extern "C" {

float* device_floats(const float* values, int n) {
  float* floats = nullptr;
  cudaMalloc(&floats, n * sizeof(float));
  cudaMemcpy(floats, values, n * sizeof(float), cudaMemcpyHostToDevice);
  return floats;
}

void read_and_free(float* values, float* floats, int n) {
  cudaMemcpy(values, floats, n * sizeof(float), cudaMemcpyDeviceToHost);
  cudaFree(floats);
}

void run_axpy(const float* x, const float* y, float* out, int n) {
  axpy<<<(n + 255) / 256, 256>>>(2, x, y, out, n);
  cudaDeviceSynchronize();
}

unsigned long long run_reduction(int blocks, int threads) {
  unsigned long long *total, result = 0;
  cudaMalloc(&total, sizeof result);
  cudaMemset(total, 0, sizeof result);
  count_threads<<<blocks, threads>>>(total);
  cudaMemcpy(&result, total, sizeof result, cudaMemcpyDeviceToHost);
  cudaFree(total);
  return result;
}
}
