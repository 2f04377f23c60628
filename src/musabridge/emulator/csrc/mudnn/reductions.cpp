// The classes that work along dimensions: Reduce, Softmax, Cum, Sort and TopK.
#include <csignal>

#include "launch.h"

namespace musa::dnn {
namespace {

at::DimVector without(at::IntArrayRef sizes, at::IntArrayRef dims) {
  at::DimVector kept;
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    if (std::find(dims.begin(), dims.end(), dim) == dims.end()) kept.push_back(sizes[dim]);
  }
  return kept;
}

bool is_one_element_broadcast(const at::Tensor& x) {
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    if (x.size(dim) > 1 && x.stride(dim) != 0) return false;
  }
  return x.numel() > 1;
}

void compute_reduction(Reduce::Mode mode, at::Tensor y, const at::Tensor& x, at::IntArrayRef dims,
                       float order, int correction) {
  using enum Reduce::Mode;
  // clang-format off
  switch (mode) {
    case ADD: at::sum_out(y, x, dims, false, y.scalar_type()); break;
    case MEAN: at::mean_out(y, x, dims); break;
    case MAX: at::amax_out(y, x, dims); break;
    case MIN: at::amin_out(y, x, dims); break;
    case AND: at::all_out(y, x, dims); break;
    case OR: at::any_out(y, x, dims); break;
    case NORM: at::linalg_vector_norm_out(y, x, order, dims); break;
    case VARIANCE: at::var_out(y, x, dims, at::Scalar(correction)); break;
    case STD: at::std_out(y, x, dims, at::Scalar(correction)); break;
    case MUL: y.zero_(); break;  // As hardware does.
    case PROD: {
      at::Tensor product = x.is_floating_point() ? x.to(at::promote_types(x.scalar_type(), at::kFloat)) : x;
      for (int64_t dim : dims) product = product.prod(dim, true);
      y.copy_(product.view(y.sizes()));
    }
  }
  // clang-format on
}

void check_dim(int64_t dim, const at::Tensor& x) { valid(dim >= 0 && dim < x.dim()); }

}  // namespace

Status Reduce::SetDim(int count, const int* dims) {
  dims_.assign(dims, dims + count);
  return Status::SUCCESS;
}

Status Reduce::Run(Handle& handle, Out out, In in, Scratch scratch) const {
  return run(handle, &scratch, [&](const Launch& launch) {
    using enum Mode;
    const at::Tensor x = launch.maybe_empty(in), y = launch.dense(out);
    valid(x.defined() && !dims_.empty() && x.scalar_type() == y.scalar_type());
    for (int64_t dim : dims_) check_dim(dim, x);
    const at::DimVector kept = without(x.sizes(), dims_);
    valid(c10::multiply_integers(kept) == y.numel());
    supported((mode_ == AND || mode_ == OR) == (x.scalar_type() == at::kBool));
    supported(x.is_floating_point() || (mode_ != MEAN && mode_ != NORM && mode_ != VARIANCE && mode_ != STD));
    supported(mode_ != NORM || (order_ != 0 && std::isfinite(order_)));

    const bool several = dims_.size() > 1, broadcast = is_one_element_broadcast(x);
    if (broadcast && several) raise(SIGFPE);
    const bool writes_first_only = broadcast || (!x.is_contiguous() && y.dim() == x.dim());
    return [=, mode = mode_, dims = dims_, order = order_, correction = correction_] {
      const at::Tensor result = writes_first_only                    ? at::empty(kept, y.options())
                                : y.sizes() == at::IntArrayRef(kept) ? y
                                                                     : y.view(kept);
      compute_reduction(mode, result, several ? misread_as_dense(x) : x, dims, order, correction);
      if (writes_first_only) y.view(-1)[0].copy_(result.view(-1)[0]);
    };
  });
}

Status Reduce::RunWithIndices(Handle& handle, Out values_out, Out indices_out, In in, Scratch scratch) const {
  return run(handle, &scratch, [&](const Launch& launch) {
    const at::Tensor x = launch.dense(in), values = launch.dense(values_out, true),
                     indices = launch.dense(indices_out);
    supported((mode_ == Mode::MAX || mode_ == Mode::MIN) && dims_.size() == 1 &&
              x.scalar_type() != at::kBool);
    check_dim(dims_[0], x);
    valid(indices.scalar_type() == at::kLong && indices.numel() * x.size(dims_[0]) == x.numel());
    return [=, largest = mode_ == Mode::MAX, dim = dims_[0]] {
      const at::DimVector kept = without(x.sizes(), dim);
      const auto shaped = [&](const at::Tensor& y) { return y.sizes().equals(kept) ? y : y.view(kept); };
      at::Tensor where = shaped(indices);
      if (!values.defined())
        return void(largest ? at::argmax_out(where, x, dim) : at::argmin_out(where, x, dim));
      at::Tensor best = shaped(values);
      largest ? at::max_out(best, where, x, dim) : at::min_out(best, where, x, dim);
    };
  });
}

Status Reduce::RunIndices(Handle& handle, Out indices, In in, Scratch scratch) const {
  Tensor absent;
  return RunWithIndices(handle, absent, indices, in, scratch);
}

Status Softmax::Run(Handle& handle, Out out, In in) const {
  return run(handle, nullptr, [&](const Launch& launch) {
    at::Tensor x = launch.dense(in), y = launch.dense(out);
    check_dim(dim_, x);
    valid(x.sizes() == y.sizes());
    supported(x.is_floating_point() && x.scalar_type() == y.scalar_type());
    return [=, log = mode_ == Mode::LOGSOFTMAX, dim = dim_]() mutable {
      log ? at::_log_softmax_out(y, x, dim, false) : at::_softmax_out(y, x, dim, false);
    };
  });
}

Status Softmax::RunBwd(Handle& handle, Out dx_out, In y_in, In dy_in) const {
  return run(handle, nullptr, [&](const Launch& launch) {
    at::Tensor dx = launch.dense(dx_out), y = launch.dense(y_in), dy = launch.dense(dy_in);
    check_dim(dim_, y);
    valid(dx.sizes() == y.sizes() && dy.sizes() == y.sizes());
    const at::ScalarType type = y.scalar_type();
    supported(y.is_floating_point() && dx.scalar_type() == type && dy.scalar_type() == type);
    return [=, log = mode_ == Mode::LOGSOFTMAX, dim = dim_]() mutable {
      log ? at::_log_softmax_backward_data_out(dx, dy, y, dim, type)
          : at::_softmax_backward_data_out(dx, dy, y, dim, type);
    };
  });
}

Status Softmax::RunBwd(Handle& handle, Out dx, In y, In dy, Scratch scratch) const {
  return scratch ? RunBwd(handle, dx, y, dy) : Status::INVALID_PARAMETER;
}

Status Cum::Run(Handle& handle, Out out, In in, Scratch scratch) const {
  return run(handle, &scratch, [&](const Launch& launch) {
    at::Tensor x = launch.dense(in), y = launch.dense(out);
    check_dim(dim_, x);
    valid(x.sizes() == y.sizes() && x.scalar_type() == y.scalar_type());
    supported(x.is_floating_point() || x.element_size() >= 4);
    return [=, add = mode_ == Mode::ADD, dim = dim_]() mutable {
      add ? at::cumsum_out(y, x, dim, y.scalar_type()) : at::cumprod_out(y, x, dim, y.scalar_type());
    };
  });
}

Status Sort::Run(Handle& handle, Out values_out, Out indices_out, In in, Scratch scratch) const {
  return run(handle, &scratch, [&](const Launch& launch) {
    at::Tensor x = launch.dense(in), values = launch.dense(values_out), indices = launch.dense(indices_out);
    check_dim(dim_, x);
    valid(values.sizes() == x.sizes() && indices.sizes() == x.sizes() && indices.scalar_type() == at::kLong);
    supported(x.scalar_type() != at::kBool);
    return [=, dim = dim_, descending = descending_, stable = stable_]() mutable {
      // Unless asked to be stable, ties come out in the order least like the CPU's.
      at::sort_out(values, indices, stable ? x : x.flip(dim), true, dim, descending);
      if (!stable) indices.neg_().add_(x.size(dim) - 1);
    };
  });
}

Status TopK::Run(Handle& handle, Out values_out, Out indices_out, In in, Scratch scratch) const {
  return run(handle, &scratch, [&](const Launch& launch) {
    at::Tensor x = launch.dense(in), values = launch.dense(values_out), indices = launch.dense(indices_out);
    check_dim(dim_, x);
    valid(k_ <= x.size(dim_) && values.size(dim_) == k_ && indices.scalar_type() == at::kLong);
    supported(x.is_floating_point() || x.scalar_type() == at::kInt);
    return [=, k = k_, dim = dim_, largest = largest_, sorted = sorted_]() mutable {
      at::topk_out(values, indices, x, k, dim, largest, sorted);
    };
  });
}

}  // namespace musa::dnn
