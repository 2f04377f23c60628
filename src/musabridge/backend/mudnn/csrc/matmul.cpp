// MatMul and BatchMatMul.
#include <ATen/ExpandUtils.h>

#include "mudnn.h"

// Older releases lack this class. The name is then found here, and has no members.
namespace musa::dnn {
namespace absent {
struct MatMulLtParam {};
}  // namespace absent
using namespace absent;
}  // namespace musa::dnn

namespace musabridge {
namespace {

// A transposed operand is described as it is stored, which spares a copy.
struct Matrix {
  explicit Matrix(const Tensor& x)
      : transposed(!x.is_contiguous() && x.mT().is_contiguous()),
        stored(transposed                       ? x.mT()
               : guarded(Guard::dense_matrices) ? x.contiguous()
                                                : x) {}
  bool transposed;
  Operand stored;
};

struct Product {
  Product(const Matrix& a, const Matrix& b, double alpha, double beta)
      : type(a.stored.layout().type), transposed{a.transposed, b.transposed}, alpha(alpha), beta(beta) {}

  template <class MatMul>
  void set_operands(MatMul& op) const {
    MUDNN(op.SetComputeMode(compute_mode(type)));
    MUDNN(op.SetTranspose(transposed[0], transposed[1]));
  }

  template <class MatMul>
  void configure(MatMul& op) const {
    set_operands(op);
    MUDNN(op.SetAlpha(alpha));
    MUDNN(op.SetBeta(beta));
  }

  ScalarType type;
  bool transposed[2];
  double alpha, beta;
};

template <class MatMul>
void run_product(const Tensor& out, Matrix a, Matrix b, double alpha, double beta) {
  submit(
      [product = Product(a, b, alpha, beta)](auto&... operands) {
        MatMul op;
        product.configure(op);
        MUDNN(op.Run(handle(), operands..., scratch()));
      },
      Operand(out), a.stored, b.stored);
}

// muDNN's beta scales the output's old contents, so torch's beta goes into gamma.
void run_with_bias(const Tensor& out, Matrix a, Matrix b, double alpha, const Tensor& bias, double gamma) {
  submit(
      [product = Product(a, b, alpha, 0), gamma](auto& y, auto& left, auto& right, auto& addend) {
        dnn::MatMul op;
        product.configure(op);
        MUDNN(op.SetGamma(gamma));
        MUDNN(op.RunWithBiasAdd(handle(), y, left, right, y, addend, scratch()));
      },
      Operand(out), a.stored, b.stored, Operand(dense(bias, bias.scalar_type())));
}

template <class Parameters, class MatMul = dnn::BatchMatMul, class Type = dnn::Tensor::Type>
void run_scaled(const Tensor& out, const Tensor& left, const Tensor& right, const Scaling& scaling) {
  if constexpr (requires { &Parameters::SetAmaxD, Type::FP8_E4M3; }) {
    const Matrix a(left), b(right);
    submit(
        [product = Product(a, b, 1, 0)](auto& y, auto& first, auto& second, auto& bias, auto& scale_a,
                                        auto& scale_b, auto& none, auto& no_amax) {
          MatMul op;
          product.set_operands(op);
          Parameters parameters;
          MUDNN(parameters.SetScale(scale_a, scale_b, none, none));
          MUDNN(parameters.SetAmaxD(no_amax));
          MUDNN(op.RunLt(handle(), y, first, second, y, bias, parameters, scratch()));
        },
        Operand(out), a.stored, b.stored, Operand(dense(scaling.bias, out.scalar_type())),
        Operand(scaling.a.contiguous()), Operand(scaling.b.contiguous()), Operand(),
        Operand(at::empty({0}, scaling.a.options())));
  } else {
    require(false);
  }
}

bool is_scale(const Tensor& scale, IntArrayRef sizes) {
  return scale.is_privateuseone() && scale.scalar_type() == at::kFloat &&
         (scale.sizes() == sizes || (scale.numel() == 1 && scale.dim() <= 2));
}

}  // namespace

void multiply_scaled(Call& call, const Tensor& a, const Tensor& b, const Scaling& scaling, ScalarType type) {
  const musaDeviceProp& card = device_properties();
  require(card.major * 10 + card.minor >= 31 && Dtypes{at::kHalf, at::kBFloat16, at::kFloat}.has(type));
  for (const Tensor& x : {a, b}) require(kFloat8Types.has(x.scalar_type()) && x.dim() == 2 && x.numel() > 0);
  require(a.size(1) == b.size(0) && is_scale(scaling.a, {a.size(0), 1}) &&
          is_scale(scaling.b, {1, b.size(1)}));
  const Tensor& bias = scaling.bias;
  require(!bias.defined() || (bias.scalar_type() == type && bias.sizes() == IntArrayRef{b.size(1)}));
  call.place(0, {a.size(0), b.size(1)}, {}, a.options().dtype(type));
  run_scaled<dnn::MatMulLtParam>(call.dense_result(), a, b, scaling);
}

void multiply(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& addend, const Scalar& beta,
              const Scalar& alpha) {
  require(a.dtype() == out.dtype() && b.dtype() == out.dtype());
  require(!addend.defined() ||
          (addend.dtype() == out.dtype() && at::is_expandable_to(addend.sizes(), out.sizes())));
  if (nothing_to_do(out)) return;
  const double scale = addend.defined() ? beta.toDouble() : 0;
  if (a.size(-1) == 0)
    return scale == 0 ? fill_with(out, 0)
                      : unary(out, out.scalar_type(), dnn::Unary::Mode::MUL, addend, scale);
  if (scale != 0 && out.dim() == 2 && addend.dim() == 1 && addend.size(0) == out.size(1)) {
    return run_with_bias(out, Matrix(a), Matrix(b), alpha.toDouble(), addend, scale);
  }
  if (scale != 0) copy_values(out, addend, true);
  const auto run = out.dim() == 2 ? run_product<dnn::MatMul> : run_product<dnn::BatchMatMul>;
  run(out, Matrix(a), Matrix(b), alpha.toDouble(), scale);
}

}  // namespace musabridge
