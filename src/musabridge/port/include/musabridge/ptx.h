// What translated inline PTX calls. It compiles as device code under mcc, and as plain C++ elsewhere.
#ifndef MUSABRIDGE_PTX_H_
#define MUSABRIDGE_PTX_H_

#include "ptx_numbers.h"

// Stands for an asm statement with no portable form. `name` spells out the instruction, file and line. Unlike
// a static_assert, it is an error only where code is generated for it.
#if defined(__clang__) && defined(__MUSACC__) && !defined(__NVCC__)
// Clang passes any asm on, perhaps to no assembler. Without the attribute, the function is still undefined.
#define MUSABRIDGE_REFUSE_PTX(name, ...)                                                       \
  do {                                                                                         \
    __host__ __device__ __attribute__((error("inline PTX has no portable form"))) void name(); \
    name();                                                                                    \
  } while (0)
#else
#define MUSABRIDGE_REFUSE_PTX(name, ...) asm volatile(#name ";")
#endif

#ifdef __MUSA_ARCH__
#define MUSABRIDGE_HOST_ASM(name, ...) MUSABRIDGE_REFUSE_PTX(name, )
#else
#define MUSABRIDGE_HOST_ASM(name, qualifiers, ...) __asm__ qualifiers(__VA_ARGS__)
#endif

namespace musabridge {
namespace ptx {

// Writes a register. Signed integers extend their sign, as they do in PTX.
template <class Register, class T>
MUSABRIDGE_INLINE void put(Register& to, T value) {
  constexpr bool extends = std::is_integral<T>::value && std::is_signed<T>::value;
  using Extended = std::conditional_t<extends, T, Raw<sizeof(T)>>;
  to = static_cast<Register>(as<Extended>(bits(value)));
}

// An asm operand as a register, and back.
template <class Register, class T>
MUSABRIDGE_INLINE Register in(T value) {
  Register raw;
  put(raw, value);
  return raw;
}

// Starts a register as a copy of its output operand. Byte for byte, since that may be uninitialised.
template <class Register, class T>
MUSABRIDGE_INLINE void keep(Register& to, T& from) {
  memcpy(&to, const_cast<std::remove_cv_t<T>*>(&from), sizeof from < sizeof to ? sizeof from : sizeof to);
}

template <class T, class Register>
MUSABRIDGE_INLINE void out(T& to, Register raw) {
  to = as<std::remove_cv_t<T>>(raw);
}

#define MUSABRIDGE_COMPARISON(name, result)             \
  template <class T>                                    \
  MUSABRIDGE_INLINE bool is_##name(T first, T second) { \
    const auto a = widen(first), b = widen(second);     \
    return result;                                      \
  }
MUSABRIDGE_COMPARISON(eq, a == b)
MUSABRIDGE_COMPARISON(ne, a<b || a> b)
MUSABRIDGE_COMPARISON(lt, a < b)
MUSABRIDGE_COMPARISON(le, a <= b)
MUSABRIDGE_COMPARISON(gt, a > b)
MUSABRIDGE_COMPARISON(ge, a >= b)
MUSABRIDGE_COMPARISON(lo, bits(a) < bits(b))
MUSABRIDGE_COMPARISON(ls, bits(a) <= bits(b))
MUSABRIDGE_COMPARISON(hi, bits(a) > bits(b))
MUSABRIDGE_COMPARISON(hs, bits(a) >= bits(b))
MUSABRIDGE_COMPARISON(nan, nan_in(a) || nan_in(b))
MUSABRIDGE_COMPARISON(num, !is_nan(a, b))
MUSABRIDGE_COMPARISON(equ, is_nan(a, b) || a == b)
MUSABRIDGE_COMPARISON(neu, is_nan(a, b) || a != b)
MUSABRIDGE_COMPARISON(ltu, is_nan(a, b) || a < b)
MUSABRIDGE_COMPARISON(leu, is_nan(a, b) || a <= b)
MUSABRIDGE_COMPARISON(gtu, is_nan(a, b) || a > b)
MUSABRIDGE_COMPARISON(geu, is_nan(a, b) || a >= b)
#undef MUSABRIDGE_COMPARISON

MUSABRIDGE_INLINE u32 mask_pair(bool low, bool high) {
  return (low ? 0xffffu : 0) | (high ? 0xffff0000u : 0);
}

template <class T>
MUSABRIDGE_INLINE T shift_left(T x, u32 count) {
  return count < 8 * sizeof(T) ? T(u64(x) << count) : T(0);
}

template <class T>
MUSABRIDGE_INLINE T shift_right(T x, u32 count) {
  constexpr u32 last = 8 * sizeof(T) - 1;
  return count <= last ? T(x >> count) : std::is_signed<T>::value ? T(x >> last) : T(0);
}

MUSABRIDGE_INLINE u32 count_wrap(u32 count) { return count & 31; }
MUSABRIDGE_INLINE u32 count_clamp(u32 count) { return count < 32 ? count : 32; }
MUSABRIDGE_INLINE u32 funnel_l(u32 low, u32 high, u32 count) {
  return (u64(high) << 32 | low) << count >> 32;
}
MUSABRIDGE_INLINE u32 funnel_r(u32 low, u32 high, u32 count) { return u32((u64(high) << 32 | low) >> count); }

MUSABRIDGE_INLINE u32 lop3(u32 a, u32 b, u32 c, u32 table) {
  const auto entry = [table](int n) { return table >> n & 1 ? ~0u : 0u; };
  const auto by_c = [&](int n) { return (c & entry(n + 1)) | (~c & entry(n)); };
  const auto by_b = [&](int n) { return (b & by_c(n + 2)) | (~b & by_c(n)); };
  return (a & by_b(4)) | (~a & by_b(0));
}

MUSABRIDGE_INLINE u32 permute(u32 low, u32 high, u32 selectors) {
#ifdef __MUSACC__
  if (!(selectors & 0x8888)) return __byte_perm(low, high, selectors);
#endif
  u32 result = 0;
  for (int n = 0; n < 4; ++n, selectors >>= 4) {
    const u8 byte = u8((u64(high) << 32 | low) >> 8 * (selectors & 7));
    result |= u32(selectors & 8 ? u8(s8(byte) >> 7) : byte) << 8 * n;
  }
  return result;
}

// PTX allows positions and lengths up to 255. Beyond that the 32-bit instructions wrap and the others clamp.
template <class T>
MUSABRIDGE_INLINE u32 field_count(u32 count) {
  return sizeof(T) == 4 || count < 0xff ? count & 0xff : 0xff;
}

template <class T>
MUSABRIDGE_INLINE T extract_field(T x, u32 start, u32 length) {
  start = field_count<T>(start), length = field_count<T>(length);
  const T mask = T(~shift_left(T(~0ull), length)), field = shift_right(x, start) & mask;
  const bool negative = std::is_signed<T>::value && length && shift_right(x, start + length - 1) & 1;
  return negative ? field | ~mask : field;
}

template <class T>
MUSABRIDGE_INLINE T insert_field(T field, T into, u32 start, u32 length) {
  start = field_count<T>(start), length = field_count<T>(length);
  const T mask = shift_left(T(~shift_left(T(~0ull), length)), start);
  return (into & ~mask) | (shift_left(field, start) & mask);
}

MUSABRIDGE_INLINE u32 count_ones(u64 x) {
#ifdef __MUSACC__
  return __popcll(x);
#else
  return __builtin_popcountll(x);
#endif
}

template <class T>
MUSABRIDGE_INLINE u32 count_leading_zeros(T x) {
#ifdef __MUSACC__
  return __clzll(x) - (64 - 8 * sizeof(T));
#else
  return (x ? __builtin_clzll(x) : 64) - (64 - 8 * sizeof(T));
#endif
}

template <class A, class B>
MUSABRIDGE_INLINE u32 dot4(u32 a, u32 b, u32 sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += A(a >> shift) * B(b >> shift);
  return sum;
}

#ifdef __MUSACC__
// Lanes of the mask that have exited do not count.
template <class T, class Combine>
__device__ inline T reduce_lanes(u32 mask, T value, Combine combine) {
  u32 rest = __ballot_sync(mask, 1);
  if (rest == ~0u) {
    for (int step = 16; step; step /= 2) value = combine(value, __shfl_xor_sync(mask, value, step, 32));
    return value;
  }
  T result = __shfl_sync(mask, value, __ffs(rest) - 1, 32);
  while (rest &= rest - 1) result = combine(result, __shfl_sync(mask, value, __ffs(rest) - 1, 32));
  return result;
}
#endif

MUSABRIDGE_INLINE void compiler_barrier() { asm volatile("" ::: "memory"); }
MUSABRIDGE_INLINE void* address(u64 raw) { return reinterpret_cast<void*>(raw); }

template <class T, int N>
struct __attribute__((may_alias, aligned(sizeof(T) * N < 16 ? sizeof(T) * N : 16))) Vector {
  T at[N];
};

// C++ has no volatile vectors, so a coherent access goes in words of up to 8 bytes.
template <class V>
using Word = Raw<(sizeof(V) < 8 ? sizeof(V) : 8)>;

template <class T, int N, bool Coherent>
MUSABRIDGE_INLINE Vector<T, N> load(const void* from) {
  using V = Vector<T, N>;
  if (!Coherent) return *static_cast<const V*>(from);
  Word<V> words[sizeof(V) / sizeof(Word<V>)];
  compiler_barrier();
  const volatile Word<V>* source = static_cast<const volatile Word<V>*>(from);
  for (auto& word : words) word = *source++;
  V value;
  memcpy(&value, words, sizeof value);
  return value;
}

template <bool Coherent, class T, int N>
MUSABRIDGE_INLINE void store(void* to, Vector<T, N> value) {
  using V = Vector<T, N>;
  if (!Coherent) {
    *static_cast<V*>(to) = value;
    return;
  }
  Word<V> words[sizeof(V) / sizeof(Word<V>)];
  memcpy(words, &value, sizeof value);
  compiler_barrier();
  volatile Word<V>* target = static_cast<volatile Word<V>*>(to);
  for (const auto word : words) *target++ = word;
  compiler_barrier();
}

// Copies `valid` bytes and fills the rest of `size` with zeros. Both addresses are aligned to `size`.
MUSABRIDGE_INLINE void copy(void* to, const void* from, u32 size, u32 valid) {
  if (valid < size) {
    for (u32 n = 0; n < size; ++n) static_cast<u8*>(to)[n] = n < valid ? static_cast<const u8*>(from)[n] : 0;
  } else if (size == 16) {
    store<false>(to, load<u32, 4, false>(from));
  } else if (size == 8) {
    store<false>(to, load<u32, 2, false>(from));
  } else {
    store<false>(to, load<u32, 1, false>(from));
  }
}

}  // namespace ptx
}  // namespace musabridge

#endif  // MUSABRIDGE_PTX_H_
