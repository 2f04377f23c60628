// Threads: how a kernel's body becomes them, and their barriers, shuffles and votes.
#pragma once

#include <assert.h>
#include <musa_emulated_kernels.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include <type_traits>

using musa_emulated::builtins::blockDim;
using musa_emulated::builtins::blockIdx;
using musa_emulated::builtins::gridDim;
using musa_emulated::builtins::threadIdx;
constexpr int warpSize = MUSA_EMULATOR_ARCH < 310 ? 128 : 32;

namespace musa_emulated {

// A public porting note found the shuffles and ballots of an S4000 to act on so many of its 128 lanes.
constexpr int kLanes = 32;

template <class Body>
void run_row(const void* closure) {
  for (unsigned x = builtins::threadIdx.x;;) {
    Body own = *static_cast<const Body*>(closure);  // A thread may change its parameters.
    own();
    if (++x >= row_end) return;
    builtins::threadIdx.x = x;
  }
}

// The names in this part appear in mcc's rewritten sources.

template <class Body>
__attribute__((always_inline)) inline void launch_body(const char* name, unsigned bound, const Body& body) {
  submit({name, bound, MUSA_EMULATOR_ARCH, new Body(body), run_row<Body>,
          [](void* closure) { delete static_cast<Body*>(closure); }});
}

constexpr unsigned max_threads(unsigned threads = 0, unsigned = 0, unsigned = 0) {
  return threads ? threads : ~0u;
}

inline unsigned thread_rank() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
inline unsigned lane() { return thread_rank() % kLanes; }

template <class T>
T from_lane(unsigned mask, T value, unsigned source) {
  for (size_t at = 0; at < sizeof value; at += 8) {
    const size_t bytes = sizeof value - at < 8 ? sizeof value - at : 8;
    unsigned long long word = 0;
    memcpy(&word, reinterpret_cast<char*>(&value) + at, bytes);
    word = meet(Meeting::kShuffle, mask, word, source);
    memcpy(reinterpret_cast<char*>(&value) + at, &word, bytes);
  }
  return value;
}

inline unsigned segment_bits(int width) {
  if (width < 1 || width > warpSize || (width & (width - 1)))
    trap("a shuffle's width is not a power of two up to warpSize");
  return (width - 1) % kLanes;
}

template <class T>
T shuffle(unsigned mask, T value, int source, int width) {
  const unsigned low = segment_bits(width);
  return from_lane(mask, value, (lane() & ~low) | (source & low));
}

template <class T>
T shuffle_up(unsigned mask, T value, unsigned distance, int width) {
  const unsigned own = lane(), step = distance % kLanes;
  return from_lane(mask, value, (own & segment_bits(width)) >= step ? own - step : own);
}

template <class T>
T shuffle_down(unsigned mask, T value, unsigned distance, int width) {
  const unsigned own = lane(), source = own + distance % kLanes;
  return from_lane(mask, value, source <= (own | segment_bits(width)) ? source : own);
}

// A lane may read from an earlier segment, but not from a later one.
template <class T>
T shuffle_xor(unsigned mask, T value, int flipped, int width) {
  const unsigned own = lane(), source = (own ^ flipped) % kLanes;
  return from_lane(mask, value, source <= (own | segment_bits(width)) ? source : own);
}

template <class T, class Combine>
T reduce_lanes(unsigned mask, T value, Combine combine) {
  unsigned rest = meet(Meeting::kBallot, mask, true);
  T result = from_lane(mask, value, __builtin_ctz(rest));
  while (rest &= rest - 1) result = combine(result, from_lane(mask, value, __builtin_ctz(rest)));
  return result;
}

template <class T>
unsigned match(unsigned mask, T value) {
  unsigned long long word = 0;
  memcpy(&word, &value, sizeof value);
  return meet(Meeting::kMatch, mask, word);
}

}  // namespace musa_emulated

inline void __syncthreads() { musa_emulated::meet(musa_emulated::Meeting::kBarrier); }
inline int __syncthreads_count(int predicate) { return musa_emulated::count_at_barrier(predicate); }
inline int __syncthreads_and(int predicate) { return !musa_emulated::count_at_barrier(!predicate); }
inline int __syncthreads_or(int predicate) { return musa_emulated::count_at_barrier(predicate) != 0; }

inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return musa_emulated::meet(musa_emulated::Meeting::kBallot, mask, predicate != 0);
}
inline void __syncwarp(unsigned mask = ~0u) { __ballot_sync(mask, 0); }
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return !__ballot_sync(mask, !predicate); }
inline int __uni_sync(unsigned mask, int predicate) {
  const int any = __any_sync(mask, predicate), all = __all_sync(mask, predicate);
  return all || !any;
}

// Each use is a place of its own, and places are numbered in the order of the source.
#define __activemask() musa_emulated::converge(__LINE__)

// Overloads and not templates, so that arguments convert as they do on a GPU.
#define MUSA_SHUFFLES(T)                                                                       \
  inline T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {             \
    return musa_emulated::shuffle(mask, value, source, width);                                 \
  }                                                                                            \
  inline T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = warpSize) {   \
    return musa_emulated::shuffle_up(mask, value, distance, width);                            \
  }                                                                                            \
  inline T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = warpSize) { \
    return musa_emulated::shuffle_down(mask, value, distance, width);                          \
  }                                                                                            \
  inline T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = warpSize) {        \
    return musa_emulated::shuffle_xor(mask, value, flipped, width);                            \
  }

#define MUSA_WARP_FUNCTIONS(T)                                                                           \
  MUSA_SHUFFLES(T)                                                                                       \
  inline unsigned __match_any_sync(unsigned mask, T value) { return musa_emulated::match(mask, value); } \
  inline unsigned __match_all_sync(unsigned mask, T value, int* same) {                                  \
    const unsigned present = __ballot_sync(mask, 1);                                                     \
    *same = musa_emulated::match(mask, value) == present;                                                \
    return *same ? mask : 0;                                                                             \
  }
MUSA_WARP_FUNCTIONS(int)
MUSA_WARP_FUNCTIONS(unsigned)
MUSA_WARP_FUNCTIONS(long)
MUSA_WARP_FUNCTIONS(unsigned long)
MUSA_WARP_FUNCTIONS(long long)
MUSA_WARP_FUNCTIONS(unsigned long long)
MUSA_WARP_FUNCTIONS(float)
MUSA_WARP_FUNCTIONS(double)
#undef MUSA_WARP_FUNCTIONS

#define MUSA_REDUCTION(name, T, result)                                               \
  inline T __reduce_##name##_sync(unsigned mask, T value) {                           \
    return musa_emulated::reduce_lanes(mask, value, [](T a, T b) { return result; }); \
  }
MUSA_REDUCTION(add, int, a + b)
MUSA_REDUCTION(add, unsigned, a + b)
MUSA_REDUCTION(min, int, b < a ? b : a)
MUSA_REDUCTION(min, unsigned, b < a ? b : a)
MUSA_REDUCTION(max, int, a < b ? b : a)
MUSA_REDUCTION(max, unsigned, a < b ? b : a)
MUSA_REDUCTION(and, unsigned, (a & b))
MUSA_REDUCTION(or, unsigned, a | b)
MUSA_REDUCTION(xor, unsigned, a ^ b)
#undef MUSA_REDUCTION

inline void __nanosleep(unsigned) { musa_emulated::spin(); }
[[noreturn]] inline void __trap() { musa_emulated::trap("it called __trap()"); }
[[noreturn]] inline void __brkpt() { musa_emulated::trap("it called __brkpt()"); }

// Ticks of the clock whose rate the device reports, 1.75 GHz.
inline long long clock64() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (now.tv_sec * 1000000000ll + now.tv_nsec) / 4 * 7;
}

#ifndef __clang__
#define __builtin_assume(condition) static_cast<void>(0)
#endif
