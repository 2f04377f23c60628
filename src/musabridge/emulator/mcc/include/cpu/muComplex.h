// Complex numbers. torch_musa's MUSABlas.cpp passes the types, and its mapping table spells the functions.
#pragma once

#include <math.h>
#include <musa_runtime.h>

using muComplex = float2;
using muFloatComplex = float2;
using muDoubleComplex = double2;

#define MUSA_COMPLEX(Z, T, make, real, imag, abs, conj, add, sub, mul, div)         \
  constexpr Z make(T x, T y) { return {x, y}; }                                     \
  inline T real(Z a) { return a.x; }                                                \
  inline T imag(Z a) { return a.y; }                                                \
  inline T abs(Z a) { return hypot(a.x, a.y); }                                     \
  inline Z conj(Z a) { return {a.x, -a.y}; }                                        \
  inline Z add(Z a, Z b) { return {a.x + b.x, a.y + b.y}; }                         \
  inline Z sub(Z a, Z b) { return {a.x - b.x, a.y - b.y}; }                         \
  inline Z mul(Z a, Z b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; } \
  inline Z div(Z a, Z b) {                                                          \
    const T size = abs(b);                                                          \
    return mul({a.x / size, a.y / size}, {b.x / size, -b.y / size});                \
  }
MUSA_COMPLEX(float2, float, make_muFloatComplex, muCrealf, muCimagf, muCabsf, muConjf, muCaddf, muCsubf,
             muCmulf, muCdivf)
MUSA_COMPLEX(double2, double, make_muDoubleComplex, muCreal, muCimag, muCabs, muConj, muCadd, muCsub, muCmul,
             muCdiv)
#undef MUSA_COMPLEX

constexpr muComplex make_muComplex(float x, float y) { return {x, y}; }
