// muSOLVER and muBLAS on large column-major matrices, as torch_musa's MUSASolver.cpp and MUSABlas.cpp call
// them from SDK 4.3 on. muSOLVER takes muBLAS's handle.
#include <musolver.h>

#include "blas.muh"

template <class T>
struct Library;

#define CALLS(name, function)                \
  template <class... Arguments>              \
  static auto name(Arguments... arguments) { \
    return function(arguments...);           \
  }
#define LIBRARY(T, Own, size_of_getrf, getrf, potrf, trsm)                                   \
  template <>                                                                                \
  struct Library<T> {                                                                        \
    using Element = Own;                                                                     \
    CALLS(lu_size, size_of_getrf) CALLS(lu, getrf) CALLS(cholesky, potrf) CALLS(solve, trsm) \
  };
LIBRARY(float, float, musolverDnSgetrf_bufferSize, musolverDnSgetrf, musolverDnSpotrfBatched, mublasStrsm)
LIBRARY(double, double, musolverDnDgetrf_bufferSize, musolverDnDgetrf, musolverDnDpotrfBatched, mublasDtrsm)
LIBRARY(Complex<float>, muComplex, musolverDnCgetrf_bufferSize, musolverDnCgetrf, musolverDnCpotrfBatched,
        mublasCtrsm)
LIBRARY(Complex<double>, muDoubleComplex, musolverDnZgetrf_bufferSize, musolverDnZgetrf,
        musolverDnZpotrfBatched, mublasZtrsm)

// With `work_size`, which is on the host, it only asks how many elements `work` needs.
template <class T, class Element = typename Library<T>::Element>
struct LuOf : Launches {
  Long m, n;
  Element *a, *work;
  int *pivots, *info, *work_size;

  const char* operator()(Long batches, musaStream_t stream) const {
    Outcome succeeds;
    const mublasHandle_t handle = blas_handle(stream, succeeds);
    if (work_size && !succeeds.error())
      succeeds(Library<T>::lu_size(handle, int(m), int(n), a, int(m), work_size), "getrf_bufferSize");
    for (Long b = 0; b < batches && !work_size && !succeeds.error(); ++b)
      succeeds(Library<T>::lu(handle, int(m), int(n), a + b * m * n, int(m), work,
                              pivots + b * (m < n ? m : n), info + b),
               "getrf");
    return succeeds.error();
  }
};
template <class T>
using Lu = LuOf<T>;
EXPORT(lu, Lu, FLOATS, COMPLEXES)

template <class T>
struct Cholesky : Launches {
  Long n;
  // On the device.
  typename Library<T>::Element** matrices;
  int* info;

  const char* operator()(Long batches, musaStream_t stream) const {
    Outcome succeeds;
    const mublasHandle_t handle = blas_handle(stream, succeeds);
    if (!succeeds.error())
      succeeds(
          Library<T>::cholesky(handle, MUBLAS_FILL_MODE_LOWER, int(n), matrices, int(n), info, int(batches)),
          "potrfBatched");
    return succeeds.error();
  }
};
EXPORT(cholesky, Cholesky, FLOATS, COMPLEXES)

template <class T>
struct Substitute : Launches {
  using Element = typename Library<T>::Element;
  Long upper, has_unit_diagonal, n, columns;
  Element *a, *x;

  const char* operator()(Long batches, musaStream_t stream) const {
    Outcome succeeds;
    const mublasHandle_t handle = blas_handle(stream, succeeds);
    alignas(16) const T one = {1};
    for (Long b = 0; b < batches && !succeeds.error(); ++b)
      succeeds(
          Library<T>::solve(handle, MUBLAS_SIDE_LEFT, upper ? MUBLAS_FILL_MODE_UPPER : MUBLAS_FILL_MODE_LOWER,
                            MUBLAS_OP_N, has_unit_diagonal ? MUBLAS_DIAG_UNIT : MUBLAS_DIAG_NON_UNIT, int(n),
                            int(columns), reinterpret_cast<const Element*>(&one), a + b * n * n, int(n),
                            x + b * n * columns, int(n)),
          "trsm");
    return succeeds.error();
  }
};
EXPORT(substitute, Substitute, FLOATS, COMPLEXES)
