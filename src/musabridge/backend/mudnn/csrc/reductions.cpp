// The classes that work along dimensions: Reduce, Softmax, Cum, Sort and TopK.
#include <ATen/WrapDimUtilsMulti.h>

#include <numeric>

#include "mudnn.h"

namespace musabridge {
namespace {

using ReduceMode = dnn::Reduce::Mode;
// `around` puts the dimension of interest here.
constexpr int kMiddle = 1;

std::bitset<at::dim_bitset_size> reduced_dims(const Tensor& x, at::OptionalIntArrayRef dims) {
  return dims && !dims->empty() ? at::dim_list_to_bitset(dims, x.dim()) : ~std::bitset<at::dim_bitset_size>();
}

Scalar result_of_nothing(ReduceMode mode) {
  if (mode == ReduceMode::PROD || mode == ReduceMode::AND) return 1;
  return mode == ReduceMode::ADD || mode == ReduceMode::OR || mode == ReduceMode::NORM ? 0 : NAN;
}

// Neighbouring dimensions that are both reduced or both kept become one.
Tensor merged(const Tensor& x, std::bitset<at::dim_bitset_size> is_reduced, std::vector<int>& axes) {
  at::DimVector sizes;
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    if (dim > 0 && is_reduced[dim] == is_reduced[dim - 1] && x.is_contiguous()) {
      sizes.back() *= x.size(dim);
      continue;
    }
    if (is_reduced[dim]) axes.push_back(static_cast<int>(sizes.size()));
    sizes.push_back(x.size(dim));
  }
  if (axes.empty()) {
    axes.push_back(static_cast<int>(sizes.size()));
    sizes.push_back(1);
  }
  if (std::ssize(sizes) <= kMaxRank) return x.view(sizes);
  const std::vector<int64_t> reduced(axes.begin(), axes.end());
  std::vector<int64_t> last(reduced.size());
  std::iota(last.begin(), last.end(), std::ssize(sizes) - std::ssize(reduced));
  axes = {kMiddle};
  return x.view(sizes).movedim(reduced, last).flatten(last[0]).flatten(0, -2).contiguous();
}

template <class Softmax>
dnn::Status run_backward(Softmax& op, dnn::Tensor& dx, dnn::Tensor& y, dnn::Tensor& dy) {
  if constexpr (requires { op.RunBwd(handle(), dx, y, dy, scratch()); }) {
    return op.RunBwd(handle(), dx, y, dy, scratch());
  } else {
    return op.RunBwd(handle(), dx, y, dy);
  }
}

void configure(dnn::Softmax& op, dnn::Softmax::Mode mode) {
  MUDNN(op.SetMode(mode));
  MUDNN(op.SetAlgorithm(dnn::Softmax::Algorithm::ACCURATE));
  MUDNN(op.SetDim(kMiddle));
}

}  // namespace

void reduce_over(const Tensor& out, const Tensor& x, at::OptionalIntArrayRef dims, Reduction reduction) {
  const auto is_reduced = reduced_dims(x, dims);
  if (nothing_to_do(out)) return;
  if (x.numel() == 0) return fill_with(out, result_of_nothing(reduction.mode));
  const bool logical = reduction.mode == ReduceMode::AND || reduction.mode == ReduceMode::OR;
  const ScalarType type = logical ? at::kBool : out.scalar_type();
  std::vector<int> axes;
  const Tensor input =
      merged(guarded(Guard::dense_reduce_input) ? dense(x, type) : x.to(type), is_reduced, axes);

  const auto run = [reduction, axes](auto&... operands) {
    dnn::Reduce op;
    std::vector<int> dims = axes;  // The setter may want a pointer that it can write through.
    MUDNN(op.SetMode(reduction.mode));
    MUDNN(op.SetDim(static_cast<int>(dims.size()), dims.data()));
    if (reduction.mode == ReduceMode::NORM) MUDNN(op.SetNormOrd(static_cast<float>(reduction.order)));
#if MUSABRIDGE_MUDNN_VERSION >= 3100
    if (reduction.mode == ReduceMode::VARIANCE || reduction.mode == ReduceMode::STD)
      MUDNN(op.SetCorrection(reduction.correction));
#endif
    MUDNN(op.Run(handle(), operands..., scratch()));
  };
  at::DimVector sizes(input.sizes());
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (guarded(Guard::squeezed_reduce_output)) {
      sizes.erase(sizes.begin() + *axis);
    } else {
      sizes[*axis] = 1;
    }
  }
  write_as(out, type, [&](const Tensor& y) { submit(run, Operand(y, sizes), Operand(input)); });
}

void place_reduced(Call& call, const Tensor& x, at::OptionalIntArrayRef dims, bool keepdim) {
  const auto is_reduced = reduced_dims(x, dims);
  at::DimVector sizes;
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    if (!is_reduced[dim] || keepdim) sizes.push_back(is_reduced[dim] ? 1 : x.size(dim));
  }
  require(!call.result().defined() || call.result().scalar_type() == x.scalar_type());
  call.place(0, sizes, {}, x.options());
}

int64_t reduced_count(const Tensor& x, at::OptionalIntArrayRef dims) {
  const auto is_reduced = reduced_dims(x, dims);
  int64_t count = 1;
  for (int64_t dim = 0; dim < x.dim(); ++dim) count *= is_reduced[dim] ? x.size(dim) : 1;
  return count;
}

void select_extreme(const Tensor& values, const Tensor& indices, ReduceMode mode, const Tensor& x,
                    std::optional<int64_t> dim) {
  if (nothing_to_do(indices)) return;
  const Tensor input = x.contiguous().view(dim ? around(x, *dim) : at::DimVector{1, x.numel()});
  at::DimVector sizes(input.sizes());
  sizes.erase(sizes.begin() + kMiddle);
  submit(
      [mode, has_values = values.defined()](auto& best, auto& where, auto& in) {
        int axis = kMiddle;
        dnn::Reduce op;
        MUDNN(op.SetMode(mode));
        MUDNN(op.SetDim(1, &axis));
        MUDNN(has_values ? op.RunWithIndices(handle(), best, where, in, scratch())
                         : op.RunIndices(handle(), where, in, scratch()));
      },
      Operand(values, sizes), Operand(indices, sizes), Operand(input));
}

// muDNN does not convert, so `half_to_float` widens the input first.
void softmax(const Tensor& out, dnn::Softmax::Mode mode, const Tensor& x, int64_t dim) {
  if (nothing_to_do(out)) return;
  const at::DimVector sizes = around(x, dim);
  submit(
      [=](auto&... operands) {
        dnn::Softmax op;
        configure(op, mode);
        MUDNN(op.Run(handle(), operands...));
      },
      Operand(out, sizes), Operand(dense(x, out.scalar_type()), sizes));
}

// Computed in the wider of the operands' types, and only then narrowed to `input_dtype`.
void softmax_backward(const Tensor& out, dnn::Softmax::Mode mode, const Tensor& gradient, const Tensor& y,
                      int64_t dim) {
  require(gradient.sizes() == y.sizes());
  if (nothing_to_do(out)) return;
  const at::DimVector sizes = around(y, dim);
  const ScalarType type = at::promote_types(gradient.scalar_type(), y.scalar_type());
  const auto run = [=](auto&... operands) {
    dnn::Softmax op;
    configure(op, mode);
    MUDNN(run_backward(op, operands...));
  };
  write_as(out, type, [&](const Tensor& dx) {
    submit(run, Operand(dx, sizes), Operand(dense(y, type), sizes), Operand(dense(gradient, type), sizes));
  });
}

void cumulate(const Tensor& out, dnn::Cum::Mode mode, const Tensor& x, int64_t dim) {
  if (nothing_to_do(out)) return;
  const at::DimVector sizes = around(x, dim);
  const ScalarType type =
      out.is_floating_point() || !guarded(Guard::wide_cum) ? out.scalar_type() : at::kLong;
  const Tensor input = dense(x.is_alias_of(out) ? x.clone() : x.to(out.scalar_type()), type);
  const auto run = [=](auto&... operands) {
    dnn::Cum op;
    MUDNN(op.SetMode(mode));
    MUDNN(op.SetDim(kMiddle));
    MUDNN(op.Run(handle(), operands..., scratch()));
  };
  write_as(out, type, [&](const Tensor& y) { submit(run, Operand(y, sizes), Operand(input, sizes)); });
}

void count_up(Call& call, const Scalar& start, const Scalar& end, const Scalar& step) {
  // Within these bounds no sum overflows.
  for (const Scalar& each : {start, end, step})
    require(each.type() == at::kLong && std::abs(each.toDouble()) < 0x1p60);
  const int64_t first = start.toLong(), span = end.toLong() - first, by = step.toLong();
  require(call.result().scalar_type() == at::kLong && by != 0 && span != 0 && (span < 0) == (by < 0));
  const int64_t count = (span - (by < 0 ? -1 : 1)) / by + 1;
  require(call.result().numel() == 0);
  call.place(0, {count}, {}, call.result().options());
  const Tensor& out = call.dense_result();
  if (count == 1) return fill_with(out, start);
  const Tensor steps = at::empty_like(out);
  fill_with(steps, step);
  cumulate(out, dnn::Cum::Mode::ADD, steps, 0);
  if (first != by) unary(out, at::kLong, dnn::Unary::Mode::ADD, out, first - by);
}

void sort_along(const Tensor& values, const Tensor& indices, const Tensor& x, int64_t dim, bool descending) {
  if (nothing_to_do(values)) return;
  const at::DimVector sizes = around(x, dim);
  submit(
      [=](auto&... operands) {
        dnn::Sort op;
        MUDNN(op.SetDim(kMiddle));
        MUDNN(op.SetDescending(descending));
        MUDNN(op.SetStable(guarded(Guard::stable_sort)));
        MUDNN(op.Run(handle(), operands..., scratch()));
      },
      Operand(values, sizes), Operand(indices, sizes), Operand(x.contiguous(), sizes));
}

void top_k(const Tensor& values, const Tensor& indices, const Tensor& x, int64_t k, int64_t dim,
           bool largest) {
  if (nothing_to_do(values)) return;
  const at::DimVector sizes = around(values, dim);
  submit(
      [largest, count = static_cast<int>(x.dim() ? k : 1)](auto&... operands) {
        dnn::TopK op;
        MUDNN(op.SetK(count));
        MUDNN(op.SetDim(kMiddle));
        MUDNN(op.SetLargest(largest));
        MUDNN(op.SetSorted(true));
        MUDNN(op.Run(handle(), operands..., scratch()));
      },
      Operand(values, sizes), Operand(indices, sizes), Operand(x.contiguous(), around(x, dim)));
}

}  // namespace musabridge
