// LayerNorm, RMSNorm, GroupNorm and BatchNorm.
#include "launch.h"

namespace musa::dnn {
namespace {

std::vector<int64_t> trailing_sizes(const at::Tensor& x, const std::vector<int64_t>& axes) {
  valid(!axes.empty() && axes.back() == x.dim() - 1 && axes.front() == x.dim() - std::ssize(axes));
  return x.sizes().slice(axes.front()).vec();
}

// Statistics shaped to broadcast against `x`.
at::Tensor per_row(const at::Tensor& statistics, const at::Tensor& x, size_t trailing) {
  std::vector<int64_t> sizes = x.sizes().vec();
  std::fill(sizes.end() - trailing, sizes.end(), 1);
  return statistics.view(sizes);
}

void store(at::TensorList places, const auto& compute) {
  compute_into(places, [&] { return first<3>(compute()); });
}

void require_float32(std::initializer_list<at::Tensor> operands) {
  for (const at::Tensor& x : operands) supported(!x.defined() || x.scalar_type() == at::kFloat);
}

// torch_musa's aten/ops/BatchNorm.cpp passes 16-bit images of one format, with float32 parameters and
// statistics.
void require_like(const at::Tensor& x, std::initializer_list<at::Tensor> others) {
  supported(is_network_type(x));
  for (const at::Tensor& each : others) valid(each.dtype() == x.dtype() && each.strides() == x.strides());
}

template <class... Arguments>
void normalize(at::Tensor y, at::Tensor mean, at::Tensor invstd, const Arguments&... arguments) {
  y.is_cuda() ? void(at::native_batch_norm_out(y, mean, invstd, arguments...))
              : store({y, mean, invstd}, [&] { return at::native_batch_norm(arguments...); });
}

std::tuple<at::Tensor, at::Tensor> rms_norm_and_scale(const at::Tensor& x, at::IntArrayRef shape,
                                                      const std::optional<at::Tensor>& gamma,
                                                      double epsilon) {
#if MUSABRIDGE_TORCH_VERSION < 209
  const at::Tensor rows = x.to(at::kFloat).flatten(x.dim() - std::ssize(shape));
  return {at::rms_norm(x, shape, gamma, epsilon), (rows.square().mean(-1) + epsilon).rsqrt()};
#else
  return at::_fused_rms_norm(x, shape, gamma, epsilon);
#endif
}

}  // namespace

Status TrailingNorm::SetAxis(size_t count, const int* axes) {
  axes_.assign(axes, axes + count);
  return Status::SUCCESS;
}

// Only float32: whether hardware gives float32 statistics for 16-bit input is unconfirmed. So is the
// precision of DIRECT, which torch_musa never uses for float32.
Status LayerNorm::Run(Handle& handle, Out out, Out mean_out, Out rstd_out, In in, In gamma_in, In beta_in,
                      Scratch scratch) const {
  return run(handle, &scratch, [&](const Launch& launch) {
    const at::Tensor y = launch.dense(out), mean = launch.dense(mean_out), rstd = launch.dense(rstd_out);
    const at::Tensor x = launch.dense(in), gamma = launch.dense(gamma_in, true),
                     beta = launch.dense(beta_in, true);
    require_float32({y, mean, rstd, x, gamma, beta});
    supported(gamma.defined() == beta.defined());
    valid(var_mode_ == VarMode::WELFORD);
    return [=, shape = trailing_sizes(x, axes_), epsilon = epsilon_] {
      store({y, mean, rstd}, [&] { return at::native_layer_norm(x, shape, gamma, beta, epsilon); });
    };
  });
}

Status LayerNorm::RunBwd(Handle& handle, Out dx_out, Out dgamma_out, Out dbeta_out, In dy_in, In in,
                         In mean_in, In rstd_in, In gamma_in, Scratch scratch) const {
  return run(handle, &scratch, [&](const Launch& launch) {
    const at::Tensor dx = launch.dense(dx_out), dgamma = launch.dense(dgamma_out),
                     dbeta = launch.dense(dbeta_out);
    const at::Tensor dy = launch.dense(dy_in), x = launch.dense(in), gamma = launch.dense(gamma_in);
    const at::Tensor mean = launch.dense(mean_in), rstd = launch.dense(rstd_in);
    require_float32({dx, dgamma, dbeta, dy, x, mean, rstd, gamma});
    valid(var_mode_ == VarMode::WELFORD);
    return [=, shape = trailing_sizes(x, axes_)] {
      store({dx, dgamma, dbeta}, [&] {
        return at::native_layer_norm_backward(dy, x, shape, per_row(mean, x, shape.size()),
                                              per_row(rstd, x, shape.size()), gamma, gamma,
                                              {true, true, true});
      });
    };
  });
}

Status RMSNorm::Run(Handle& handle, Out out, Out rstd_out, In in, In gamma_in) const {
  return run(handle, nullptr, [&](const Launch& launch) {
    const at::Tensor y = launch.dense(out), rstd = launch.dense(rstd_out), x = launch.dense(in),
                     gamma = launch.dense(gamma_in, true);
    supported(is_network_type(x) && rstd.scalar_type() == at::kFloat);
    valid(y.scalar_type() == x.scalar_type() && (!gamma.defined() || gamma.scalar_type() == x.scalar_type()));
    return [=, shape = trailing_sizes(x, axes_), epsilon = epsilon_] {
      const auto [normalized, scale] =
          rms_norm_and_scale(x, shape, gamma.defined() ? std::optional(gamma) : std::nullopt, epsilon);
      y.copy_(normalized);
      rstd.copy_(scale.reshape(rstd.sizes()));
    };
  });
}

Status RMSNorm::RunBwd(Handle& handle, Out dx_out, Out dgamma_out, In dy_in, In in, In rstd_in, In gamma_in,
                       Scratch scratch) const {
  return run(handle, &scratch, [&](const Launch& launch) {
    const at::Tensor dx = launch.dense(dx_out), dgamma = launch.dense(dgamma_out, true),
                     dy = launch.dense(dy_in);
    const at::Tensor x = launch.dense(in), rstd = launch.dense(rstd_in), gamma = launch.dense(gamma_in, true);
    supported(is_network_type(x) && rstd.scalar_type() == at::kFloat);
    return [=, axes = axes_, count = trailing_sizes(x, axes_).size()] {
      const at::Tensor scale = per_row(rstd, x, count), normalized = x * scale;
      const at::Tensor weighted = gamma.defined() ? dy.to(at::kFloat) * gamma : dy.to(at::kFloat);
      dx.copy_((weighted - normalized * (weighted * normalized).mean(axes, true)) * scale);
      if (dgamma.defined()) dgamma.copy_((dy * normalized).sum_to_size(dgamma.sizes()));
    };
  });
}

Status GroupNorm::Run(Handle& handle, Out out, Out mean_out, Out rstd_out, In in, In gamma_in,
                      In beta_in) const {
  return run(handle, nullptr, [&](const Launch& launch) {
    const at::Tensor y = launch.dense(out), mean = launch.dense(mean_out), rstd = launch.dense(rstd_out);
    const at::Tensor x = launch.dense(in), gamma = launch.dense(gamma_in), beta = launch.dense(beta_in);
    supported(is_network_type(x) && x.dim() == 4 && axis_ == 1);
    for (const at::Tensor& each : {y, mean, rstd, gamma, beta}) valid(each.scalar_type() == x.scalar_type());
    return [=, groups = groups_, epsilon = epsilon_] {
      store({y, mean, rstd}, [&] {
        return at::native_group_norm(x, gamma, beta, x.size(0), x.size(1), x.size(2) * x.size(3), groups,
                                     epsilon);
      });
    };
  });
}

Status BatchNorm::RunPure(Handle& handle, Out out, In in, In mean_in, In var_in, In gamma_in,
                          In beta_in) const {
  return run(handle, nullptr, [&](const Launch& launch) {
    const at::Tensor y = launch.images(out), x = launch.images(in), mean = launch.dense(mean_in),
                     var = launch.dense(var_in);
    const at::Tensor gamma = launch.dense(gamma_in), beta = launch.dense(beta_in);
    require_like(x, {y});
    require_float32({mean, var, gamma, beta});
    return [=, epsilon = epsilon_] {
      normalize(y, at::empty({0}, mean.options()), at::empty({0}, mean.options()), x, gamma, beta, mean, var,
                false, 0., epsilon);
    };
  });
}

Status BatchNorm::RunComposite(Handle& handle, Out out, In in, Out running_mean, Out running_var,
                               Out mean_out, Out invstd_out, In gamma_in, In beta_in, double momentum,
                               Scratch scratch) const {
  return run(handle, &scratch, [&](const Launch& launch) {
    const at::Tensor y = launch.images(out), x = launch.images(in), gamma = launch.dense(gamma_in),
                     beta = launch.dense(beta_in);
    const at::Tensor kept_mean = launch.dense(running_mean, true), kept_var = launch.dense(running_var, true);
    const at::Tensor mean = launch.dense(mean_out), invstd = launch.dense(invstd_out);
    require_like(x, {y});
    require_float32({kept_mean, kept_var, mean, invstd, gamma, beta});
    valid(training_);
    return [=, epsilon = epsilon_] {
      normalize(y, mean, invstd, x, gamma, beta, kept_mean, kept_var, true, momentum, epsilon);
    };
  });
}

Status BatchNorm::RunBwd(Handle& handle, Out dx_out, Out, Out, Out dgamma_out, Out dbeta_out, In in, In dy_in,
                         In mean_in, In invstd_in, In gamma_in, Scratch scratch) const {
  return run(handle, &scratch, [&](const Launch& launch) {
    const at::Tensor dx = launch.images(dx_out), dgamma = launch.dense(dgamma_out),
                     dbeta = launch.dense(dbeta_out);
    const at::Tensor x = launch.images(in), dy = launch.images(dy_in), gamma = launch.dense(gamma_in);
    const at::Tensor mean = launch.dense(mean_in), invstd = launch.dense(invstd_in);
    require_like(x, {dx, dy});
    require_float32({dgamma, dbeta, mean, invstd, gamma});
    valid(training_);  // Which statistics it otherwise takes is not on record.
    return [=] {
      store({dx, dgamma, dbeta}, [&] {
        return at::native_batch_norm_backward(dy, x, gamma, {}, {}, mean, invstd, true, 0,
                                              {true, true, true});
      });
    };
  });
}

}  // namespace musa::dnn
