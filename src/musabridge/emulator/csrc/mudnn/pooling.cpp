#include "launch.h"

namespace musa::dnn {

struct PoolingPlan {
  using enum Pooling::Mode;

  PoolingPlan(const Pooling& op, const at::Tensor& x, const at::Tensor& y, const at::Tensor& indices)
      : mode(op.mode_), kernel(op.kernel_), pad(op.pad_), stride(op.stride_), dilation(op.dilation_) {
    supported(x.dim() == 4 && is_network_type(x));
    valid(y.dim() == 4 && y.scalar_type() == x.scalar_type());
    valid(indices.defined() == (mode == MAXPOOL || mode == ADAPTIVE_MAXPOOL));
    if (op.divisor_) divisor = op.divisor_;
    if (mode == ADAPTIVE_AVGPOOL || mode == ADAPTIVE_MAXPOOL) return;
    valid(kernel.size() == 2);
    // There is no setter for rounding up: the output's shape tells.
    for (int dim : {0, 1}) {
      const int64_t slack = x.size(dim + 2) + 2 * pad[dim] - dilation[dim] * (kernel[dim] - 1) - 1;
      rounds_up |= slack < 0 || y.size(dim + 2) != slack / stride[dim] + 1;
    }
  }

  Pooling::Mode mode;
  std::vector<int64_t> kernel, pad, stride, dilation;
  std::optional<int64_t> divisor;
  bool rounds_up = false;
};

Status Pooling::SetNdInfo(int rank, const int* kernel, const int* pad, const int* stride,
                          const int* dilation) {
  kernel_.assign(kernel, kernel + rank);
  pad_.assign(pad, pad + rank);
  stride_.assign(stride, stride + rank);
  dilation_.assign(dilation, dilation + rank);
  return Status::SUCCESS;
}

Status Pooling::Run(Handle& handle, Out out, In in, Out indices_out) const {
  return run(handle, nullptr, [&](const Launch& launch) {
    at::Tensor y = launch.images(out), x = launch.images(in), indices = launch.images(indices_out, true);
    return [=, p = PoolingPlan(*this, x, y, indices)]() mutable {
      if (p.mode == Mode::MAXPOOL) {
        at::max_pool2d_with_indices_out(y, indices, x, p.kernel, p.stride, p.pad, p.dilation, p.rounds_up);
      } else if (p.mode == Mode::ADAPTIVE_MAXPOOL) {
        at::adaptive_max_pool2d_out(y, indices, x, y.sizes().slice(2));
      } else if (p.mode == Mode::ADAPTIVE_AVGPOOL) {
        y.copy_(at::_adaptive_avg_pool2d(x, y.sizes().slice(2)));
      } else {
        at::avg_pool2d_out(y, x, p.kernel, p.stride, p.pad, p.rounds_up, p.mode == Mode::AVGPOOL_COUNT_PAD,
                           p.divisor);
      }
    };
  });
}

Status Pooling::RunBwd(Handle& handle, Out dx_out, In dy_in, In indices_in) const {
  return run(handle, nullptr, [&](const Launch& launch) {
    const at::Tensor dx = launch.images(dx_out), dy = launch.images(dy_in),
                     indices = launch.images(indices_in, true);
    return [=, p = PoolingPlan(*this, dx, dy, indices)] {
      if (indices.defined()) {
        dx.zero_().flatten(2).scatter_add_(2, unchecked(indices, dx.size(2) * dx.size(3)).flatten(2),
                                           dy.flatten(2));
      } else if (p.mode == Mode::ADAPTIVE_AVGPOOL) {
        dx.copy_(at::_adaptive_avg_pool2d_backward(dy, dx));
      } else {
        dx.copy_(at::avg_pool2d_backward(dy, dx, p.kernel, p.stride, p.pad, p.rounds_up,
                                         p.mode == Mode::AVGPOOL_COUNT_PAD, p.divisor));
      }
    };
  });
}

}  // namespace musa::dnn
