// cuBLAS's matrix products. Small integers keep every type exact.
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>

#include "cases.h"

using Floats = std::vector<float>;

template <class T>
Buffer<T> upload(const Floats& values) {
  return Buffer<T>(std::vector<T>(values.begin(), values.end()));
}

template <class T>
bool holds(const Buffer<T>& buffer, const Floats& expected) {
  Floats found;
  for (const T& value : buffer.read()) found.push_back(float(value));
  return found == expected;
}

cublasHandle_t handle() {
  static cublasHandle_t made = nullptr;
  if (!made) EXPECT(cublasCreate(&made) == CUBLAS_STATUS_SUCCESS);
  return made;
}

// By columns: two matrices of 2 by 3, and two of 3 by 2.
const Floats kA = {1, 2, 3, 4, 5, 6, 1, 0, 0, 1, 1, 1}, kB = {1, 0, 2, 0, 1, -1, 1, 2, 3, 4, 5, 6};
const Floats kProducts = {11, 14, -2, -2, 4, 5, 10, 11};
constexpr cublasOperation_t kN = CUBLAS_OP_N, kT = CUBLAS_OP_T;

template <class T, class Single, class Listed, class Strided>
void check_products(Single single, Listed listed, Strided strided) {
  const auto a = upload<T>(kA), b = upload<T>(kB), c = upload<T>(Floats(8, NAN)),
             d = upload<T>(Floats(8, NAN));
  const T zero(0.f), one(1.f), two(2.f);
  EXPECT(!strided(handle(), kN, kN, 2, 2, 3, &one, a, 2, 6, b, 3, 6, &zero, c, 2, 4, 2) &&
         holds(c, kProducts));
  const Buffer<T*> as({a.data + 6, a.data}), bs({b.data + 6, b.data}), ds({d.data + 4, d.data});
  EXPECT(!listed(handle(), kN, kN, 2, 2, 3, &one, as, 2, bs, 3, &zero, ds, 2, 2) && holds(d, kProducts));
  // The transposed product, added into rows that lie four apart.
  EXPECT(!single(handle(), kT, kT, 2, 2, 3, &two, b, 3, a, 2, &one, c, 4));
  EXPECT(holds(c, {33, 10, -2, -2, 32, 1, 10, 11}));
}

CASE(typed_products) {
  check_products<__half>(cublasHgemm, cublasHgemmBatched, cublasHgemmStridedBatched);
  check_products<float>(cublasSgemm, cublasSgemmBatched, cublasSgemmStridedBatched);
  check_products<double>(cublasDgemm, cublasDgemmBatched, cublasDgemmStridedBatched);
}

template <class In, class Out, class Scale>
void check_mixed(cudaDataType_t in, cudaDataType_t out, cublasComputeType_t compute) {
  const auto a = upload<In>(kA), b = upload<In>(kB);
  const auto c = upload<Out>(Floats(8, 0)), d = upload<Out>(Floats(4, 1));
  const Scale zero(0.f), one(1.f);
  EXPECT(!cublasGemmStridedBatchedEx(handle(), kN, kN, 2, 2, 3, &one, a, in, 2, 6, b, in, 3, 6, &zero, c, out,
                                     2, 4, 2, compute, CUBLAS_GEMM_DEFAULT_TENSOR_OP));
  EXPECT(holds(c, kProducts));
  EXPECT(!cublasGemmEx(handle(), kN, kN, 2, 2, 3, &one, a, in, 2, b, in, 3, &one, d, out, 2, compute,
                       CUBLAS_GEMM_DEFAULT));
  const Buffer<void*> as({a.data + 6}), bs({b.data + 6}), ds({d.data + 0});
  EXPECT(!cublasGemmBatchedEx(handle(), kN, kN, 2, 2, 3, &one, as, in, 2, bs, in, 3, &one, ds, out, 2, 1,
                              compute, CUBLAS_GEMM_DEFAULT));
  EXPECT(holds(d, {16, 20, 9, 10}));
}

CASE(mixed_products) {
  check_mixed<__half, __half, __half>(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_16F);
  check_mixed<__half, __half, float>(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F);
  check_mixed<__half, float, float>(CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F);
  check_mixed<float, float, float>(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F);
  cudaDeviceProp card;
  cudaGetDeviceProperties(&card, 0);
  if (card.major >= 8)
    check_mixed<__nv_bfloat16, __nv_bfloat16, float>(CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F);
}

CASE(complex_product) {
  const Buffer<cuComplex> a({make_cuComplex(1, 2), make_cuComplex(3, -1)}), c(1);
  const cuComplex imaginary = make_cuComplex(0, 1), zero = make_cuComplex(0, 0);
  EXPECT(!cublasCgemm(handle(), CUBLAS_OP_C, kN, 1, 1, 2, &imaginary, a, 2, a, 2, &zero, c, 1));
  EXPECT(cuCrealf(c.read()[0]) == 0 && cuCimagf(c.read()[0]) == 15);
}

__global__ void write_late(float* scales) {
  for (const long long start = clock64(); clock64() - start < 50'000'000;) continue;
  scales[0] = 3;
}

CASE(settings) {
  const auto a = upload<float>(kA), b = upload<float>(kB), c = upload<float>(Floats(4, 0)),
             scales = upload<float>({0, 0});
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaDeviceSynchronize();
  EXPECT(!cublasSetStream(handle(), stream) && !cublasSetMathMode(handle(), CUBLAS_TF32_TENSOR_OP_MATH));
  EXPECT(!cublasSetPointerMode(handle(), CUBLAS_POINTER_MODE_DEVICE));
  write_late<<<1, 1, 0, stream>>>(scales);
  EXPECT(!cublasSgemm(handle(), kN, kN, 2, 2, 3, scales, a, 2, b, 3, scales.data + 1, c, 2));
  cudaStreamSynchronize(stream);
  EXPECT(holds(c, {33, 42, -6, -6}));
  EXPECT(!cublasSetPointerMode(handle(), CUBLAS_POINTER_MODE_HOST) && !cublasSetStream(handle(), nullptr));
  EXPECT(!cublasSetMathMode(handle(), CUBLAS_DEFAULT_MATH));
}
