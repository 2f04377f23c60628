// Unary, Binary, Ternary and Fill.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ScalarOps.h>
#include <ATen/native/TypeProperties.h>

#include <ATen/ops/_local_scalar_dense_native.h>

#include <numeric>

#include "mudnn.h"

namespace musabridge {
namespace {

using UnaryMode = dnn::Unary::Mode;
using BinaryMode = dnn::Binary::Mode;

// The operands of one element-wise launch, the output first, in as few dimensions as will describe them.
class Loop {
 public:
  explicit Loop(at::TensorList tensors) : tensors_(tensors), strides_(tensors.size()) {
    const Tensor& out = tensors[0];
    at::DimVector order(out.dim());
    std::iota(order.begin(), order.end(), 0);
    // In the output's order, so that any dense output is contiguous.
    std::sort(order.begin(), order.end(),
              [&](int64_t a, int64_t b) { return out.stride(a) > out.stride(b); });
    for (int64_t dim : order) {
      if (out.size(dim) != 1 && out.stride(dim) != 0) add(out.size(dim), out.dim() - dim);
    }
  }

  void launch(const Submission& run, size_t first_dim = 0, at::DimVector offsets = {}) const {
    offsets.resize(tensors_.size());
    if (std::ssize(sizes_) - static_cast<int64_t>(first_dim) > kMaxRank && guarded(Guard::merge_dims)) {
      for (int64_t step = 0; step < sizes_[first_dim]; ++step) {
        launch(run, first_dim + 1, offsets);
        for (size_t i = 0; i < tensors_.size(); ++i) offsets[i] += strides_[i][first_dim];
      }
      return;
    }
    std::array<Operand, 4> operands;
    c10::SmallVector<const Operand*, 4> used;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      operands[i] = {tensors_[i], offsets[i], IntArrayRef(sizes_).slice(first_dim),
                     IntArrayRef(strides_[i]).slice(first_dim)};
      used.push_back(&operands[i]);
    }
    submit_all(used, run);
  }

 private:
  void add(int64_t size, int64_t from_end) {
    const auto stride_of = [&](const Tensor& x) {
      return x.dim() < from_end || x.size(-from_end) == 1 ? 0 : x.stride(-from_end);
    };
    bool merges = !sizes_.empty();
    for (size_t i = 0; merges && i < tensors_.size(); ++i)
      merges = strides_[i].back() == stride_of(tensors_[i]) * size;
    if (merges) size *= sizes_.pop_back_val();
    sizes_.push_back(size);
    for (size_t i = 0; i < tensors_.size(); ++i) {
      if (merges) strides_[i].pop_back();
      strides_[i].push_back(stride_of(tensors_[i]));
    }
  }

  at::TensorList tensors_;
  at::DimVector sizes_;
  c10::SmallVector<at::DimVector, 4> strides_;
};

void launch_elementwise(const Tensor& out, ScalarType result_type, at::TensorList inputs,
                        const Submission& run, bool may_alias = true) {
  if (nothing_to_do(out)) return;
  bool direct = out.scalar_type() == result_type &&
                (out.is_non_overlapping_and_dense() || !guarded(Guard::dense_output));
  for (const Tensor& input : inputs) direct &= may_alias || !input.is_alias_of(out);
  c10::SmallVector<Tensor, 4> tensors = {direct ? out : at::empty_like(out, result_type)};
  tensors.append(inputs.begin(), inputs.end());
  Loop(tensors).launch(run);
  if (!direct) copy_values(out, tensors[0], true);
}

Scalar number_in(const Tensor& host) {
  return host.is_neg() || host.is_conj() ? host.item() : at::native::_local_scalar_dense_cpu(host);
}

// Whether the type holds the value as it is. This spares the common cases a trip through the dispatcher.
bool plainly_fits(const Scalar& value, ScalarType type) {
  if (type == at::kLong) return value.type() == at::kLong;
  return kMudnnTypes.has(type) && !value.isFloatingPoint() && (value.equal(0) || value.equal(1)) &&
         !value.isComplex();
}

// Converts as an assignment does, with the same error for a value that does not fit.
Scalar assigned(const Scalar& value, ScalarType type) {
  // These overflow to infinity, which torch 2.7's `fill_` refuses.
  if (type == at::kHalf) return at::Half(static_cast<float>(value.toDouble()));
  if (type == at::kBFloat16) return at::BFloat16(static_cast<float>(value.toDouble()));
  return plainly_fits(value, type) ? value : number_in(at::empty({}, at::dtype(type)).fill_(value));
}

Tensor on_device(const Tensor& x, ScalarType type) {
  if (x.scalar_type() == type && !x.is_cpu()) return x;
  Tensor converted;
  uncounted([&] { converted = x.to(type); });
  if (!x.is_cpu() || !guarded(Guard::upload_host_scalar)) return converted;
  // A fill, since a copy would make the host wait.
  const Tensor uploaded = at::empty({}, at::device(kMusa).dtype(type));
  uncounted([&] { fill_with(uploaded, number_in(converted)); });
  return uploaded;
}

bool compares(UnaryMode mode) {
  for (UnaryMode each : {UnaryMode::EQ, UnaryMode::NE, UnaryMode::LT, UnaryMode::LE, UnaryMode::GT,
                         UnaryMode::GE, UnaryMode::IS_NAN, UnaryMode::IS_INF}) {
    if (mode == each) return true;
  }
  return false;
}

// The Unary mode that computes `x op number`.
std::optional<UnaryMode> with_number(BinaryMode mode) {
  // clang-format off
  switch (mode) {
#define SAME(name) case BinaryMode::name: return UnaryMode::name;
    SAME(MUL) SAME(TRUEDIV) SAME(FLOORDIV) SAME(TRUNCATEDIV) SAME(FLOORMOD) SAME(TRUNCATEMOD)
    SAME(EQ) SAME(NE) SAME(LT) SAME(LE) SAME(GT) SAME(GE)
#undef SAME
    case BinaryMode::ADD_ALPHA: return UnaryMode::ADD;
    case BinaryMode::SUB_ALPHA: return UnaryMode::SUB;
    default: return std::nullopt;
  }
  // clang-format on
}

Scalar times(const Scalar& a, const Scalar& b, ScalarType type) {
  if (c10::isFloatingType(type)) return a.toDouble() * b.toDouble();
  return static_cast<int64_t>(static_cast<uint64_t>(a.toLong()) * static_cast<uint64_t>(b.toLong()));
}

void run_fill(const Tensor& out, const Tensor& mask, const Scalar& value) {
  submit(
      [value, type = out.scalar_type(), is_masked = mask.defined()](auto& y, auto& where) {
        dnn::Fill op;
        MUDNN(set_scalar(value, type, [&](auto number) { return op.SetValue(number); }));
        MUDNN(is_masked ? op.Run(handle(), y, where) : op.Run(handle(), y));
      },
      Operand(out, {out.numel()}), Operand(mask, {out.numel()}));
}

template <class Op>
void configure(Op& op, typename Op::Mode mode, ScalarType type, const std::optional<Scalar>& alpha) {
  MUDNN(op.SetMode(mode));
  if (alpha) MUDNN(set_scalar(*alpha, type, [&](auto number) { return op.SetAlpha(number); }));
}

}  // namespace

void unary(const Tensor& out, ScalarType type, UnaryMode mode, const Tensor& x,
           const std::optional<Scalar>& alpha, const std::optional<Scalar>& beta) {
  const auto run = [=](dnn::Tensor* operands) {
    dnn::Unary op;
    configure(op, mode, type, alpha);
    if (beta) MUDNN(set_scalar(*beta, type, [&](auto number) { return op.SetBeta(number); }));
    MUDNN(op.Run(handle(), operands[0], operands[1]));
  };
  if (mode == UnaryMode::IDENTITY || mode == UnaryMode::CAST) return Loop({out, x}).launch(run);
  launch_elementwise(out, compares(mode) ? at::kBool : type, {on_device(x, type)}, run);
}

void binary(const Tensor& out, ScalarType type, BinaryMode mode, const Tensor& left, const Tensor& right,
            const std::optional<Scalar>& alpha) {
  const std::optional<UnaryMode> scalar_mode = with_number(mode);
  const bool comparison = scalar_mode && compares(*scalar_mode);
  if (scalar_mode && right.is_cpu()) {
    // torch rounds the number to a 16-bit type to compare or take a remainder, and for nothing else.
    const bool exact = c10::isFloatingType(type) && !comparison && mode != BinaryMode::FLOORMOD &&
                       mode != BinaryMode::TRUNCATEMOD;
    const Scalar number = number_in(exact || right.scalar_type() == type ? right : right.to(type));
    return unary(out, type, *scalar_mode, left, alpha ? times(number, *alpha, type) : number);
  }
  if (left.is_cpu() && mode == BinaryMode::MUL) return binary(out, type, mode, right, left);
  if (left.is_cpu() && scalar_mode && !comparison && c10::isReducedFloatingType(type)) type = at::kFloat;

  const bool logical =
      mode == BinaryMode::LOGICAL_AND || mode == BinaryMode::LOGICAL_OR || mode == BinaryMode::LOGICAL_XOR;
  if (logical) type = at::kBool;
  const auto run = [=](dnn::Tensor* operands) {
    dnn::Binary op;
    configure(op, mode, type, alpha);
    MUDNN(op.Run(handle(), operands[0], operands[1], operands[2]));
  };
  launch_elementwise(out, comparison ? at::kBool : type, {on_device(left, type), on_device(right, type)},
                     run);
}

void ternary(const Tensor& out, ScalarType type, dnn::Ternary::Mode mode, const Tensor& a, const Tensor& b,
             const Tensor& c, const std::optional<Scalar>& alpha) {
  const auto run = [=](dnn::Tensor* operands) {
    dnn::Ternary op;
    configure(op, mode, type, alpha);
    MUDNN(op.Run(handle(), operands[0], operands[1], operands[2], operands[3]));
  };
  launch_elementwise(out, type,
                     {on_device(a, mode == dnn::Ternary::Mode::SELECT ? at::kBool : type), on_device(b, type),
                      on_device(c, type)},
                     run, !guarded(Guard::ternary_temporary));
}

// CLIP takes an unset bound as 0, so both are always set.
void clip(const Tensor& out, ScalarType type, const Tensor& x, const std::optional<Scalar>& low,
          const std::optional<Scalar>& high) {
  Scalar lowest = -INFINITY, highest = INFINITY;
  if (!c10::isFloatingType(type)) {
    const int64_t largest = INT64_MAX >> (64 - 8 * c10::elementSize(type) - (type == at::kByte));
    lowest = type == at::kByte ? 0 : ~largest;
    highest = largest;
  }
  const auto bound = [&](const std::optional<Scalar>& given, const Scalar& open) {
    return given ? assigned(*given, type) : open;
  };
  const Scalar from = bound(low, lowest), to = bound(high, highest);
  if (std::isnan(from.toDouble()) || std::isnan(to.toDouble())) return fill_with(out, NAN);
  // Crossed bounds give the upper one in torch, and nothing records what they give in muDNN.
  unary(out, type, UnaryMode::CLIP, x, from.toDouble() > to.toDouble() ? to : from, to);
}

// From the nearer end, so that weights 0 and 1 are exact.
void interpolate(const Tensor& out, const Tensor& start, const Tensor& end, double weight) {
  const ScalarType type = at::promote_types(start.scalar_type(), at::kFloat);
  const Tensor step = at::empty_like(out, type);
  uncounted([&] { binary(step, type, BinaryMode::SUB_ALPHA, end, start, 1); });
  const bool near_start = std::abs(weight) < 0.5;
  binary(out, type, BinaryMode::ADD_ALPHA, near_start ? start : end, step, near_start ? weight : weight - 1);
}

void where(Call& call, const Tensor& condition, const Tensor& if_true, const Tensor& if_false) {
  const ScalarType type = at::native::result_type({if_true, if_false});
  require(condition.scalar_type() == at::kBool &&
          (!call.result().defined() || call.result().scalar_type() == type));
  const Tensor a = on_device(condition, at::kBool), b = on_device(if_true, type),
               c = on_device(if_false, type);
  at::TensorIteratorConfig config;
  config.check_all_same_dtype(false).declare_static_dtype(type).add_output(call.result());
  const at::TensorIterator shapes = config.add_const_input(a).add_const_input(b).add_const_input(c).build();
  ternary(shapes.output(), type, dnn::Ternary::Mode::SELECT, a, b, c);
  call.adopt(shapes.output());
}

Tensor predicate_result(const Tensor& out, const Tensor& x) {
  at::TensorIteratorConfig config;
  config.check_all_same_dtype(false);
  if (!out.defined()) config.declare_static_dtype(at::kBool);
  return config.add_output(out).add_const_input(x).build().output();
}

void fill_with(const Tensor& out, const Scalar& value) {
  if (nothing_to_do(out)) return;
  const bool is_direct = out.is_non_overlapping_and_dense() && !out.is_neg();
  if (is_direct && plainly_fits(value, out.scalar_type())) return run_fill(out, {}, value);
  const Tensor number = at::empty({}, at::dtype(out.scalar_type())).fill_(value);
  if (!kMudnnTypes.has(out.scalar_type())) {
    copy_values(out, number.to(out.device(), true), true);
  } else if (is_direct) {
    run_fill(out, {}, number_in(number));
  } else {
    copy_values(out, on_device(number, out.scalar_type()), true);
  }
}

void masked_fill(const Tensor& out, const Tensor& mask, const Scalar& value) {
  require(mask.scalar_type() == at::kBool && at::is_expandable_to(mask.sizes(), out.sizes()));
  if (nothing_to_do(out)) return;
  if (const Tensor part = distinct(out); part.numel() < out.numel()) {
    // An element is filled if the mask picks any of its repeats.
    return musabridge::masked_fill(part, mask.expand_as(out).sum_to_size(part.sizes()).ne(0), value);
  }
  const Scalar number = assigned(value, out.scalar_type());
  const Tensor target = out.contiguous();
  run_fill(target, dense(*at::expand_size(mask, out.sizes()), at::kBool), number);
  copy_values(out, target, true);
}

Tensor as_tensor(const Scalar& number) { return c10::scalar_to_tensor(number); }

}  // namespace musabridge
