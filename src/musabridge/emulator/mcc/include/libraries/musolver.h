// muSOLVER's LU and Cholesky factorisations, as torch_musa's MUSASolver.cpp calls them from SDK 4.3 on.
#pragma once

#include <mublas.h>

enum musolverStatus_t {
  MUSOLVER_STATUS_SUCCESS,
  MUSOLVER_STATUS_EXECUTION_FAILED = 6,
  MUSOLVER_STATUS_NOT_SUPPORTED = 9
};

namespace musa_emulated {

template <class Body>
musolverStatus_t factorize(mublasHandle_t handle, int batches, Body body) {
  return enqueue("musolver", handle->stream, batches, body) ? MUSOLVER_STATUS_EXECUTION_FAILED
                                                            : MUSOLVER_STATUS_SUCCESS;
}

inline void eliminate(int m, int n, Matrices a, int* pivots, int* info) {
  const auto size = [](Element x) { return std::abs(x.real()) + std::abs(x.imag()); };
  *info = 0;
  for (int k = 0; k < m && k < n; ++k) {
    int best = k;
    for (int row = k + 1; row < m; ++row) best = size(a.get(row, k)) > size(a.get(best, k)) ? row : best;
    pivots[k] = best + 1;
    for (int column = 0; column < n; ++column) {
      const Element kept = a.get(k, column);
      a.set(k, column, a.get(best, column)), a.set(best, column, kept);
    }
    if (a.get(k, k) == 0.0 && !*info) *info = k + 1;
    for (int row = k + 1; row < m && a.get(k, k) != 0.0; ++row) {
      a.set(row, k, a.get(row, k) / a.get(k, k));
      for (int column = k + 1; column < n; ++column)
        a.set(row, column, a.get(row, column) - a.get(row, k) * a.get(k, column));
    }
  }
}

// Gives `info`.
inline int lower_root(int n, Matrices a, int batch) {
  for (int k = 0; k < n; ++k) {
    for (int row = k; row < n; ++row) {
      Element rest = a.get(row, k, batch);
      for (int column = 0; column < k; ++column)
        rest -= a.get(row, column, batch) * std::conj(a.get(k, column, batch));
      if (row == k && !(rest.real() > 0)) return k + 1;
      a.set(row, k, row == k ? std::sqrt(rest.real()) : rest / a.get(k, k, batch), batch);
    }
  }
  return 0;
}

}  // namespace musa_emulated

#define MUSA_FACTORIZATIONS(T, type, size_of_getrf, getrf, potrf)                                     \
  inline musolverStatus_t size_of_getrf(mublasHandle_t, int, int, T*, int, int* size) {               \
    return *size = 1, MUSOLVER_STATUS_SUCCESS;                                                        \
  }                                                                                                   \
  inline musolverStatus_t getrf(mublasHandle_t handle, int m, int n, T* a, int lda, T*, int* pivots,  \
                                int* info) {                                                          \
    return musa_emulated::factorize(                                                                  \
        handle, 1, [=](size_t) { musa_emulated::eliminate(m, n, {a, type, lda, 0}, pivots, info); }); \
  }                                                                                                   \
  inline musolverStatus_t potrf(mublasHandle_t handle, mublasFillMode_t fill, int n, T** a, int lda,  \
                                int* info, int batches) {                                             \
    if (fill != MUBLAS_FILL_MODE_LOWER) return MUSOLVER_STATUS_NOT_SUPPORTED;                         \
    return musa_emulated::factorize(handle, batches, [=](size_t batch) {                              \
      info[batch] = musa_emulated::lower_root(n, {a, type, lda, 0, true}, batch);                     \
    });                                                                                               \
  }
MUSA_FACTORIZATIONS(float, MUSA_R_32F, musolverDnSgetrf_bufferSize, musolverDnSgetrf, musolverDnSpotrfBatched)
MUSA_FACTORIZATIONS(double, MUSA_R_64F, musolverDnDgetrf_bufferSize, musolverDnDgetrf,
                    musolverDnDpotrfBatched)
MUSA_FACTORIZATIONS(muComplex, MUSA_C_32F, musolverDnCgetrf_bufferSize, musolverDnCgetrf,
                    musolverDnCpotrfBatched)
MUSA_FACTORIZATIONS(muDoubleComplex, MUSA_C_64F, musolverDnZgetrf_bufferSize, musolverDnZgetrf,
                    musolverDnZpotrfBatched)
#undef MUSA_FACTORIZATIONS
