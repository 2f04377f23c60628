// muSOLVER over cuSOLVER. It takes muBLAS's handle, as in torch_musa's MUSASolver.cpp from SDK 4.3 on.
#pragma once

#include <mublas.h>
#include <nvidia/cusolverDn.h>

#include <map>

namespace musa_emulated {

inline cusolverDnHandle_t solver_for(cublasHandle_t blas) {
  static thread_local std::map<cublasHandle_t, cusolverDnHandle_t> handles;
  cusolverDnHandle_t& handle = handles[blas];
  cudaStream_t stream;
  const bool is_ready = (handle || !cusolverDnCreate(&handle)) && !cublasGetStream(blas, &stream) &&
                        !cusolverDnSetStream(handle, stream);
  return is_ready ? handle : nullptr;
}

}  // namespace musa_emulated

#define MUSA_FORWARD(name)                                                           \
  template <class... Arguments>                                                      \
  cusolverStatus_t musolverDn##name(cublasHandle_t handle, Arguments... arguments) { \
    return cusolverDn##name(musa_emulated::solver_for(handle), arguments...);        \
  }
#define MUSA_FACTORIZATIONS(type) \
  MUSA_FORWARD(type##getrf_bufferSize) MUSA_FORWARD(type##getrf) MUSA_FORWARD(type##potrfBatched)
// musolverDnSgetrf and its kin.
MUSA_FACTORIZATIONS(S)
MUSA_FACTORIZATIONS(D)
MUSA_FACTORIZATIONS(C)
MUSA_FACTORIZATIONS(Z)
#undef MUSA_FACTORIZATIONS
#undef MUSA_FORWARD
