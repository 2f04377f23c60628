#include "mudnn.h"

namespace musabridge {
namespace {

std::array<int, 2> both_dims(IntArrayRef given, int otherwise) {
  if (given.empty()) return {otherwise, otherwise};
  return {static_cast<int>(given.front()), static_cast<int>(given.back())};
}

// Unlike a `Pool`, it owns its numbers.
auto configuration(const Pool& pool) {
  const std::array window = {both_dims(pool.kernel, 1), both_dims(pool.padding, 0),
                             both_dims(pool.stride.empty() ? pool.kernel : pool.stride, 1),
                             both_dims(pool.dilation, 1)};
  return [window, mode = pool.mode, divisor = pool.divisor,
          is_adaptive = pool.kernel.empty()](dnn::Pooling& op) {
    MUDNN(op.SetMode(mode));
    if (divisor) MUDNN(op.SetDivisor(static_cast<int>(*divisor)));
    auto [kernel, padding, stride, dilation] = window;
    if (!is_adaptive) MUDNN(op.SetNdInfo(2, kernel.data(), padding.data(), stride.data(), dilation.data()));
  };
}

// In the format of the result.
Images like(const Tensor& out, const Tensor& x) {
  return {x.defined() && x.dim() == 3 ? x.unsqueeze(0) : x,
          out.is_contiguous() ? at::MemoryFormat::Contiguous : at::MemoryFormat::ChannelsLast};
}

}  // namespace

void pool(const Tensor& out, const Tensor& indices, const Tensor& x, const Pool& settings) {
  if (nothing_to_do(out)) return;
  submit(
      [configure = configuration(settings)](auto&... operands) {
        dnn::Pooling op;
        configure(op);
        MUDNN(op.Run(handle(), operands...));
      },
      like(out, out), like(out, x), like(out, indices));
}

void pool_backward(const Tensor& out, const Tensor& indices, const Tensor& gradient, const Pool& settings) {
  if (gradient.numel() == 0) return fill_with(out, 0);
  if (indices.defined() && at::globalContext().deterministicAlgorithms()) {
    return write_as(out, out.scalar_type(), [&](const Tensor& total) {
      const Tensor planes = total.zero_().flatten(-2);
      scatter(planes, dnn::Scatter::Mode::ADD, planes, -1, indices.flatten(-2), gradient.flatten(-2));
    });
  }
  if (settings.mode == dnn::Pooling::Mode::ADAPTIVE_AVGPOOL)
    at::globalContext().alertNotDeterministic("adaptive_avg_pool2d_backward");
  const Tensor safe = indices.defined() ? checked_index(indices, out.size(-2) * out.size(-1)) : indices;
  submit(
      [configure = configuration(settings)](auto&... operands) {
        dnn::Pooling op;
        configure(op);
        MUDNN(op.RunBwd(handle(), operands...));
      },
      like(out, out), like(out, gradient), like(out, safe));
}

}  // namespace musabridge
