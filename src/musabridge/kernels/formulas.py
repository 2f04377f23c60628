"""The element-wise operators, reductions and scans that muDNN lacks. Adding one is one row.

An expression is C++ over the operator's arguments, which are `a`, `b`, `c` and `d` in the schema's order.
All have the type `T`, and `type` is the result's dtype.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Formula:
    # Overloads, between spaces. Their in-place and out= forms come with them.
    operators: str
    expression: str
    # The result's dtype, where that is not the operands' common one.
    gives: Literal["bool", "real", "complex", None] = None
    # Whether integers count as the default floating type.
    promotes: bool = False


@dataclass(frozen=True)
class Table:
    # What its kernels compute in, and the header with the functions that it uses.
    types: str
    header: str
    formulas: tuple[Formula, ...]
    kernel: str = "Elementwise"

    def source(self) -> str:
        cases = "".join(
            f"      case {number}: return {row.expression};  // {row.operators}\n"
            for number, row in enumerate(self.formulas)
        )
        name = self.kernel.lower()
        return f"""// Generated from musabridge/kernels/formulas.py.
#include "{self.header}.muh"
#include "{name}.muh"

struct Formulas {{
  template <class T>
  static __device__ T apply(Long formula, Type type, T a, T b, T c, T d) {{
    switch (formula) {{
{cases}    }}
    return T{{}};
  }}
}};

template <class T>
using Kernel = {self.kernel}<T, Formulas>;
EXPORT({name}, Kernel, {self.types})
"""


def _floating(operators: str, expression: str) -> Formula:
    return Formula(operators, expression, promotes=True)


def _special(name: str, expression: str) -> Formula:
    return _floating(f"special_{name}", expression)


# The polynomial of degree 1 of each kind, as its slope and offset.
_CHEBYSHEV = {"t": "1, 0", "u": "2, 0", "v": "2, -1", "w": "2, 1"}
_LN2, _LN10 = "0.69314718055994531", "2.3025850929940457"

# fmt: off
REAL = Table("FLOATS", "real", (
    *(_floating(name, f"{name}(a)") for name in ("acosh", "asinh", "atanh", "erfc", "lgamma")),
    _floating("atan2", "atan2(a, b)"),
    _floating("copysign.Tensor", "copysign(a, b)"),
    _floating("sinc", "a == 0 ? 1 : sin(T(kPi) * a) / (T(kPi) * a)"),
    _floating("angle", "a != a ? a : a < 0 ? T(kPi) : 0"),
    _special("entr", "a > 0 ? -a * log(a) : a == 0 ? 0 : a < 0 ? T(-INFINITY) : a"),
    _special("xlog1py", "a == 0 && b == b ? 0 : a * log1p(b)"),
    Formula("hypot", "hypot(a, b)"),
    Formula("nextafter", "nextafter(a, b)"),
    Formula("fmax", "fmax(a, b)"),
    Formula("fmin", "fmin(a, b)"),
    Formula("signbit", "has_minus(a)", "bool"),
    Formula("logaddexp2", f"log_add_exp(a, b, T({_LN2}))"),
    Formula("round.decimals", "rounded_to(a, b)"),
    Formula("hardshrink_backward softshrink_backward", "b >= -c && b <= c ? 0 : a"),
    Formula("frexp", "mantissa_or_exponent(a, b != 0)"),
))

SPECIAL = Table("double", "special", (
    _floating("digamma", "digamma_of(a)"),
    _floating("polygamma", "polygamma_of(a, b)"),
    _floating("erfinv", "inverse_erf(a)"),
    Formula("igamma", "incomplete_gamma(a, b, false)"),
    Formula("igammac", "incomplete_gamma(a, b, true)"),
    _special("zeta", "zeta_of(a, b)"),
    _special("erfcx", "scaled_erfc(a)"),
    _special("ndtri", "normal_quantile(a)"),
    _special("log_ndtr", "log_of_normal_distribution(a)"),
    *(_special(f"chebyshev_polynomial_{kind}", f"chebyshev(a, b, {line})")
      for kind, line in _CHEBYSHEV.items()),
    *(_special(f"shifted_chebyshev_polynomial_{kind}", f"chebyshev(2 * a - 1, b, {line})")
      for kind, line in _CHEBYSHEV.items()),
    _special("hermite_polynomial_h", "polynomial(kHermite, a, b, 2 * a)"),
    _special("hermite_polynomial_he", "polynomial(kHermiteE, a, b, a)"),
    _special("laguerre_polynomial_l", "polynomial(kLaguerre, a, b, 1 - a)"),
    _special("legendre_polynomial_p", "polynomial(kLegendre, a, b, a)"),
))

BESSEL = Table("double", "bessel", (
    _floating("i0 special_modified_bessel_i0", "scaled_bessel_i(0, a) * exp(fabs(a))"),
    _floating("special_i1 special_modified_bessel_i1", "scaled_bessel_i(1, a) * exp(fabs(a))"),
    *(row for order in (0, 1) for row in (
        _special(f"i{order}e", f"scaled_bessel_i({order}, a)"),
        _special(f"bessel_j{order}", f"bessel_j({order}, a)"),
        _special(f"bessel_y{order}", f"bessel_y({order}, a)"),
        _special(f"modified_bessel_k{order}", f"scaled_bessel_k({order}, a) * exp(-a)"),
        _special(f"scaled_modified_bessel_k{order}", f"scaled_bessel_k({order}, a)"),
    )),
    _special("spherical_bessel_j0", "a == 0 ? 1 : is_infinite(a) ? 0 : sin(a) / a"),
    _special("airy_ai", "airy(a)"),
))

INTEGER = Table("Long", "integer", (
    Formula("bitwise_and.Tensor", "a & b"),
    Formula("bitwise_or.Tensor", "a | b"),
    Formula("bitwise_xor.Tensor", "a ^ b"),
    Formula("bitwise_left_shift.Tensor __lshift__.Tensor __lshift__.Scalar",
            "is_shift(b, type) ? Unsigned(a) << b : 0"),
    Formula("bitwise_right_shift.Tensor __rshift__.Tensor __rshift__.Scalar",
            "a >> (is_shift(b, type) ? b : 63)"),
    Formula("gcd", "common_divisor(magnitude(a), magnitude(b))"),
    Formula("lcm", "common_multiple(a, b, type)"),
    Formula("pow.Tensor_Tensor", "integer_power(a, b)"),
    Formula("fmax", "greater(a, b)"),
    Formula("fmin", "lesser(a, b)"),
    Formula("signbit", "a < 0", "bool"),
))

COMPLEX = Table("COMPLEXES", "complex", (
    Formula("add.Tensor", "c == T{1, 0} ? a + b : a + b * c"),
    Formula("sub.Tensor", "c == T{1, 0} ? a - b : a - b * c"),
    Formula("mul.Tensor", "a * b"),
    Formula("div.Tensor", "a / b"),
    Formula("addcmul", "a + d * b * c"),
    Formula("addcdiv", "a + d * (b / c)"),
    Formula("lerp.Tensor lerp.Scalar", "modulus(c) < 0.5 ? a + c * (b - a) : b - (b - a) * shifted(-c, 1)"),
    Formula("neg", "-a"),
    Formula("conj_physical", "conjugate(a)"),
    Formula("reciprocal", "inverse(a)"),
    Formula("sgn", "is_zero(a) ? T{} : T{a.re / modulus(a), a.im / modulus(a)}"),
    Formula("abs", "{modulus(a), 0}", "real"),
    Formula("angle", "{atan2(a.im, a.re), 0}", "real"),
    Formula("complex", "{a.re, b.re}", "complex"),
    Formula("polar", "{a.re * cos(b.re), a.re * sin(b.re)}", "complex"),
    Formula("eq.Tensor eq.Scalar", "a == b ? T{1, 0} : T{}", "bool"),
    Formula("ne.Tensor ne.Scalar", "a == b ? T{} : T{1, 0}", "bool"),
    Formula("isnan", "a == a ? T{} : T{1, 0}", "bool"),
    Formula("sigmoid_backward", "a * conjugate(shifted(-b, 1) * b)"),
    Formula("tanh_backward", "a * conjugate(shifted(-b * b, 1))"),
))

COMPLEX_FUNCTIONS = Table("COMPLEXES", "complex", (
    *(Formula(name, f"{name}_of(a)")
      for name in "exp expm1 log log1p sqrt sinh cosh tanh asin acos acosh atanh".split()),
    Formula("exp2", f"exp_of(scaled(a, {_LN2}))"),
    Formula("log2", f"scaled(log_of(a), 1 / {_LN2})"),
    Formula("log10", f"scaled(log_of(a), 1 / {_LN10})"),
    Formula("rsqrt", "inverse(sqrt_of(a))"),
    Formula("pow.Tensor_Tensor pow.Tensor_Scalar", "power(a, b)"),
    Formula("sigmoid", "inverse(shifted(exp_of(-a), 1))"),
    Formula("sin", "over_i(sinh_of(times_i(a)))"),
    Formula("cos", "cosh_of(times_i(a))"),
    Formula("tan", "over_i(tanh_of(times_i(a)))"),
    Formula("asinh", "times_i(asin_of(over_i(a)))"),
    Formula("atan", "over_i(atanh_of(times_i(a)))"),
))

# For these, `a` is the total so far.
REAL_SWEEPS = Table("double", "real", (
    Formula("logcumsumexp", "log_add_exp(a, b)"),
    Formula("max", "maximum(a, b)"),
    Formula("min", "minimum(a, b)"),
), "Sweep")

INTEGER_SWEEPS = Table("Long", "integer", (
    Formula("max", "greater(a, b)"),
    Formula("min", "lesser(a, b)"),
), "Sweep")

COMPLEX_SWEEPS = Table("COMPLEXES", "complex", (Formula("sum", "a + b"), Formula("prod", "a * b")), "Sweep")
# fmt: on
