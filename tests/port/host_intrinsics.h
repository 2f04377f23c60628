// The device intrinsics that translated PTX calls, for a host that runs one thread at a time.
#include <stdlib.h>

#include <algorithm>

struct Dim3 {
  unsigned x, y, z;
};
inline Dim3 threadIdx, blockIdx, blockDim;
alignas(16) inline unsigned long long shared_memory[4];

inline size_t __cvta_generic_to_shared(const void* p) { return (const char*)p - (const char*)shared_memory; }
inline void* __cvta_shared_to_generic(size_t offset) { return (char*)shared_memory + offset; }
inline void __threadfence_block() {}
inline void __threadfence() {}
inline void __threadfence_system() {}
inline void __syncthreads() {}
inline void __syncwarp(unsigned) {}
inline void __trap() { abort(); }

#define ATOMIC(name, result)                    \
  template <class T>                            \
  T name(T* p, T v, [[maybe_unused]] T w = 0) { \
    const T old = *p;                           \
    *p = result;                                \
    return old;                                 \
  }
ATOMIC(atomicAdd, 0ull + old + v)
ATOMIC(atomicMin, std::min(old, v))
ATOMIC(atomicMax, std::max(old, v))
ATOMIC(atomicInc, old >= v ? 0 : old + 1)
ATOMIC(atomicDec, old == 0 || old > v ? v : old - 1)
ATOMIC(atomicAnd, (old & v))
ATOMIC(atomicOr, old | v)
ATOMIC(atomicXor, old ^ v)
ATOMIC(atomicExch_system, v)
ATOMIC(atomicCAS, old == v ? w : old)
