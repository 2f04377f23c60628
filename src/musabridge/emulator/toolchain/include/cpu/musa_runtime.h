// The runtime as host code sees it.
#pragma once

#include <musa_runtime_api.h>

#ifndef __MUSACC__
#define __host__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#endif

#ifdef __cplusplus
struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
#endif
