// muBLAS's matrix products and triangular solves. They sum in double, whatever the compute type.
//
// Callers: torch_musa's MUSABlas.cpp and MublasHandlePool.cpp for the handle, and the products and solves in
// S, D, C and Z; llama.cpp's ggml-cuda/vendors/musa.h and tensorflow_musa_extension's musa_einsum_op.cc for
// the Ex forms; vllm-musa, which builds vLLM's q_gemm.cu, for mublasHgemm. The other names are only spelt in
// torch_musa's mapping table, so `selftest libraries/blas` checks them.
#pragma once

#include <emulated/elements.h>
#include <emulated/library.h>

#include <vector>

enum mublasStatus_t {
  MUBLAS_STATUS_SUCCESS,
  MUBLAS_STATUS_NOT_INITIALIZED,
  MUBLAS_STATUS_ALLOC_FAILED,
  MUBLAS_STATUS_INVALID_VALUE,
  MUBLAS_STATUS_ARCH_MISMATCH,
  MUBLAS_STATUS_MAPPING_ERROR,
  MUBLAS_STATUS_EXECUTION_FAILED,
  MUBLAS_STATUS_INTERNAL_ERROR,
  MUBLAS_STATUS_NOT_SUPPORTED,
  MUBLAS_STATUS_LICENSE_ERROR
};
enum mublasOperation_t { MUBLAS_OP_N, MUBLAS_OP_T, MUBLAS_OP_C };
enum mublasSideMode_t { MUBLAS_SIDE_LEFT, MUBLAS_SIDE_RIGHT };
enum mublasFillMode_t { MUBLAS_FILL_MODE_LOWER, MUBLAS_FILL_MODE_UPPER };
enum mublasDiagType_t { MUBLAS_DIAG_NON_UNIT, MUBLAS_DIAG_UNIT };
enum mublasPointerMode_t { MUBLAS_POINTER_MODE_HOST, MUBLAS_POINTER_MODE_DEVICE };
enum mublasMath_t { MUBLAS_DEFAULT_MATH, MUBLAS_TENSOR_OP_MATH, MUBLAS_MATH_MODE_TP32_TENSOR = 3 };
enum mublasGemmAlgo_t { MUBLAS_GEMM_DEFAULT = -1, MUBLAS_GEMM_DEFAULT_TENSOR_OP = 99 };
enum mublasComputeType_t {
  MUBLAS_COMPUTE_16F = 64,
  MUBLAS_COMPUTE_32F = 68,
  MUBLAS_COMPUTE_64F = 70,
  MUBLAS_COMPUTE_32I = 72,
  MUBLAS_COMPUTE_32F_FAST_16F = 74,
  MUBLAS_COMPUTE_32F_FAST_16BF,
  MUBLAS_COMPUTE_32F_FAST_TF32 = 77
};

typedef struct mublasContext {
  musaStream_t stream;
  mublasPointerMode_t pointer_mode;
  mublasMath_t math_mode;
}* mublasHandle_t;

inline mublasStatus_t mublasCreate(mublasHandle_t* handle) {
  *handle = new mublasContext{};
  return MUBLAS_STATUS_SUCCESS;
}

inline mublasStatus_t mublasDestroy(mublasHandle_t handle) {
  delete handle;
  return MUBLAS_STATUS_SUCCESS;
}

#define MUSA_SETTING(set, get, member)                                                              \
  inline mublasStatus_t set(mublasHandle_t handle, decltype(mublasContext::member) value) {         \
    return handle ? handle->member = value, MUBLAS_STATUS_SUCCESS : MUBLAS_STATUS_NOT_INITIALIZED;  \
  }                                                                                                 \
  inline mublasStatus_t get(mublasHandle_t handle, decltype(mublasContext::member)* value) {        \
    return handle ? *value = handle->member, MUBLAS_STATUS_SUCCESS : MUBLAS_STATUS_NOT_INITIALIZED; \
  }
MUSA_SETTING(mublasSetStream, mublasGetStream, stream)
MUSA_SETTING(mublasSetPointerMode, mublasGetPointerMode, pointer_mode)
MUSA_SETTING(mublasSetMathMode, mublasGetMathMode, math_mode)
#undef MUSA_SETTING

inline const char* mublasGetStatusString(mublasStatus_t status) {
  return status == MUBLAS_STATUS_SUCCESS         ? "success"
         : status == MUBLAS_STATUS_INVALID_VALUE ? "a size or a leading dimension is invalid"
         : status == MUBLAS_STATUS_NOT_SUPPORTED ? "these types are not supported together"
                                                 : "the call failed";
}

namespace musa_emulated {

// A batch of column-major matrices: `stride` apart, or each behind a pointer on the device.
struct Matrices {
  const void* data;
  musaDataType type;
  int leading;
  long long stride;
  bool are_listed = false;

  void* base(int batch) const {
    return const_cast<void*>(are_listed ? static_cast<void* const*>(data)[batch] : data);
  }
  long long place(int batch, long long row, long long column) const {
    return batch * stride + column * leading + row;
  }

  Element at(mublasOperation_t operation, int batch, int row, int column) const {
    const Element value =
        load(base(batch), type, operation ? place(batch, column, row) : place(batch, row, column));
    return operation == MUBLAS_OP_C ? std::conj(value) : value;
  }

  Element get(int row, int column, int batch = 0) const { return at(MUBLAS_OP_N, batch, row, column); }
  void set(int row, int column, Element value, int batch = 0) const {
    store(base(batch), type, place(batch, row, column), value);
  }
};

inline mublasStatus_t status_of(musaError_t queued) {
  return queued ? MUBLAS_STATUS_EXECUTION_FAILED : MUBLAS_STATUS_SUCCESS;
}

// The type of alpha and beta. Older code gives that itself where newer code gives a compute type.
struct ScaleType {
  ScaleType(musaDataType type) : type(type) {}
  ScaleType(mublasComputeType_t compute)
      : type(compute == MUBLAS_COMPUTE_16F   ? MUSA_R_16F
             : compute == MUBLAS_COMPUTE_64F ? MUSA_R_64F
             : compute == MUBLAS_COMPUTE_32I ? MUSA_R_32I
                                             : MUSA_R_32F) {}
  musaDataType type;
};

inline bool can_multiply(musaDataType in, musaDataType out, musaDataType scale) {
  const bool is_narrow = in == MUSA_R_16F || in == MUSA_R_16BF;
  if (in == MUSA_R_8I) return out == scale && (out == MUSA_R_32I || out == MUSA_R_32F);
  if (is_narrow && scale == MUSA_R_32F) return out == in || out == MUSA_R_32F;
  return in == out && out == scale && in != MUSA_R_16BF && in != MUSA_R_32I;
}

inline mublasStatus_t multiply(mublasHandle_t handle, mublasOperation_t on_a, mublasOperation_t on_b, int m,
                               int n, int k, const void* alpha, Matrices a, Matrices b, const void* beta,
                               Matrices c, int batches, ScaleType given) {
  if (!handle) return MUBLAS_STATUS_NOT_INITIALIZED;
  if (m < 0 || n < 0 || k < 0 || batches < 0 || a.leading < (on_a ? k : m) || b.leading < (on_b ? n : k) ||
      c.leading < m)
    return MUBLAS_STATUS_INVALID_VALUE;
  musaDataType scale = given.type;
  if (is_complex(c.type) && !is_complex(scale)) scale = scale == MUSA_R_64F ? MUSA_C_64F : MUSA_C_32F;
  if (a.type != b.type || !can_multiply(a.type, c.type, scale)) return MUBLAS_STATUS_NOT_SUPPORTED;
  const bool on_device = handle->pointer_mode == MUBLAS_POINTER_MODE_DEVICE;
  const Element host_alpha = on_device ? 0 : load(alpha, scale, 0),
                host_beta = on_device ? 0 : load(beta, scale, 0);
  constexpr int kColumns = 64;
  const int parts = (n + kColumns - 1) / kColumns;
  // In real numbers where it can: a complex product is slow, and would turn an infinity into NaN.
  const auto in_type = [=](auto convert, size_t index) {
    using T = decltype(convert(Element()));
    const int batch = index / parts, first = index % parts * kColumns;
    const T weight = convert(on_device ? load(alpha, scale, 0) : host_alpha),
            kept = convert(on_device ? load(beta, scale, 0) : host_beta);
    const size_t steps = weight == 0.0 ? 0 : k;
    std::vector<T> left(m * steps), sums;
    for (size_t at = 0; at < left.size(); ++at) left[at] = convert(a.at(on_a, batch, at % m, at / m));
    for (int column = first; column < n && column < first + kColumns; ++column) {
      sums.assign(m, 0);
      for (size_t step = 0; step < steps; ++step) {
        const T right = convert(b.at(on_b, batch, step, column));
        for (int row = 0; row < m; ++row) sums[row] += left[step * m + row] * right;
      }
      for (int row = 0; row < m; ++row) {
        const T old = kept == 0.0 ? 0 : kept * convert(c.at(MUBLAS_OP_N, batch, row, column));
        store(c.base(batch), c.type, c.place(batch, row, column), weight * sums[row] + old);
      }
    }
  };
  const auto some_columns = [=](size_t index) {
    is_complex(scale) ? in_type([](Element x) { return x; }, index)
                      : in_type([](Element x) { return x.real(); }, index);
  };
  return status_of(enqueue("mublasGemm", handle->stream, size_t(batches) * parts, some_columns));
}

// Only from the left, and without a transpose.
inline mublasStatus_t substitute(mublasHandle_t handle, bool upper, bool has_unit_diagonal, int m, int n,
                                 Element alpha, Matrices a, Matrices b) {
  if (m < 0 || n < 0 || a.leading < m || b.leading < m) return MUBLAS_STATUS_INVALID_VALUE;
  return status_of(enqueue("mublasTrsm", handle->stream, n, [=](size_t column) {
    for (int step = 0; step < m; ++step) {
      const int row = upper ? m - 1 - step : step;
      Element rest = alpha * b.get(row, column);
      for (int other = upper ? row + 1 : 0; other < (upper ? m : row); ++other)
        rest -= a.get(row, other) * b.get(other, column);
      b.set(row, column, has_unit_diagonal ? rest : rest / a.get(row, row));
    }
  }));
}

}  // namespace musa_emulated

#define MUSA_SHAPE mublasHandle_t handle, mublasOperation_t on_a, mublasOperation_t on_b, int m, int n, int k
#define MUSA_MULTIPLY(...) return musa_emulated::multiply(handle, on_a, on_b, m, n, k, __VA_ARGS__)

inline mublasStatus_t mublasGemmStridedBatchedEx(MUSA_SHAPE, const void* alpha, const void* a,
                                                 musaDataType a_type, int lda, long long a_stride,
                                                 const void* b, musaDataType b_type, int ldb,
                                                 long long b_stride, const void* beta, void* c,
                                                 musaDataType c_type, int ldc, long long c_stride,
                                                 int batches, musa_emulated::ScaleType compute,
                                                 mublasGemmAlgo_t) {
  MUSA_MULTIPLY(alpha, {a, a_type, lda, a_stride}, {b, b_type, ldb, b_stride}, beta,
                {c, c_type, ldc, c_stride}, batches, compute);
}

inline mublasStatus_t mublasGemmBatchedEx(MUSA_SHAPE, const void* alpha, const void* const* a,
                                          musaDataType a_type, int lda, const void* const* b,
                                          musaDataType b_type, int ldb, const void* beta, void* const* c,
                                          musaDataType c_type, int ldc, int batches,
                                          musa_emulated::ScaleType compute, mublasGemmAlgo_t) {
  MUSA_MULTIPLY(alpha, {a, a_type, lda, 0, true}, {b, b_type, ldb, 0, true}, beta, {c, c_type, ldc, 0, true},
                batches, compute);
}

inline mublasStatus_t mublasGemmEx(MUSA_SHAPE, const void* alpha, const void* a, musaDataType a_type, int lda,
                                   const void* b, musaDataType b_type, int ldb, const void* beta, void* c,
                                   musaDataType c_type, int ldc, musa_emulated::ScaleType compute,
                                   mublasGemmAlgo_t) {
  MUSA_MULTIPLY(alpha, {a, a_type, lda, 0}, {b, b_type, ldb, 0}, beta, {c, c_type, ldc, 0}, 1, compute);
}

#define MUSA_PRODUCTS(T, type, single, listed, strided)                                                      \
  inline mublasStatus_t strided(MUSA_SHAPE, const T* alpha, const T* a, int lda, long long a_stride,         \
                                const T* b, int ldb, long long b_stride, const T* beta, T* c, int ldc,       \
                                long long c_stride, int batches) {                                           \
    MUSA_MULTIPLY(alpha, {a, type, lda, a_stride}, {b, type, ldb, b_stride}, beta, {c, type, ldc, c_stride}, \
                  batches, type);                                                                            \
  }                                                                                                          \
  inline mublasStatus_t listed(MUSA_SHAPE, const T* alpha, const T* const* a, int lda, const T* const* b,    \
                               int ldb, const T* beta, T* const* c, int ldc, int batches) {                  \
    MUSA_MULTIPLY(alpha, {a, type, lda, 0, true}, {b, type, ldb, 0, true}, beta, {c, type, ldc, 0, true},    \
                  batches, type);                                                                            \
  }                                                                                                          \
  inline mublasStatus_t single(MUSA_SHAPE, const T* alpha, const T* a, int lda, const T* b, int ldb,         \
                               const T* beta, T* c, int ldc) {                                               \
    MUSA_MULTIPLY(alpha, {a, type, lda, 0}, {b, type, ldb, 0}, beta, {c, type, ldc, 0}, 1, type);            \
  }
MUSA_PRODUCTS(__half, MUSA_R_16F, mublasHgemm, mublasHgemmBatched, mublasHgemmStridedBatched)
MUSA_PRODUCTS(float, MUSA_R_32F, mublasSgemm, mublasSgemmBatched, mublasSgemmStridedBatched)
MUSA_PRODUCTS(double, MUSA_R_64F, mublasDgemm, mublasDgemmBatched, mublasDgemmStridedBatched)
MUSA_PRODUCTS(muComplex, MUSA_C_32F, mublasCgemm, mublasCgemmBatched, mublasCgemmStridedBatched)
MUSA_PRODUCTS(muDoubleComplex, MUSA_C_64F, mublasZgemm, mublasZgemmBatched, mublasZgemmStridedBatched)
#undef MUSA_PRODUCTS
#undef MUSA_MULTIPLY
#undef MUSA_SHAPE

#define MUSA_SOLVE(T, type, name)                                                                       \
  inline mublasStatus_t name(mublasHandle_t handle, mublasSideMode_t side, mublasFillMode_t fill,       \
                             mublasOperation_t on_a, mublasDiagType_t diagonal, int m, int n,           \
                             const T* alpha, const T* a, int lda, T* b, int ldb) {                      \
    if (side != MUBLAS_SIDE_LEFT || on_a != MUBLAS_OP_N || handle->pointer_mode)                        \
      return MUBLAS_STATUS_NOT_SUPPORTED;                                                               \
    return musa_emulated::substitute(handle, fill, diagonal, m, n, musa_emulated::load(alpha, type, 0), \
                                     {a, type, lda, 0}, {b, type, ldb, 0});                             \
  }
MUSA_SOLVE(float, MUSA_R_32F, mublasStrsm)
MUSA_SOLVE(double, MUSA_R_64F, mublasDtrsm)
MUSA_SOLVE(muComplex, MUSA_C_32F, mublasCtrsm)
MUSA_SOLVE(muDoubleComplex, MUSA_C_64F, mublasZtrsm)
#undef MUSA_SOLVE
