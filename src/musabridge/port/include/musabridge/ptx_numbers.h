// PTX's number formats, conversions and floating-point arithmetic in plain C++. Include ptx.h instead.
#ifndef MUSABRIDGE_PTX_NUMBERS_H_
#define MUSABRIDGE_PTX_NUMBERS_H_

#include <math.h>
#include <string.h>

#include <type_traits>

#ifdef __MUSACC__
#include <musa_fp16.h>
#define MUSABRIDGE_DEVICE __device__
#else
#define MUSABRIDGE_DEVICE
#endif
#define MUSABRIDGE_INLINE MUSABRIDGE_DEVICE inline __attribute__((always_inline))

namespace musabridge {
namespace ptx {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long long;
using b8 = u8;
using b16 = u16;
using b32 = u32;
using b64 = u64;
using f32 = float;
using f64 = double;
using pred = bool;

template <int Bytes>
using Raw = std::conditional_t<Bytes == 1, u8,
                               std::conditional_t<Bytes == 2, u16, std::conditional_t<Bytes == 4, u32, u64>>>;

template <class T>
MUSABRIDGE_INLINE Raw<sizeof(T)> bits(const T value) {
  static_assert(sizeof(T) == sizeof(Raw<sizeof(T)>), "an asm operand must be 1, 2, 4 or 8 bytes wide");
  Raw<sizeof(T)> raw;
  memcpy(&raw, &value, sizeof raw);
  return raw;
}

// The low bits of a register, read as a T.
template <class T>
MUSABRIDGE_INLINE T as(u64 raw) {
  const auto low = static_cast<Raw<sizeof(T)>>(raw);
  T value;
  memcpy(static_cast<void*>(&value), &low, sizeof value);
  return value;
}

// A float narrower than f32. Codes above Largest are the infinity, if there is one, and NaNs.
template <int Exponent, int Mantissa, u32 Largest>
struct Small {
  static constexpr u32 kSign = 1u << (Exponent + Mantissa), kLargest = Largest, kNan = kSign - 1;
  static constexpr int kMantissa = Mantissa, kBias = (1 << (Exponent - 1)) - 1;
  Raw<(Exponent + Mantissa + 1) / 8> code;
};
using f16 = Small<5, 10, 0x7bff>;
using bf16 = Small<8, 7, 0x7f7f>;
using e4m3 = Small<4, 3, 0x7e>;
using e5m2 = Small<5, 2, 0x7b>;

template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T low, high;
};
using f16x2 = Pair<f16>;
using bf16x2 = Pair<bf16>;
using e4m3x2 = Pair<e4m3>;
using e5m2x2 = Pair<e5m2>;

template <class T>
MUSABRIDGE_INLINE Pair<T> pair(T low, T high) {
  return {low, high};
}

// By its bits, so that fast-math flags cannot fold the test away.
MUSABRIDGE_INLINE bool nan_in(f32 x) { return (bits(x) << 1) > 0xff000000u; }
MUSABRIDGE_INLINE bool nan_in(f64 x) { return (bits(x) << 1) > 0xffe0000000000000ull; }

template <class T>
MUSABRIDGE_INLINE T widen(T x) {
  return x;
}

template <int E, int M, u32 L>
MUSABRIDGE_INLINE f32 widen(Small<E, M, L> x) {
  using T = Small<E, M, L>;
  if (E == 8) return as<f32>(u32(x.code) << 16);
#ifdef __MUSACC__
  if (M == 10) return __half2float(as<__half>(x.code));
#endif
  const u32 magnitude = x.code & T::kNan, sign = x.code & T::kSign ? 0x80000000u : 0;
  if (magnitude > L)
    return as<f32>(magnitude == L + 1 && magnitude != T::kNan ? sign | 0x7f800000u : 0x7fffffffu);
  if (magnitude >> M) return as<f32>(sign | ((magnitude << (23 - M)) + (u32(127 - T::kBias) << 23)));
  return as<f32>(sign | bits(f32(magnitude) * as<f32>(u32(128 - T::kBias - M) << 23)));
}

enum class Round { rn, rz, rm, rp };

template <class T>
MUSABRIDGE_INLINE T narrow(f32 x, Round round, bool finite) {
#ifdef __MUSACC__
  if (T::kMantissa == 10 && round == Round::rn && !finite) return as<T>(bits(__float2half_rn(x)));
#endif
  if (nan_in(x)) return as<T>(T::kNan);
  const u32 raw = bits(x), magnitude = raw & 0x7fffffffu, sign = raw >> 31 ? T::kSign : 0;
  if (T::kBias == 127 && round == Round::rn && !finite) return as<T>((raw + 0x7fff + (raw >> 16 & 1)) >> 16);
  if (magnitude == 0x7f800000u) return as<T>(sign | (T::kLargest + !finite));

  const int biased = magnitude >> 23, exponent = (biased ? biased : 1) - 127 + T::kBias;
  const u32 significand = (magnitude & 0x7fffff) | (biased ? 0x800000 : 0);
  const int wanted = 23 - T::kMantissa + (exponent < 1 ? 1 - exponent : 0),
            dropped = wanted < 25 ? wanted : 25;
  const u32 rest = significand & ((1u << dropped) - 1), half = 1u << (dropped - 1);
  u32 code = (u32(exponent < 1 ? 0 : exponent - 1) << T::kMantissa) + (significand >> dropped);
  const bool outward = round == (sign ? Round::rm : Round::rp);
  code += round == Round::rn ? rest + (code & 1) > half : outward && rest;
  if (code > T::kLargest) code = T::kLargest + (!finite && (round == Round::rn || outward));
  return as<T>(sign | code);
}

template <class T>
MUSABRIDGE_INLINE T nearest(f32 x) {
  return narrow<T>(x, Round::rn, false);
}

template <class T>
MUSABRIDGE_INLINE f16x2 to_f16x2(Pair<T> x) {
  return {nearest<f16>(widen(x.low)), nearest<f16>(widen(x.high))};
}

MUSABRIDGE_INLINE u32 to_tf32(f32 x) { return (bits(x) + (nan_in(x) ? 0 : 0x1000)) & ~0x1fffu; }

template <class T>
MUSABRIDGE_INLINE T round_whole(T x, Round round) {
  return round == Round::rn   ? rint(x)
         : round == Round::rz ? trunc(x)
         : round == Round::rm ? floor(x)
                              : ceil(x);
}

template <class T>
struct Range {
  static constexpr bool kSigned = std::is_signed<T>::value;
  static constexpr u64 kTop = 1ull << (8 * sizeof(T) - 1);
  static constexpr T kLow = kSigned ? T(kTop) : 0, kHigh = T(kSigned ? kTop - 1 : ~0ull);
};

template <class T, class From>
MUSABRIDGE_INLINE T clamp_integer(From x) {
  if (std::is_signed<From>::value && s64(x) < 0)
    return s64(x) < s64(Range<T>::kLow) ? T(Range<T>::kLow) : T(x);
  return u64(x) > u64(Range<T>::kHigh) ? T(Range<T>::kHigh) : T(x);
}

template <class T, class From>
MUSABRIDGE_INLINE T to_integer(From x) {
  if (nan_in(x)) return sizeof(From) == 8 || sizeof(T) == 8 ? T(Range<T>::kTop) : T(0);
  return x <= From(Range<T>::kLow)    ? T(Range<T>::kLow)
         : x >= From(Range<T>::kHigh) ? T(Range<T>::kHigh)
                                      : T(x);
}

// Applies a function of floats to narrow operands, and to each half of a pair.
template <int E, int M, u32 L, class Function>
MUSABRIDGE_INLINE Small<E, M, L> in_float(Small<E, M, L> x, Function function) {
  return nearest<Small<E, M, L>>(function(widen(x)));
}
template <class T, class Function>
MUSABRIDGE_INLINE Pair<T> in_float(Pair<T> x, Function function) {
  return {in_float(x.low, function), in_float(x.high, function)};
}

// Computing in f32 and rounding again is exact here: f32 has over twice a narrow format's digits.
#define MUSABRIDGE_BINARY(name)                                               \
  template <int E, int M, u32 L>                                              \
  MUSABRIDGE_INLINE Small<E, M, L> name(Small<E, M, L> a, Small<E, M, L> b) { \
    return nearest<Small<E, M, L>>(name(widen(a), widen(b)));                 \
  }                                                                           \
  template <class T>                                                          \
  MUSABRIDGE_INLINE Pair<T> name(Pair<T> a, Pair<T> b) {                      \
    return {name(a.low, b.low), name(a.high, b.high)};                        \
  }

#ifdef __MUSACC__
// The _rn intrinsics are never fused with a neighbour.
#define MUSABRIDGE_ARITHMETIC(name, op)                                     \
  MUSABRIDGE_INLINE f32 name(f32 a, f32 b) { return __f##name##_rn(a, b); } \
  MUSABRIDGE_INLINE f64 name(f64 a, f64 b) { return __d##name##_rn(a, b); } \
  MUSABRIDGE_BINARY(name)
#else
#define MUSABRIDGE_ARITHMETIC(name, op)                       \
  MUSABRIDGE_INLINE f32 name(f32 a, f32 b) { return a op b; } \
  MUSABRIDGE_INLINE f64 name(f64 a, f64 b) { return a op b; } \
  MUSABRIDGE_BINARY(name)
#endif
MUSABRIDGE_ARITHMETIC(add, +)
MUSABRIDGE_ARITHMETIC(sub, -)
MUSABRIDGE_ARITHMETIC(mul, *)

MUSABRIDGE_INLINE f32 fused(f32 a, f32 b, f32 c) { return fmaf(a, b, c); }
MUSABRIDGE_INLINE f64 fused(f64 a, f64 b, f64 c) { return fma(a, b, c); }

// Rounds the f32 sum to odd first; otherwise the second rounding could see a tie that is none.
template <int E, int M, u32 L>
MUSABRIDGE_INLINE Small<E, M, L> fused(Small<E, M, L> x, Small<E, M, L> y, Small<E, M, L> z) {
  const f32 a = widen(x), b = widen(y), c = widen(z), sum = fmaf(a, b, c);
  const f32 error = fabsf(mul(a, b)) >= fabsf(c) ? add(fmaf(a, b, -sum), c) : fmaf(a, b, sub(c, sum));
  u32 raw = bits(sum);
  if ((raw << 1) < 0xff000000u && error != 0 && !(raw & 1)) raw += (raw ^ bits(error)) >> 31 ? ~0u : 1u;
  return nearest<Small<E, M, L>>(as<f32>(raw));
}
template <class T>
MUSABRIDGE_INLINE Pair<T> fused(Pair<T> a, Pair<T> b, Pair<T> c) {
  return {fused(a.low, b.low, c.low), fused(a.high, b.high, c.high)};
}

#ifdef __MUSACC__
// Attention and dequantisation kernels spend their time here. One fused operation does each job, so that
// the compiler cannot contract two of them: adding -0 and multiplying by 1 change nothing.
MUSABRIDGE_INLINE f16x2 fused(f16x2 a, f16x2 b, f16x2 c) {
  return as<f16x2>(bits(__hfma2(as<__half2>(bits(a)), as<__half2>(bits(b)), as<__half2>(bits(c)))));
}
MUSABRIDGE_INLINE f16x2 add(f16x2 a, f16x2 b) { return fused(a, as<f16x2>(0x3c003c00), b); }
MUSABRIDGE_INLINE f16x2 sub(f16x2 a, f16x2 b) { return fused(b, as<f16x2>(0xbc00bc00), a); }
MUSABRIDGE_INLINE f16x2 mul(f16x2 a, f16x2 b) { return fused(a, b, as<f16x2>(0x80008000)); }
#endif

// A NaN loses to a number, and -0 is less than +0.
#define MUSABRIDGE_EXTREMES(T)                                                             \
  MUSABRIDGE_INLINE T min_number(T a, T b) {                                               \
    return nan_in(a) ? b : nan_in(b) || a < b ? a : a == b ? as<T>(bits(a) | bits(b)) : b; \
  }                                                                                        \
  MUSABRIDGE_INLINE T max_number(T a, T b) {                                               \
    return nan_in(a) ? b : nan_in(b) || a > b ? a : a == b ? as<T>(bits(a) & bits(b)) : b; \
  }
MUSABRIDGE_EXTREMES(f32)
MUSABRIDGE_EXTREMES(f64)
MUSABRIDGE_BINARY(min_number)
MUSABRIDGE_BINARY(max_number)

// Each takes a scalar; Pair's overload applies it to both halves.
#define MUSABRIDGE_UNARY(name, result)                \
  template <class T>                                  \
  MUSABRIDGE_INLINE T name(T x) {                     \
    constexpr u64 sign = 1ull << (8 * sizeof(T) - 1); \
    return result;                                    \
  }                                                   \
  template <class T>                                  \
  MUSABRIDGE_INLINE Pair<T> name(Pair<T> x) {         \
    return {name(x.low), name(x.high)};               \
  }

// The bits of the smallest normal number and of 1. Integers have no subnormals to flush.
template <class T>
struct Landmarks {
  static constexpr u64 kNormal = std::is_same<T, f32>::value ? 0x800000 : 0;
  static constexpr u64 kOne = sizeof(T) == 4 ? 0x3f800000 : 0x3ff0000000000000;
};
template <int E, int M, u32 L>
struct Landmarks<Small<E, M, L>> {
  static constexpr u64 kNormal = 1u << M, kOne = Small<E, M, L>::kBias << M;
};

MUSABRIDGE_UNARY(neg_float, as<T>(bits(x) ^ sign))
MUSABRIDGE_UNARY(abs_float, as<T>(bits(x) & ~sign))
MUSABRIDGE_UNARY(ftz, (bits(x) & ~sign) + 1 <= Landmarks<T>::kNormal ? as<T>(bits(x) & sign) : x)
MUSABRIDGE_UNARY(relu, bits(x) & sign && !nan_in(widen(x)) ? as<T>(0) : x)
MUSABRIDGE_UNARY(sat, bits(x) & sign || nan_in(widen(x)) ? as<T>(0)
                      : widen(x) > 1                     ? as<T>(Landmarks<T>::kOne)
                                                         : x)

#define MUSABRIDGE_FUNCTION(name, result) \
  template <class T>                      \
  MUSABRIDGE_INLINE T name##_of(T x) {    \
    return result;                        \
  }
MUSABRIDGE_FUNCTION(ex2, exp2f(x))
MUSABRIDGE_FUNCTION(lg2, log2f(x))
MUSABRIDGE_FUNCTION(rcp, 1 / x)
MUSABRIDGE_FUNCTION(sqrt, sqrt(x))
MUSABRIDGE_FUNCTION(rsqrt, 1 / sqrtf(x))
MUSABRIDGE_FUNCTION(sin, sinf(x))
MUSABRIDGE_FUNCTION(cos, cosf(x))
MUSABRIDGE_FUNCTION(tanh, tanhf(x))

MUSABRIDGE_INLINE f32 divide_approximately(f32 a, f32 b) {
  return fabsf(b) > as<f32>(0x7e800000) ? a * as<f32>(bits(b) & 0x80000000u) : a / b;
}

#undef MUSABRIDGE_BINARY
#undef MUSABRIDGE_ARITHMETIC
#undef MUSABRIDGE_EXTREMES
#undef MUSABRIDGE_UNARY
#undef MUSABRIDGE_FUNCTION

}  // namespace ptx
}  // namespace musabridge

#endif  // MUSABRIDGE_PTX_NUMBERS_H_
