// Conversions to and from the 8-bit floats, by hand, since the older cards have no such types.
#include "launch.muh"
#include "strides.muh"

struct Format {
  // `largest` is the code of the largest finite value. What lies beyond it becomes `overflow` or `infinite`.
  Long mantissa_bits, bias, largest, overflow, infinite;

  DEVICE float smallest() const { return __uint_as_float(unsigned(128 - bias - mantissa_bits) << 23); }

  DEVICE unsigned encode(float x) const {
    const unsigned bits = __float_as_uint(fabsf(x)), shift = unsigned(23 - mantissa_bits);
    if (!is_finite(x)) return x != x ? 0x7f : unsigned(infinite);
    if (bits >> 23 <= 127 - bias) return unsigned(rintf(fabsf(x) / smallest()));
    const unsigned nearest = (bits + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
    const Long code = nearest - ((127 - bias) << mantissa_bits);
    return unsigned(code > largest ? overflow : code);
  }

  DEVICE float decode(unsigned code) const {
    if (code > largest) return code == infinite && code != 0x7f ? INFINITY : NAN;
    if (code >> mantissa_bits == 0) return float(code) * smallest();
    return __uint_as_float(unsigned(code + ((127 - bias) << mantissa_bits)) << (23 - mantissa_bits));
  }
};

template <class T>
struct Convert : Items {
  Format format;
  Long narrows;
  Array<T> wide;
  Array<unsigned char> narrow;

  void prepare() { narrows ? align({&narrow, &wide}, true) : align({&wide, &narrow}, true); }

  DEVICE void operator()(Long item) const {
    Long at[2] = {};
    find_offsets(at, item, wide, narrow);
    unsigned char& code = *narrow.address(at[1]);
    if (narrows) {
      const float x = wide.load(at[0]);
      code = static_cast<unsigned char>(format.encode(x) | __float_as_uint(x) >> 31 << 7);
    } else {
      wide.store(at[0], copysignf(format.decode(code & 0x7fu), code >> 7 ? -1.f : 1.f));
    }
  }
};
EXPORT(convert, Convert, float)
