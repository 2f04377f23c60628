// Concat, GatherX and Scatter.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <ATen/ops/as_strided_native.h>

#include "csrc/runtime/checks.h"
#include "mudnn.h"

namespace musabridge {
namespace {

// The part of `x` that an index of these sizes can reach.
Tensor reachable(const Tensor& x, IntArrayRef sizes, int64_t whole_dim = -1) {
  Tensor part = at::atleast_1d(x);
  for (int64_t dim = 0; dim < part.dim(); ++dim)
    part = dim == whole_dim ? part : part.narrow(dim, 0, sizes[dim]);
  return part;
}

void run_gather(dnn::GatherX::Mode mode, const Tensor& out, const Tensor& x, int64_t dim,
                const Tensor& index) {
  const Tensor safe = dense(checked_index(index, x.size(dim)), at::kLong);
  submit(
      [=](auto&... operands) {
        dnn::GatherX op;
        MUDNN(op.SetMode(mode));
        MUDNN(op.SetAxis(static_cast<int>(dim)));
        MUDNN(op.Run(handle(), operands...));
      },
      Operand(out), Operand(safe), Operand(x));
}

// Our kernel checks each index as it goes, where muDNN needs four more launches. The gathers inside other
// operators stay with muDNN, so that a loss does not wait for mcc at its first call.
bool gather_with_kernel(const Tensor& out, const Tensor& x, int64_t dim, const Tensor& index) {
  if (!guarded(Guard::index_range) || !CheckedOperator::is_outermost("aten::gather")) return false;
  const c10::OperatorHandle op = aten_operator("gather.out");
  torch::jit::Stack stack = {x, dim, index, false, out};
  return kernel_route().serves(op) && kernel_route().run(op, stack, out.device());
}

// Along dimension 1 of a contiguous target.
void run_scatter(dnn::Scatter::Mode mode, const Tensor& target, const Tensor& index, const Tensor& values) {
  submit(
      [=](auto&... operands) {
        dnn::Scatter op;
        MUDNN(op.SetMode(mode));
        MUDNN(op.Run(handle(), operands..., 1, scratch()));
      },
      Operand(target), Operand(dense(index, at::kLong)), Operand(dense(values, target.scalar_type())));
}

// Sorts equal indices into runs, and writes only each run's last value, or its sum.
void scatter_in_order(dnn::Scatter::Mode mode, const Tensor& target, const Tensor& index,
                      const Tensor& source) {
  const int64_t count = index.size(1), size = target.size(1);
  const Tensor keys = distinct(index);
  at::DimVector sizes(keys.sizes());
  sizes[1] = count;
  const auto [sorted, order] = keys.expand(sizes).sort(/*stable=*/true, 1, false);
  Tensor values = source.gather(1, order.expand_as(index));
  const auto equals_later = [](const Tensor& x, int64_t step) {
    return x.slice(1, 0, -step).eq(x.slice(1, step));
  };
  if (mode == dnn::Scatter::Mode::ADD) {
    values = values.to(at::promote_types(values.scalar_type(), at::kFloat));
    for (int64_t step = 1; step < count; step *= 2)
      values.slice(1, step).add_(at::where(equals_later(sorted, step), values.slice(1, 0, -step), 0));
  }
  // The rest of each run goes to a spare slice.
  sorted.slice(1, 0, -1).masked_fill_(equals_later(sorted, 1), size);
  const Tensor padded = at::cat({target, target.narrow(1, 0, 1)}, 1).contiguous();
  run_scatter(mode, padded, sorted.expand_as(index), values);
  target.copy_(padded.narrow(1, 0, size));
}

void copy_side_by_side(const Tensor& out, at::TensorList parts, int64_t dim) {
  int64_t offset = out.storage_offset();
  for (const Tensor& part : parts) {
    if (part.numel() == 0) continue;
    copy_values(at::native::as_strided_tensorimpl(out, part.sizes(), out.strides(), offset), part, true);
    offset += part.size(dim) * out.stride(dim);
  }
}

}  // namespace

Tensor checked_index(const Tensor& index, int64_t size) {
  if (!guarded(Guard::index_range)) return index;
  const Tensor given = dense(distinct(index), at::kLong), clamped = at::empty_like(given),
               bad = at::empty_like(given, at::kBool);
  clip(clamped, at::kLong, given, 0, size - 1);
  binary(bad, at::kLong, dnn::Binary::Mode::NE, clamped, given);
  fail_if_any(bad, kBadIndex, size);
  return *at::expand_size(clamped, index.sizes());
}

bool is_better_in_place(const Tensor& index, const char* overload) {
  return index.numel() >= 1 << 20 && index.dim() <= kMaxRank &&
         4 * distinct(index).numel() <= index.numel() && !at::globalContext().deterministicAlgorithms() &&
         kernel_route().serves(aten_operator(overload));
}

void concatenate(Call& call, at::TensorList parts, int64_t dim) {
  for (const Tensor& part : parts) at::assert_no_overlap(call.result(), part);
  const Tensor& out = call.dense_result();
  if (nothing_to_do(out)) return;
  // A part that Concat cannot read in place needs a copy anyway, which may as well go to the result.
  const auto is_awkward = [&](const Tensor& part) {
    return !part.is_contiguous() || part.dtype() != out.dtype();
  };
  if (guarded(Guard::dense_concat) && 2 * std::ranges::count_if(parts, is_awkward) >= std::ssize(parts))
    return copy_side_by_side(out, parts, c10::maybe_wrap_dim(dim, out.dim()));
  const int64_t rows = around(out, dim)[0];
  std::vector<Operand> operands = {Operand(out, {rows, out.numel() / rows})};
  for (const Tensor& part : parts) {
    if (part.numel() == 0) continue;
    const Tensor input = guarded(Guard::dense_concat) ? dense(part, out.scalar_type()) : part;
    operands.push_back(input.is_contiguous() ? Operand(input, {rows, input.numel() / rows})
                                             : Operand(input.view({rows, -1})));
  }
  submit_all(c10::fmap(operands, [](const Operand& each) { return &each; }),
             [count = static_cast<int>(operands.size()) - 1](dnn::Tensor* descriptors) {
               dnn::Concat op;
               MUDNN(op.SetAxis(1));
               MUDNN(op.Run(handle(), *descriptors, count, descriptors + 1));
             });
}

void gather(const Tensor& out, const Tensor& x, int64_t dim, const Tensor& index) {
  if (nothing_to_do(out)) return;
  require(x.numel() > 0 && !x.is_cpu());
  if (gather_with_kernel(out, x, dim, index)) return;
  const Tensor positions = at::atleast_1d(index);
  dim = c10::maybe_wrap_dim(dim, x.dim());
  const Tensor input = reachable(x, positions.sizes(), dim).contiguous();
  const at::DimVector sizes = around(positions, dim);
  run_gather(dnn::GatherX::Mode::GATHER_ELEMENTS, out.view(sizes), input.view(around(input, dim)), 1,
             positions.reshape(sizes));
}

void index_select(Call& call, const Tensor& x, int64_t dim, const Tensor& index) {
  dim = c10::maybe_wrap_dim(dim, x.dim());
  require(index.dim() <= 1 && (index.scalar_type() == at::kLong || index.scalar_type() == at::kInt) &&
          !x.is_cpu());
  require(x.dim() ? x.size(dim) > 0 || index.numel() == 0 : index.numel() == 1);
  require(!call.result().defined() ||
          (!call.result().is_alias_of(x) && at::has_internal_overlap(call.result()) != at::MemOverlap::Yes));
  at::DimVector sizes(x.sizes());
  if (x.dim()) sizes[dim] = index.numel();
  call.place(0, sizes, {}, x.options());
  const Tensor& out = call.dense_result();
  if (nothing_to_do(out)) return;
  run_gather(dnn::GatherX::Mode::GATHER, out.view(around(out, dim)), x.contiguous().view(around(x, dim)), 1,
             index.reshape(-1));
}

void scatter(const Tensor& out, dnn::Scatter::Mode mode, const Tensor& x, int64_t dim, const Tensor& index,
             const Tensor& source) {
  require(index.numel() == 0 || out.numel() > 0);
  copy_values(out, x, true);
  if (index.numel() == 0) return;
  const Tensor positions = at::atleast_1d(index);
  dim = c10::maybe_wrap_dim(dim, x.dim());
  const Tensor part = reachable(out, positions.sizes(), dim), target = part.contiguous();
  const Tensor values =
      source.dim() ? reachable(source, positions.sizes()) : source.expand(positions.sizes());
  const at::DimVector sizes = around(positions, dim);
  const bool order_matters =
      sizes[1] > 1 && (mode == dnn::Scatter::Mode::ADD ? out.is_floating_point() : source.dim() > 0);
  const bool in_order =
      order_matters && at::globalContext().deterministicAlgorithms() && guarded(Guard::scatter_order);
  (in_order ? scatter_in_order : run_scatter)(mode, target.view(around(target, dim)),
                                              checked_index(positions, target.size(dim)).reshape(sizes),
                                              values.reshape(sizes));
  copy_values(part, target, true);
}

}  // namespace musabridge
