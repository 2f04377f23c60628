// thrust's value types and functors, as the standard library's. Its names are those of MooreThreads/muThrust.
#pragma once

#include <algorithm>
#include <complex>
#include <functional>
#include <tuple>
#include <utility>

#define THRUST_VERSION 101702

namespace thrust {

// A type of its own, since torch overloads on both.
template <class T>
struct complex : std::complex<T> {
  using std::complex<T>::complex;
  constexpr complex(const std::complex<T>& value = {}) : std::complex<T>(value) {}
};

#define MUSA_COMPLEX_FUNCTION(name)                           \
  template <class T>                                          \
  complex<T> name(const complex<T>& z) {                      \
    return std::name(static_cast<const std::complex<T>&>(z)); \
  }
MUSA_COMPLEX_FUNCTION(exp)
MUSA_COMPLEX_FUNCTION(log)
MUSA_COMPLEX_FUNCTION(log10)
MUSA_COMPLEX_FUNCTION(sqrt)
MUSA_COMPLEX_FUNCTION(conj)
MUSA_COMPLEX_FUNCTION(sin)
MUSA_COMPLEX_FUNCTION(cos)
MUSA_COMPLEX_FUNCTION(tan)
MUSA_COMPLEX_FUNCTION(asin)
MUSA_COMPLEX_FUNCTION(acos)
MUSA_COMPLEX_FUNCTION(atan)
MUSA_COMPLEX_FUNCTION(sinh)
MUSA_COMPLEX_FUNCTION(cosh)
MUSA_COMPLEX_FUNCTION(tanh)
MUSA_COMPLEX_FUNCTION(asinh)
MUSA_COMPLEX_FUNCTION(acosh)
MUSA_COMPLEX_FUNCTION(atanh)
#undef MUSA_COMPLEX_FUNCTION

using std::abs, std::arg, std::norm, std::polar, std::pow;
using std::bit_and, std::bit_or, std::bit_xor, std::logical_and, std::logical_not, std::logical_or;
using std::divides, std::minus, std::modulus, std::multiplies, std::negate, std::plus;
using std::equal_to, std::greater, std::greater_equal, std::less, std::less_equal, std::not_equal_to;
using std::get, std::make_pair, std::make_tuple, std::pair, std::swap, std::tie, std::tuple;
using std::max, std::min, std::tuple_element, std::tuple_size;

template <class Argument, class Result>
struct unary_function {
  using argument_type = Argument;
  using result_type = Result;
};

template <class First, class Second, class Result>
struct binary_function {
  using first_argument_type = First;
  using second_argument_type = Second;
  using result_type = Result;
};

template <class T>
struct identity {
  T operator()(const T& a) const { return a; }
};

template <class T>
struct square {
  T operator()(const T& a) const { return a * a; }
};

template <class T>
struct maximum {
  T operator()(const T& a, const T& b) const { return a < b ? b : a; }
};

template <class T>
struct minimum {
  T operator()(const T& a, const T& b) const { return a < b ? a : b; }
};

}  // namespace thrust
