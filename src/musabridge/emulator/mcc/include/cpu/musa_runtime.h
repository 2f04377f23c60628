// The runtime, and under mcc the kernel language.
#pragma once

#include <library_types.h>
#include <musa_runtime_api.h>

#ifdef __MUSACC__
// These reach mcc's rewriter as they are.
#define __host__ __host__
#define __device__ __device__
#define __global__ __global__
#define __shared__ __shared__
#define __constant__ __constant__
#define __launch_bounds__(...) __launch_bounds__(__VA_ARGS__)
// A host compiler would assume that no other thread writes through such a pointer at a barrier.
#define __restrict__
#define __restrict
#define __assert_fail musaEmulatorAssertFail
#else
#define __host__
#define __device__
#define __global__
#define __shared__
#define __constant__
#define __launch_bounds__(...)
#endif
#define __forceinline__ inline
#define __grid_constant__
#define __maxnreg__(count)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define MUSART_CB

#ifdef __cplusplus
#include <emulated/host.h>
#if __cplusplus >= 201402L
#include <emulated/launch.h>
#endif
#include <emulated/vectors.h>
#ifdef __MUSACC__
#include <emulated/atomics.h>
#include <emulated/integers.h>
#include <emulated/maths.h>
#include <emulated/memory.h>
#include <emulated/threads.h>
#endif
#endif
