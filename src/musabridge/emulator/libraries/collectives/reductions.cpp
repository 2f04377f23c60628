#include "reductions.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace musa::emulator {
namespace {

// A float of 16 bits, since g++ 11 has none.
template <int kFractionBits>
struct ShortFloat {
  static constexpr int kUnit = 1 << kFractionBits, kBias = (1 << (14 - kFractionBits)) - 1;
  static constexpr int kInfinity = 0x8000 - kUnit, kSign = 0x8000;

  ShortFloat(float value) : bits(std::signbit(value) ? kSign : 0) {
    if (!std::isfinite(value)) {
      bits |= std::isnan(value) ? kInfinity + kUnit / 2 : kInfinity;
      return;
    }
    const int exponent = std::max(std::ilogb(value), 1 - kBias);
    const int units = std::lrint(std::ldexp(std::fabs(value), kFractionBits - exponent));
    bits |= std::min((exponent + kBias - 1) * kUnit + units, kInfinity);
  }

  operator float() const {
    const int magnitude = bits & ~kSign, exponent = std::max(magnitude / kUnit, 1);
    const float finite =
        std::ldexp(float(magnitude - (exponent - 1) * kUnit), exponent - kBias - kFractionBits);
    const float value = magnitude < kInfinity ? finite : magnitude == kInfinity ? INFINITY : NAN;
    return bits & kSign ? -value : value;
  }

  uint16_t bits;
};

// Calls `visit` with a value of the stored type, and one of the type to compute in.
template <class Visit>
void for_type(mcclDataType_t type, Visit visit) {
  switch (type) {
      // clang-format off
    case mcclInt8: return visit(int8_t{}, int8_t{});
    case mcclUint8: return visit(uint8_t{}, uint8_t{});
    case mcclInt32: return visit(int32_t{}, int32_t{});
    case mcclUint32: return visit(uint32_t{}, uint32_t{});
    case mcclInt64: return visit(int64_t{}, int64_t{});
    case mcclUint64: return visit(uint64_t{}, uint64_t{});
    case mcclFloat16: return visit(ShortFloat<10>(0), float{});
    case mcclBfloat16: return visit(ShortFloat<7>(0), float{});
    case mcclFloat: return visit(float{}, float{});
    case mcclFloat64: return visit(double{}, double{});
      // clang-format on
  }
}

template <class T>
T combine(T a, T b, mcclRedOp_t op) {
  if (op == mcclMax) return a > b || b != b ? a : b;
  if (op == mcclMin) return a < b || b != b ? a : b;
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  return op == mcclProd ? Wrapping(a) * Wrapping(b) : Wrapping(a) + Wrapping(b);
}

}  // namespace

size_t size_of(mcclDataType_t type) {
  size_t size = 0;
  for_type(type, [&](auto stored, auto) { size = sizeof stored; });
  return size;
}

void reduce(const char* parts, int ranks, size_t count, mcclDataType_t type, mcclRedOp_t op, char* to) {
  for_type(type, [&]<class Stored, class Wide>(Stored, Wide) {
    const auto* values = reinterpret_cast<const Stored*>(parts);
    for (size_t at = 0; at < count; ++at) {
      Wide total = values[at];
      for (int rank = 1; rank < ranks; ++rank) total = combine<Wide>(total, values[rank * count + at], op);
      reinterpret_cast<Stored*>(to)[at] = op == mcclAvg ? total / ranks : total;
    }
  });
}

}  // namespace musa::emulator
