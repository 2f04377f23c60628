// Unary, Binary, Ternary and Fill.
#include <ATen/ScalarOps.h>

#include "launch.h"

namespace musa::dnn {
namespace {

template <class Mode>
bool among(Mode mode, std::initializer_list<Mode> modes) {
  return std::find(modes.begin(), modes.end(), mode) != modes.end();
}

// Rounds to the tensor's type as a conversion does; ATen would refuse a value out of range.
at::Scalar narrowed(const at::Scalar& value, const at::Tensor& x) {
  if (value.type() == x.scalar_type() || value.equal(1) ||
      (value.equal(0) && !std::signbit(value.toDouble())))
    return value;
  return c10::scalar_to_tensor(value).to(x.scalar_type()).item();
}

at::Tensor wrapped(const at::Scalar& value) {
  at::Tensor number = c10::scalar_to_tensor(value);
  number.unsafeGetTensorImpl()->set_wrapped_number(true);
  return number;
}

void compute_unary(Unary::Mode mode, at::Tensor y, const at::Tensor& x, const at::Scalar& a,
                   const at::Scalar& b) {
  using enum Unary::Mode;
  // clang-format off
  switch (mode) {
    case IDENTITY: case CAST: y.copy_(x); break;
    case ABS: at::abs_out(y, x); break;
    case SQRT: at::sqrt_out(y, x); break;
    case RSQRT: at::rsqrt_out(y, x); break;
    case EXP: at::exp_out(y, x); break;
    case LOG: at::log_out(y, x); break;
    case LOG2: at::log2_out(y, x); break;
    case LOG10: at::log10_out(y, x); break;
    case LOG1P: at::log1p_out(y, x); break;
    case SIN: at::sin_out(y, x); break;
    case COS: at::cos_out(y, x); break;
    case TAN: at::tan_out(y, x); break;
    case ACOS: at::acos_out(y, x); break;
    case ATAN: at::atan_out(y, x); break;
    case TANH: at::tanh_out(y, x); break;
    case ERF: at::erf_out(y, x); break;
    case FLOOR: at::floor_out(y, x); break;
    case CEIL: at::ceil_out(y, x); break;
    case ROUND: at::round_out(y, x); break;
    case SIGMOID: at::sigmoid_out(y, x); break;
    case SILU: at::silu_out(y, x); break;
    case RELU: at::clamp_min_out(y, x, 0); break;
    case MISH: at::mish_out(y, x); break;
    case HARDSWISH: at::hardswish_out(y, x); break;
    case GELU: at::gelu_out(y, x); break;
    case GELU_TANH: at::gelu_out(y, x, "tanh"); break;
    case IS_NAN: at::ne_out(y, x, x); break;
    case IS_INF: y.copy_(x.isinf()); break;
    case RECIPROCAL: at::reciprocal_out(y, x); break;
    case SIGN: at::sign_out(y, x); break;
    case ADD: at::add_out(y, x, wrapped(a)); break;
    case SUB: at::sub_out(y, x, wrapped(a)); break;
    case MUL: at::mul_out(y, x, wrapped(a)); break;
    case TRUEDIV: at::div_out(y, x, wrapped(a)); break;
    case FLOORDIV: at::div_out(y, x, wrapped(a), "floor"); break;
    case TRUNCATEDIV: at::div_out(y, x, wrapped(a), "trunc"); break;
    case FLOORMOD: at::remainder_out(y, x, wrapped(a)); break;
    case TRUNCATEMOD: at::fmod_out(y, x, wrapped(a)); break;
    case POW: at::pow_out(y, x, a); break;
    case MIN: at::clamp_max_out(y, x, narrowed(a, x)); break;
    case MAX: at::clamp_min_out(y, x, narrowed(a, x)); break;
    case EQ: at::eq_out(y, x, a); break;
    case NE: at::ne_out(y, x, a); break;
    case LT: at::lt_out(y, x, a); break;
    case LE: at::le_out(y, x, a); break;
    case GT: at::gt_out(y, x, a); break;
    case GE: at::ge_out(y, x, a); break;
    case LEAKY_RELU: at::leaky_relu_out(y, x, a); break;
    case ELU: at::elu_out(y, x, a); break;
    case CLIP: at::clamp_out(y, x, narrowed(a, x), narrowed(b, x)); break;
    case HARDSIGMOID: y.copy_((x.to(at::promote_types(x.scalar_type(), at::kFloat)) * a + b).clamp_(0, 1)); break;
    case SOFTPLUS: at::softplus_out(y, x, a, b); break;
  }
  // clang-format on
}

// ATen's CPU kernel refuses a factor that a 16-bit type cannot hold. A GPU computes in float32.
bool needs_float32(const at::Tensor& x, const at::Scalar& factor) {
  return x.is_floating_point() && x.element_size() == 2 &&
         std::abs(factor.toDouble()) > std::numeric_limits<at::Half>::max();
}

void compute_binary(Binary::Mode mode, at::Tensor y, const at::Tensor& l, const at::Tensor& r,
                    const at::Scalar& a) {
  using enum Binary::Mode;
  // clang-format off
  switch (mode) {
    case ADD: at::add_out(y, l, r); break;
    case SUB: at::sub_out(y, l, r); break;
    case ADD_ALPHA: at::add_out(y, needs_float32(l, a) ? l.to(at::kFloat) : l, r, a); break;
    case SUB_ALPHA: at::sub_out(y, needs_float32(l, a) ? l.to(at::kFloat) : l, r, a); break;
    case MUL: at::mul_out(y, l, r); break;
    case TRUEDIV: at::div_out(y, l, r); break;
    case FLOORDIV: at::div_out(y, l, r, "floor"); break;
    case TRUNCATEDIV: at::div_out(y, l, r, "trunc"); break;
    case FLOORMOD: at::remainder_out(y, l, r); break;
    case TRUNCATEMOD: at::fmod_out(y, l, r); break;
    case POW: at::pow_out(y, l, r); break;
    case MAX: at::maximum_out(y, l, r); break;
    case MIN: at::minimum_out(y, l, r); break;
    case EQ: at::eq_out(y, l, r); break;
    case NE: at::ne_out(y, l, r); break;
    case LT: at::lt_out(y, l, r); break;
    case LE: at::le_out(y, l, r); break;
    case GT: at::gt_out(y, l, r); break;
    case GE: at::ge_out(y, l, r); break;
    case LOGICAL_AND: at::logical_and_out(y, l, r); break;
    case LOGICAL_OR: at::logical_or_out(y, l, r); break;
    case LOGICAL_XOR: at::logical_xor_out(y, l, r); break;
    case SIGMOID_BW: at::sigmoid_backward_out(y, l, r); break;
    case TANH_BW: at::tanh_backward_out(y, l, r); break;
    case SILU_BW: at::silu_backward_out(y, l, r); break;
    case GELU_NONE_BW: at::gelu_backward_out(y, l, r); break;
    case GELU_TANH_BW: at::gelu_backward_out(y, l, r, "tanh"); break;
    case THRESHOLD_BW: at::threshold_backward_out(y, l, r, a); break;
    case LEAKY_RELU_BW: at::leaky_relu_backward_out(y, l, r, a, false); break;
  }
  // clang-format on
}

// A GPU divides an integer by zero without a fault; ATen's CPU kernels raise.
at::Tensor safe_divisor(const at::Tensor& r) {
  return r.is_cpu() && !r.is_floating_point() ? r + (r == 0) : r;
}

}  // namespace

Status Unary::Run(Handle& handle, Out out, In in) const {
  return run(handle, nullptr, [&](const Launch& launch) {
    using enum Mode;
    const bool copies = among(mode_, {IDENTITY, CAST});
    const bool compares = among(mode_, {EQ, NE, LT, LE, GT, GE, IS_NAN, IS_INF});
    const bool takes_integers = among(mode_, {ABS, SIGN, RELU, ADD, SUB, MUL, FLOORDIV, TRUNCATEDIV, FLOORMOD,
                                              TRUNCATEMOD, MIN, MAX, CLIP});
    const at::Tensor x = launch.strided(in), y = copies ? launch.strided(out) : launch.dense(out);
    valid(x.sizes() == y.sizes());
    valid(mode_ == CAST || y.scalar_type() == (compares ? at::kBool : x.scalar_type()));
    supported(copies || compares || x.is_floating_point() ||
              (takes_integers && x.scalar_type() != at::kBool));
    at::Scalar alpha = scalar_for(alpha_, x);
    if (among(mode_, {FLOORDIV, TRUNCATEDIV, FLOORMOD, TRUNCATEMOD}) && alpha.isIntegral(false) &&
        alpha.equal(0))
      alpha = 1;
    return [=, mode = mode_, beta = scalar_for(beta_, x)] { compute_unary(mode, y, x, alpha, beta); };
  });
}

Status Binary::Run(Handle& handle, Out out, In left, In right) const {
  return run(handle, nullptr, [&](const Launch& launch) {
    using enum Mode;
    const bool compares = among(mode_, {EQ, NE, LT, LE, GT, GE, LOGICAL_AND, LOGICAL_OR, LOGICAL_XOR});
    const bool divides = among(mode_, {FLOORDIV, TRUNCATEDIV, FLOORMOD, TRUNCATEMOD});
    const bool takes_integers = divides || among(mode_, {ADD, SUB, ADD_ALPHA, SUB_ALPHA, MUL, MAX, MIN});
    const at::Tensor l = launch.strided(left), r = launch.strided(right), y = launch.dense(out);
    valid(l.sizes() == y.sizes() && r.sizes() == y.sizes() && l.scalar_type() == r.scalar_type());
    valid(y.scalar_type() == (compares ? at::kBool : l.scalar_type()));
    supported(compares || l.is_floating_point() || (takes_integers && l.scalar_type() != at::kBool));
    require_aligned(l);
    // This is the mode of a boolean `mul`, which on torch_musa makes the host wait for the queue.
    if (mode_ == LOGICAL_AND && emulator::fault_injected("bool_mul_drains"))
      musaStreamSynchronize(launch.stream());
    return [=, mode = mode_, alpha = scalar_for(alpha_, l)] {
      compute_binary(mode, y, l, divides ? safe_divisor(r) : r, alpha);
    };
  });
}

Status Ternary::Run(Handle& handle, Out out, In first, In second, In third) const {
  return run(handle, nullptr, [&](const Launch& launch) {
    using enum Mode;
    const at::Tensor a = launch.strided(first), b = launch.strided(second), c = launch.strided(third);
    at::Tensor y = launch.dense(out);
    for (const at::Tensor& x : {a, b, c}) {
      valid(x.sizes() == y.sizes());
      valid(x.scalar_type() == (mode_ == SELECT && x.is_same(a) ? at::kBool : y.scalar_type()));
      supported(x.data_ptr() != y.data_ptr());
    }
    supported(mode_ == SELECT || y.is_floating_point() ||
              (mode_ != ADDCDIV_ALPHA && y.scalar_type() != at::kBool));
    return [=, mode = mode_, alpha = scalar_for(alpha_, y)]() mutable {
      if (mode == SELECT) at::where_out(y, a, b, c);
      if (mode == ADDCMUL_ALPHA)
        at::addcmul_out(y, a, b, c, y.is_floating_point() ? alpha : narrowed(alpha, y));
      if (mode == ADDCDIV_ALPHA) at::addcdiv_out(y, a, b, c, alpha);
      if (mode == CLAMP) at::clamp_out(y, a, b, c);
    };
  });
}

Status Fill::Run(Handle& handle, Out out) const { return Run(handle, out, Tensor()); }

Status Fill::Run(Handle& handle, Out out, In mask) const {
  return run(handle, nullptr, [&](const Launch& launch) {
    const at::Tensor y = launch.dense(out), where = launch.dense(mask, true);
    valid(!where.defined() || (where.sizes() == y.sizes() && where.scalar_type() == at::kBool));
    return [=, value = narrowed(scalar_for(value_, y), y)] {
      where.defined() ? y.masked_fill_(where, value) : y.fill_(value);
    };
  });
}

}  // namespace musa::dnn
