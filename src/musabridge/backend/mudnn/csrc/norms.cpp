// LayerNorm, RMSNorm, GroupNorm and BatchNorm. LayerNorm runs in float32, so that its statistics do.
#include <ATen/ops/view_native.h>

#include "mudnn.h"

namespace musabridge {
namespace {

Tensor floats(IntArrayRef sizes) { return at::empty(sizes, at::device(kMusa).dtype(at::kFloat)); }

Tensor shaped(const Tensor& x, IntArrayRef sizes) {
  return x.sizes() == sizes ? x : at::native::view(x, sizes);
}

Tensor as_floats(const Tensor& x, IntArrayRef sizes) { return shaped(dense(x, at::kFloat), sizes); }

// A parameter, or the constant that leaves values as they are.
Tensor parameter(const Tensor& given, int64_t count, double neutral, ScalarType type = at::kFloat) {
  return given.defined() ? shaped(dense(given, type), {count})
                         : at::empty({count}, at::device(kMusa).dtype(type)).fill_(neutral);
}

Tensor shaped_like(const Tensor& result, const Tensor& model, bool wanted = true) {
  return wanted && model.defined() ? dense(shaped(result, model.sizes()), model.scalar_type()) : Tensor();
}

// Any tensor of the input's shape as a batch of images, in the input's own format and type.
struct Batch {
  Batch(const Tensor& x, at::DimVector sizes)
      : sizes(std::move(sizes)), format(x.suggest_memory_format()), type(x.scalar_type()) {}

  Tensor result_like(const Tensor& x) const {
    return at::empty(x.sizes(), x.options().memory_format(format));
  }
  Images operator()(const Tensor& x) const {
    const bool last = format != at::MemoryFormat::Contiguous;
    return {shaped(in_format(x, format, type), sizes), last ? at::MemoryFormat::ChannelsLast : format};
  }

  at::DimVector sizes;
  at::MemoryFormat format;
  ScalarType type;
};

// `x` as a matrix whose rows are normalised.
struct Rows {
  Rows(const Tensor& x, IntArrayRef shape, std::initializer_list<Tensor> parameters) {
    const int64_t leading = x.dim() - std::ssize(shape);
    require(!shape.empty() && leading >= 0 && x.sizes().slice(leading) == shape && x.numel() > 0);
    for (const Tensor& each : parameters)
      require(!each.defined() || (each.sizes() == shape && each.dtype() == x.dtype()));
    width = c10::multiply_integers(shape);
    count = x.numel() / width;
    statistics_sizes.assign(x.sizes().begin(), x.sizes().begin() + leading);
    statistics_sizes.resize(x.dim(), 1);
  }
  at::DimVector sizes() const { return {count, width}; }

  int64_t count, width;
  at::DimVector statistics_sizes;
};

template <class Norm>
void configure_rows(Norm& op, double epsilon) {
  int axis = 1;
  MUDNN(op.SetEpsilon(epsilon));
  MUDNN(op.SetAxis(size_t{1}, &axis));
#if MUSABRIDGE_MUDNN_VERSION >= 3100
  // As torch_musa chooses for float32.
  if constexpr (std::is_same_v<Norm, dnn::LayerNorm>) MUDNN(op.SetVarMode(Norm::VarMode::WELFORD));
#endif
}

at::DimVector as_channels(const Tensor& x, std::initializer_list<Tensor> per_channel) {
  require(x.dim() >= 2 && x.numel() > 0);
  for (const Tensor& each : per_channel) require(!each.defined() || each.numel() == x.size(1));
  return {x.size(0), x.size(1), x.numel() / x.size(0) / x.size(1), 1};
}

void configure_batches(dnn::BatchNorm& op, bool training, double epsilon) {
  MUDNN(op.SetMode(dnn::BatchNorm::Mode::PER_CHANNEL));
  MUDNN(op.SetEpsilon(epsilon));
  MUDNN(op.SetTraining(training));
}

}  // namespace

void layer_norm(Call& call, const Tensor& x, IntArrayRef shape, const Tensor& weight, const Tensor& bias,
                double epsilon) {
  const Rows rows(x, shape, {weight, bias});
  // Our own kernel is the next route. It needs no conversions, but gives each row only a few threads.
  constexpr int64_t kWidestForKernel = 16384;
  require(x.scalar_type() == at::kFloat || rows.width > kWidestForKernel || x.dim() > kMaxRank ||
          !kernel_route().serves(aten_operator("native_layer_norm")));
  const Tensor y = floats(rows.sizes()), mean = floats({rows.count}), rstd = floats({rows.count});
  const Tensor beta =
      bias.defined() || guarded(Guard::layer_norm_beta) ? parameter(bias, rows.width, 0) : bias;
  submit(
      [=](auto&... operands) {
        dnn::LayerNorm op;
        configure_rows(op, epsilon);
        MUDNN(op.Run(handle(), operands..., scratch()));
      },
      Operand(y), Operand(mean), Operand(rstd), Operand(as_floats(x, rows.sizes())),
      Operand(parameter(weight, rows.width, 1)), Operand(beta));
  call.give({shaped_like(y, x), shaped(mean, rows.statistics_sizes), shaped(rstd, rows.statistics_sizes)});
}

void layer_norm_backward(Call& call, const Tensor& gradient, const Tensor& x, IntArrayRef shape,
                         const Tensor& mean, const Tensor& rstd, const Tensor& weight, const Tensor& bias,
                         Wanted wanted) {
  const Rows rows(x, shape, {weight, bias});
  // muDNN writes all three gradients, wanted or not.
  const Tensor dx = floats(rows.sizes()), dweight = floats({rows.width}), dbias = floats({rows.width});
  submit(
      [](auto&... operands) {
        dnn::LayerNorm op;
        configure_rows(op, 0);
        MUDNN(op.RunBwd(handle(), operands..., scratch()));
      },
      Operand(dx), Operand(dweight), Operand(dbias), Operand(as_floats(gradient, rows.sizes())),
      Operand(as_floats(x, rows.sizes())), Operand(as_floats(mean, {rows.count})),
      Operand(as_floats(rstd, {rows.count})), Operand(parameter(weight, rows.width, 1)));
  call.give({shaped_like(dx, x, wanted[0]), shaped_like(dweight, weight, wanted[1]),
             shaped_like(dbias, bias, wanted[2])});
}

void rms_norm(Call& call, const Tensor& x, IntArrayRef shape, const Tensor& weight,
              std::optional<double> epsilon) {
  const Rows rows(x, shape, {weight});
  const Tensor y = at::empty(rows.sizes(), x.options()), rstd = floats({rows.count});
  submit(
      [=](auto&... operands) {
        dnn::RMSNorm op;
        configure_rows(op, epsilon.value_or(std::numeric_limits<float>::epsilon()));
        MUDNN(op.Run(handle(), operands...));
      },
      Operand(y), Operand(rstd), Operand(x.contiguous(), rows.sizes()),
      Operand(weight.defined() ? weight.contiguous().view(-1) : weight));
  call.give({y.view(x.sizes()), rstd.view(rows.statistics_sizes)});
}

void rms_norm_backward(Call& call, const Tensor& gradient, const Tensor& x, IntArrayRef shape,
                       const Tensor& rstd, const Tensor& weight, Wanted wanted) {
  const Rows rows(x, shape, {weight});
  const Tensor gamma = weight.defined() ? weight.contiguous().view(-1) : weight;
  const Tensor dx = at::empty(rows.sizes(), x.options()),
               dweight = weight.defined() ? at::empty_like(gamma) : weight;
  submit(
      [](auto&... operands) {
        dnn::RMSNorm op;
        configure_rows(op, 0);
        MUDNN(op.RunBwd(handle(), operands..., scratch()));
      },
      Operand(dx), Operand(dweight), Operand(dense(gradient, x.scalar_type()), rows.sizes()),
      Operand(x.contiguous(), rows.sizes()), Operand(as_floats(rstd, {rows.count})), Operand(gamma));
  call.give({shaped_like(dx, x, wanted[0]), shaped_like(dweight, weight, wanted[1])});
}

void group_norm(Call& call, const Tensor& x, const Tensor& weight, const Tensor& bias, int64_t groups,
                double epsilon) {
  const at::DimVector sizes = as_channels(x, {weight, bias});
  require(groups > 0 && sizes[1] % groups == 0);
  // In the input's type, statistics included, as on CUDA and as torch_musa calls it.
  const bool is_mixed =
      (weight.defined() && weight.dtype() != x.dtype()) || (bias.defined() && bias.dtype() != x.dtype());
  const ScalarType type = is_mixed ? at::kFloat : x.scalar_type();
  const auto fresh = [&](IntArrayRef shape) { return at::empty(shape, x.options().dtype(type)); };
  const Tensor y = fresh(x.sizes()), mean = fresh({sizes[0], groups}), rstd = fresh({sizes[0], groups});
  submit(
      [=](auto&... operands) {
        dnn::GroupNorm op;
        MUDNN(op.SetEpsilon(epsilon));
        MUDNN(op.SetGroup(static_cast<int>(groups)));
        MUDNN(op.SetAxis(1));
        MUDNN(op.Run(handle(), operands...));
      },
      Operand(y, sizes), Operand(mean), Operand(rstd), Operand(dense(x, type), sizes),
      Operand(parameter(weight, sizes[1], 1, type)), Operand(parameter(bias, sizes[1], 0, type)));
  call.give({y.to(x.scalar_type()), mean.to(x.scalar_type()), rstd.to(x.scalar_type())});
}

void batch_norm(Call& call, const Tensor& x, const Tensor& weight, const Tensor& bias,
                const Tensor& running_mean, const Tensor& running_var, bool training, double momentum,
                double epsilon) {
  const at::DimVector sizes = as_channels(x, {weight, bias, running_mean, running_var});
  const int64_t channels = sizes[1];
  require(running_mean.defined() == running_var.defined() && (training || running_mean.defined()));
  const Tensor kept_mean = parameter(running_mean, channels, 0),
               kept_var = parameter(running_var, channels, 1);
  const Batch images(x, sizes);
  const Tensor y = images.result_like(x), mean = floats({training ? channels : 0}),
               invstd = floats({training ? channels : 0});
  Images out = images(y), in = images(x);
  Operand gamma(parameter(weight, channels, 1)), beta(parameter(bias, channels, 0));
  if (training) {
    submit(
        [=](auto&... operands) {
          dnn::BatchNorm op;
          configure_batches(op, true, epsilon);
          MUDNN(op.RunComposite(handle(), operands..., momentum, scratch()));
        },
        out, in, Operand(kept_mean), Operand(kept_var), Operand(mean), Operand(invstd), gamma, beta);
    for (const auto& [running, kept] :
         {std::pair(running_mean, kept_mean), std::pair(running_var, kept_var)}) {
      if (running.defined() && !kept.is_alias_of(running)) running.copy_(kept.view(running.sizes()));
    }
  } else {
    submit(
        [=](auto&... operands) {
          dnn::BatchNorm op;
          configure_batches(op, false, epsilon);
          MUDNN(op.RunPure(handle(), operands...));
        },
        out, in, Operand(kept_mean), Operand(kept_var), gamma, beta);
  }
  call.give({y, mean, invstd});
}

void batch_norm_backward(Call& call, const Tensor& gradient, const Tensor& x, const Tensor& weight,
                         const Tensor& mean, const Tensor& var_or_invstd, bool training, double epsilon,
                         Wanted wanted) {
  const at::DimVector sizes = as_channels(x, {weight, mean, var_or_invstd});
  const int64_t channels = sizes[1];
  require(mean.defined() && var_or_invstd.defined());
  const Batch images(x, sizes);
  const Tensor center = parameter(mean, channels, 0), spread = parameter(var_or_invstd, channels, 1),
               gamma = parameter(weight, channels, 1);
  Tensor dx = images.result_like(x), dweight, dbias;
  if (training) {
    dweight = floats({channels}), dbias = floats({channels});
    submit(
        [=](auto&... operands) {
          dnn::BatchNorm op;
          configure_batches(op, true, epsilon);
          MUDNN(op.RunBwd(handle(), operands..., scratch()));
        },
        images(dx), Operand(floats({channels})), Operand(floats({channels})), Operand(dweight),
        Operand(dbias), images(x), images(gradient), Operand(center), Operand(spread), Operand(gamma));
  } else {
    // No source shows whether RunBwd then expects the variance or its inverse root.
    const Tensor dy = as_floats(gradient, sizes), invstd = (spread + epsilon).rsqrt_();
    if (wanted[0]) dx.copy_((dy * (gamma * invstd).view({-1, 1, 1})).view(x.sizes()));
    if (wanted[1]) dweight = (as_floats(x, sizes) - center.view({-1, 1, 1})).mul_(dy).sum({0, 2, 3}) * invstd;
    if (wanted[2]) dbias = dy.sum({0, 2, 3});
  }
  const ScalarType type = (weight.defined() ? weight : x).scalar_type();
  call.give({wanted[0] ? dx : Tensor(), wanted[1] ? dweight.to(type) : Tensor(),
             wanted[2] ? dbias.to(type) : Tensor()});
}

}  // namespace musabridge
