// A 16-bit float, its pair and their functions. musa_fp16.h and musa_bf16.h each name the type, and include
// this.
#include <emulated/formats.h>
#include <musa_runtime.h>

struct alignas(2) MUSA_ONE_RAW {
  unsigned short x;
};

struct alignas(4) MUSA_TWO_RAW {
  unsigned short x, y;
};

#define MUSA_EACH_INTEGER(X) \
  X(short) X(unsigned short) X(int) X(unsigned) X(long) X(unsigned long) X(long long) X(unsigned long long)

struct alignas(2) MUSA_ONE {
  unsigned short __x;

  MUSA_ONE() = default;
  constexpr MUSA_ONE(const MUSA_ONE_RAW& raw) : __x(raw.x) {}
  operator MUSA_ONE_RAW() const { return {__x}; }
  operator MUSA_ONE_RAW() const volatile { return {__x}; }
  MUSA_ONE& operator=(const MUSA_ONE_RAW& raw) { return __x = raw.x, *this; }
  volatile MUSA_ONE& operator=(const MUSA_ONE_RAW& raw) volatile { return __x = raw.x, *this; }
  volatile MUSA_ONE& operator=(const volatile MUSA_ONE_RAW& raw) volatile { return __x = raw.x, *this; }

#ifdef MUSA_FROM_HALF
  explicit MUSA_ONE(__half value) : __x(MUSA_FORMAT::encode(__half2float(value))) {}
#endif
#ifdef MUSA_FROM_BFLOAT16
  // A template, because that type is complete only where its header is included.
  template <class Other, std::enable_if_t<std::is_same_v<Other, __mt_bfloat16>, int> = 0>
  explicit MUSA_ONE(const Other& value) : __x(MUSA_FORMAT::encode(__bfloat162float(value))) {}
#endif
#ifdef MUSA_WITH_CONVERSIONS
#define MUSA_FROM(T)                                     \
  MUSA_ONE(T value) : __x(MUSA_FORMAT::encode(value)) {} \
  MUSA_ONE& operator=(T value) { return __x = MUSA_FORMAT::encode(value), *this; }
#define MUSA_TO(T)                                                                              \
  operator T() const {                                                                          \
    return musa_emulated::to_integer<T, musa_emulated::Rounding::rz>(MUSA_FORMAT::decode(__x)); \
  }
  MUSA_FROM(float)
  MUSA_FROM(double)
  MUSA_EACH_INTEGER(MUSA_FROM)
  MUSA_EACH_INTEGER(MUSA_TO)
  MUSA_TO(char)
  MUSA_TO(signed char)
  MUSA_TO(unsigned char)
  operator float() const { return MUSA_FORMAT::decode(__x); }
  constexpr operator bool() const { return __x & 0x7fff; }
#undef MUSA_TO
#undef MUSA_FROM
#endif
};

struct alignas(4) MUSA_TWO {
  MUSA_ONE x, y;

  MUSA_TWO() = default;
  constexpr MUSA_TWO(const MUSA_ONE& low, const MUSA_ONE& high) : x(low), y(high) {}
  MUSA_TWO(const MUSA_TWO_RAW& raw) : x(MUSA_ONE_RAW{raw.x}), y(MUSA_ONE_RAW{raw.y}) {}
  operator MUSA_TWO_RAW() const { return {x.__x, y.__x}; }
};

#define MUSA_WIDE(value) MUSA_FORMAT::decode((value).__x)
#define MUSA_NARROW(mode, value) \
  MUSA_ONE(                      \
      MUSA_ONE_RAW{static_cast<unsigned short>(MUSA_FORMAT::encode<musa_emulated::Rounding::mode>(value))})

// Conversions.

inline float MUSA_NAME(__, 2float)(MUSA_ONE a) { return MUSA_WIDE(a); }
inline MUSA_ONE MUSA_NAME(__float2, )(float a) { return MUSA_NARROW(rn, a); }
inline MUSA_ONE MUSA_NAME(__double2, )(double a) { return MUSA_NARROW(rn, a); }
inline short MUSA_NAME(__, _as_short)(MUSA_ONE a) { return a.__x; }
inline unsigned short MUSA_NAME(__, _as_ushort)(MUSA_ONE a) { return a.__x; }
inline MUSA_ONE MUSA_NAME(__ushort_as_, )(unsigned short bits) { return MUSA_ONE_RAW{bits}; }
inline MUSA_ONE MUSA_NAME(__short_as_, )(short bits) { return MUSA_NAME(__ushort_as_, )(bits); }

#define MUSA_ROUNDED_FROM(mode, name, T) \
  inline MUSA_ONE MUSA_NAME(__##name##2, _##mode)(T a) { return MUSA_NARROW(mode, a); }
#define MUSA_ROUNDED_TO(mode, name, T)                                                \
  inline T MUSA_NAME(__, 2##name##_##mode)(MUSA_ONE a) {                              \
    return musa_emulated::to_integer<T, musa_emulated::Rounding::mode>(MUSA_WIDE(a)); \
  }
#define MUSA_BOTH_WAYS(name, T) \
  MUSA_EACH_ROUNDING(MUSA_ROUNDED_FROM, name, T) MUSA_EACH_ROUNDING(MUSA_ROUNDED_TO, name, T)
MUSA_EACH_ROUNDING(MUSA_ROUNDED_FROM, float, float)
MUSA_BOTH_WAYS(short, short)
MUSA_BOTH_WAYS(ushort, unsigned short)
MUSA_BOTH_WAYS(int, int)
MUSA_BOTH_WAYS(uint, unsigned)
MUSA_BOTH_WAYS(ll, long long)
MUSA_BOTH_WAYS(ull, unsigned long long)
MUSA_ROUNDED_TO(rz, char, signed char)
MUSA_ROUNDED_TO(rz, uchar, unsigned char)

inline MUSA_TWO MUSA_NAME(make_, 2)(MUSA_ONE low, MUSA_ONE high) { return {low, high}; }
inline MUSA_TWO MUSA_NAME(__halves2, 2)(MUSA_ONE low, MUSA_ONE high) { return {low, high}; }
inline MUSA_TWO MUSA_REPEAT(MUSA_ONE a) { return {a, a}; }
inline MUSA_TWO MUSA_NAME(__floats2, 2_rn)(float low, float high) {
  return {MUSA_NARROW(rn, low), MUSA_NARROW(rn, high)};
}
inline MUSA_TWO MUSA_NAME(__float2, 2_rn)(float a) { return MUSA_REPEAT(MUSA_NARROW(rn, a)); }
inline MUSA_TWO MUSA_NAME(__float22, 2_rn)(float2 a) { return MUSA_NAME(__floats2, 2_rn)(a.x, a.y); }
inline float2 MUSA_NAME(__, 22float2)(MUSA_TWO a) { return {MUSA_WIDE(a.x), MUSA_WIDE(a.y)}; }
inline float __low2float(MUSA_TWO a) { return MUSA_WIDE(a.x); }
inline float __high2float(MUSA_TWO a) { return MUSA_WIDE(a.y); }
inline MUSA_ONE MUSA_NAME(__low2, )(MUSA_TWO a) { return a.x; }
inline MUSA_ONE MUSA_NAME(__high2, )(MUSA_TWO a) { return a.y; }
inline MUSA_TWO MUSA_NAME(__low2, 2)(MUSA_TWO a) { return {a.x, a.x}; }
inline MUSA_TWO MUSA_NAME(__high2, 2)(MUSA_TWO a) { return {a.y, a.y}; }
inline MUSA_TWO MUSA_NAME(__lows2, 2)(MUSA_TWO a, MUSA_TWO b) { return {a.x, b.x}; }
inline MUSA_TWO MUSA_NAME(__highs2, 2)(MUSA_TWO a, MUSA_TWO b) { return {a.y, b.y}; }
inline MUSA_TWO __lowhigh2highlow(MUSA_TWO a) { return {a.y, a.x}; }

// Arithmetic. Each row gives the function's name for one value and for a pair, and its result from doubles.

#define MUSA_UNARY(one, two, result)             \
  MUSA_ARITHMETIC MUSA_ONE one(MUSA_ONE first) { \
    const double a = MUSA_WIDE(first);           \
    return MUSA_NARROW(rn, result);              \
  }                                              \
  MUSA_ARITHMETIC MUSA_TWO two(MUSA_TWO a) { return {one(a.x), one(a.y)}; }
#define MUSA_BINARY(one, two, result)                             \
  MUSA_ARITHMETIC MUSA_ONE one(MUSA_ONE first, MUSA_ONE second) { \
    const double a = MUSA_WIDE(first), b = MUSA_WIDE(second);     \
    return MUSA_NARROW(rn, result);                               \
  }                                                               \
  MUSA_ARITHMETIC MUSA_TWO two(MUSA_TWO a, MUSA_TWO b) { return {one(a.x, b.x), one(a.y, b.y)}; }
#define MUSA_FUSED(one, two, result)                                       \
  MUSA_ARITHMETIC MUSA_ONE one(MUSA_ONE a, MUSA_ONE b, MUSA_ONE c) {       \
    const double sum = double{MUSA_WIDE(a)} * MUSA_WIDE(b) + MUSA_WIDE(c); \
    return MUSA_NARROW(rn, result);                                        \
  }                                                                        \
  MUSA_ARITHMETIC MUSA_TWO two(MUSA_TWO a, MUSA_TWO b, MUSA_TWO c) {       \
    return {one(a.x, b.x, c.x), one(a.y, b.y, c.y)};                       \
  }
#define MUSA_SATURATED(value) ((value) > 0 ? fmin(value, 1) : 0)
#define MUSA_OPERATION(name, result)                   \
  MUSA_BINARY(__h##name, __h##name##2, result)         \
  MUSA_BINARY(__h##name##_rn, __h##name##2_rn, result) \
  MUSA_BINARY(__h##name##_sat, __h##name##2_sat, MUSA_SATURATED(result))
#define MUSA_MATHS(name) MUSA_UNARY(h##name, h2##name, name(a))

MUSA_OPERATION(add, a + b)
MUSA_OPERATION(sub, a - b)
MUSA_OPERATION(mul, (a * b))
MUSA_BINARY(__hdiv, __h2div, a / b)
MUSA_BINARY(__hmax, __hmax2, a == b ? (signbit(a) ? b : a) : fmax(a, b))
MUSA_BINARY(__hmin, __hmin2, a == b ? (signbit(a) ? a : b) : fmin(a, b))
MUSA_BINARY(__hmax_nan, __hmax2_nan, isunordered(a, b) ? NAN : MUSA_WIDE(__hmax(first, second)))
MUSA_BINARY(__hmin_nan, __hmin2_nan, isunordered(a, b) ? NAN : MUSA_WIDE(__hmin(first, second)))
MUSA_FUSED(__hfma, __hfma2, sum)
MUSA_FUSED(__hfma_sat, __hfma2_sat, MUSA_SATURATED(sum))
MUSA_FUSED(__hfma_relu, __hfma2_relu, sum < 0 ? 0 : sum)
MUSA_UNARY(__hneg, __hneg2, -a)
MUSA_UNARY(__habs, __habs2, fabs(a))
MUSA_UNARY(hrcp, h2rcp, 1 / a)
MUSA_UNARY(hrsqrt, h2rsqrt, 1 / sqrt(a))
MUSA_MATHS(sqrt)
MUSA_MATHS(exp)
MUSA_MATHS(exp2)
MUSA_MATHS(exp10)
MUSA_MATHS(log)
MUSA_MATHS(log2)
MUSA_MATHS(log10)
MUSA_MATHS(sin)
MUSA_MATHS(cos)
MUSA_MATHS(tanh)
MUSA_MATHS(ceil)
MUSA_MATHS(floor)
MUSA_MATHS(trunc)
MUSA_MATHS(rint)

// Comparisons. Those that end in `u` also hold if either value is NaN.

#define MUSA_COMPARISON(name, result)                                                                      \
  inline bool __h##name(MUSA_ONE first, MUSA_ONE second) {                                                 \
    const float a = MUSA_WIDE(first), b = MUSA_WIDE(second);                                               \
    return result;                                                                                         \
  }                                                                                                        \
  inline bool __hb##name##2(MUSA_TWO a, MUSA_TWO b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); } \
  inline MUSA_TWO __h##name##2(MUSA_TWO a, MUSA_TWO b) {                                                   \
    return MUSA_NAME(__floats2, 2_rn)(__h##name(a.x, b.x), __h##name(a.y, b.y));                           \
  }                                                                                                        \
  inline unsigned __h##name##2_mask(MUSA_TWO a, MUSA_TWO b) {                                              \
    return 0xffffu * __h##name(a.x, b.x) | 0xffff0000u * __h##name(a.y, b.y);                              \
  }
#define MUSA_COMPARISONS(name, result) \
  MUSA_COMPARISON(name, result) MUSA_COMPARISON(name##u, isunordered(a, b) || (result))
MUSA_COMPARISONS(eq, a == b)
MUSA_COMPARISONS(ne, islessgreater(a, b))
MUSA_COMPARISONS(lt, a < b)
MUSA_COMPARISONS(le, a <= b)
MUSA_COMPARISONS(gt, a > b)
MUSA_COMPARISONS(ge, a >= b)

inline bool __hisnan(MUSA_ONE a) { return isnan(MUSA_WIDE(a)); }
inline MUSA_TWO __hisnan2(MUSA_TWO a) { return __hneu2(a, a); }
inline int __hisinf(MUSA_ONE a) { return isinf(MUSA_WIDE(a)) ? (a.__x >> 15 ? -1 : 1) : 0; }

// Operators, which torch's builder switches off.

#define MUSA_OPERATOR(T, symbol, function)                                             \
  MUSA_ARITHMETIC T operator symbol(const T& a, const T& b) { return function(a, b); } \
  MUSA_ARITHMETIC T& operator symbol## = (T & a, const T& b) { return a = function(a, b); }
#define MUSA_RELATION(T, symbol, function) \
  inline bool operator symbol(const T& a, const T& b) { return function(a, b); }
#define MUSA_STEP(T, symbol, function, one)                        \
  inline T& operator symbol(T& a) { return a = function(a, one); } \
  inline T operator symbol(T& a, int) { return std::exchange(a, function(a, one)); }
#define MUSA_OPERATORS(T, two, all, divide, one) \
  MUSA_OPERATOR(T, +, __hadd##two)               \
  MUSA_OPERATOR(T, -, __hsub##two)               \
  MUSA_OPERATOR(T, *, __hmul##two)               \
  MUSA_OPERATOR(T, /, divide)                    \
  MUSA_RELATION(T, ==, __h##all##eq##two)        \
  MUSA_RELATION(T, !=, __h##all##neu##two)       \
  MUSA_RELATION(T, <, __h##all##lt##two)         \
  MUSA_RELATION(T, <=, __h##all##le##two)        \
  MUSA_RELATION(T, >, __h##all##gt##two)         \
  MUSA_RELATION(T, >=, __h##all##ge##two)        \
  MUSA_STEP(T, ++, __hadd##two, one)             \
  MUSA_STEP(T, --, __hsub##two, one)             \
  inline T operator+(const T& a) { return a; }   \
  inline T operator-(const T& a) { return __hneg##two(a); }
#ifdef MUSA_WITH_OPERATORS
MUSA_OPERATORS(MUSA_ONE, , , __hdiv, MUSA_NARROW(rn, 1))
#endif
#ifdef MUSA_WITH_PAIR_OPERATORS
MUSA_OPERATORS(MUSA_TWO, 2, b, __h2div, MUSA_REPEAT(MUSA_NARROW(rn, 1)))
#endif

#ifdef __MUSACC__
MUSA_SHUFFLES(MUSA_ONE)
MUSA_SHUFFLES(MUSA_TWO)

inline MUSA_ONE atomicAdd(MUSA_ONE* address, MUSA_ONE value) {
  return musa_emulated::update(address, [value](MUSA_ONE old) { return __hadd(old, value); });
}

inline MUSA_TWO atomicAdd(MUSA_TWO* address, MUSA_TWO value) {
  return musa_emulated::update(address, [value](MUSA_TWO old) { return __hadd2(old, value); });
}
#endif

#undef MUSA_ARITHMETIC
#undef MUSA_BINARY
#undef MUSA_BOTH_WAYS
#undef MUSA_COMPARISON
#undef MUSA_COMPARISONS
#undef MUSA_EACH_INTEGER
#undef MUSA_FORMAT
#undef MUSA_FROM
#undef MUSA_FROM_BFLOAT16
#undef MUSA_FROM_HALF
#undef MUSA_FUSED
#undef MUSA_MATHS
#undef MUSA_NAME
#undef MUSA_NARROW
#undef MUSA_ONE
#undef MUSA_ONE_RAW
#undef MUSA_OPERATION
#undef MUSA_OPERATOR
#undef MUSA_OPERATORS
#undef MUSA_RELATION
#undef MUSA_REPEAT
#undef MUSA_ROUNDED_FROM
#undef MUSA_ROUNDED_TO
#undef MUSA_SATURATED
#undef MUSA_STEP
#undef MUSA_TO
#undef MUSA_TWO
#undef MUSA_TWO_RAW
#undef MUSA_UNARY
#undef MUSA_WIDE
#undef MUSA_WITH_CONVERSIONS
#undef MUSA_WITH_OPERATORS
#undef MUSA_WITH_PAIR_OPERATORS
