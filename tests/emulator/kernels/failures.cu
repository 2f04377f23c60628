// Each case fails. The comment above it is a pattern for what the program then prints.
#include <cassert>

#include "cases.h"

__global__ void __launch_bounds__(64) idle() {}
__global__ void greedy() {}

// invalid configuration argument: kernel idle: .* grid of \(0, 1, 1\)
CASE(empty_grid) { idle<<<0, 1>>>(); }
// invalid configuration argument: kernel greedy: .* blocks of \(32, 33, 1\)
CASE(block_too_large) { greedy<<<1, dim3(32, 33)>>>(); }
// invalid configuration argument: kernel idle: .* grid of \(1, 65536, 1\)
CASE(grid_too_tall) { idle<<<dim3(1, 65536), 1>>>(); }
// invalid argument: kernel idle: .* exceed its __launch_bounds__ of 64
CASE(launch_bounds) { idle<<<1, 65>>>(); }
// invalid argument: kernel idle: 65536 bytes of dynamic shared memory exceed the 49152
CASE(shared_memory_was_allowed_for_another_kernel) {
  cudaFuncSetAttribute(greedy, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10);
  idle<<<1, 1, 64 << 10>>>();
}
// kernel idle: it was called without <<< >>>
CASE(plain_call) { idle(); }

__global__ void stuck(bool at_barrier) {
  if (threadIdx.x < 40) {
    __shfl_sync(kAll, 1, 0);
  } else if (!at_barrier) {
    __ballot_sync(kAll, 1);
  }
  __syncthreads();
}

// kernel stuck: deadlock: lanes 0x000000ff .* for lanes 0xffffff00, .* __syncthreads .*thread \[32,0,0\]
CASE(shuffle_against_barrier) { stuck<<<100, 64>>>(true); }
// kernel stuck: deadlock: .* wait in another one
CASE(shuffle_against_vote) { stuck<<<1, 64>>>(false); }

__global__ void shuffles(unsigned mask, int width) { __shfl_down_sync(mask, 1, 1, width); }

// kernel shuffles: the mask .* omits its caller .*thread \[16,0,0\]
CASE(mask_without_the_caller) { shuffles<<<1, 32>>>(0xffff, 32); }
// kernel shuffles: a shuffle's width is not
CASE(odd_width) { shuffles<<<1, 32>>>(kAll, 12); }

template <class T>
__global__ void checked(T limit) {
  __syncthreads();
  if (threadIdx.x == 0 && blockIdx.x == 3) printf("%s says %d\n", __func__, limit);
  assert(blockIdx.x != 3 || threadIdx.x < limit);
}

// checked says 5\n.*assert triggered: kernel checked: .*\.cu:\d+: Assertion `block.*\[3,0,0\], thread \[5,
CASE(assertion) { checked<<<8, 32>>>(5); }

__device__ __noinline__ int descend(int depth) {
  volatile char frame[1 << 16];
  *frame = 1;
  return depth ? descend(depth + 1) + *frame : 0;
}

__global__ void faulty(int* out, int which) {
  if (which == 0) __trap();
  *out = descend(which - 2);
}

// kernel faulty: it called __trap
CASE(trap) { faulty<<<1, 1>>>(nullptr, 0); }
// an illegal memory access was encountered: kernel faulty
CASE(null_pointer) { faulty<<<4, 4>>>(nullptr, 2); }
// an illegal memory access was encountered: kernel faulty
CASE(memory_of_another_device) {
  Buffer<int> out(1);
  cudaSetDevice(1);
  faulty<<<1, 1>>>(out, 2);
}
// kernel faulty: .* overflowed its stack
CASE(endless_recursion) { faulty<<<1, 1>>>(Buffer<int>(1), 3); }

__global__ void endless(int* flag, bool polls) {
  while (polls ? !atomicAdd(flag, 0) : !clock64() == 0) {
  }
}

// kernel endless: no block has finished for 1 s
CASE(flag_that_nobody_sets) { endless<<<3, 2>>>(Buffer<int>(1), true); }
// kernel endless: no block has finished for 1 s
CASE(endless_loop) { endless<<<1, 1>>>(nullptr, false); }

__constant__ int setting;

// one copy of each __device__ and __constant__ variable
CASE(symbol_on_two_devices) {
  for (int device : {0, 1}) cudaSetDevice(device), cudaMemcpyToSymbol(setting, &device, sizeof device);
}
