// MatMul, BatchMatMul and Convolution.
#include "launch.h"

namespace musa::dnn {
namespace {

// In place, since a view would cost a tenth of a small product's launch.
const at::Tensor& with_last_dims_swapped(const at::Tensor& x) {
  at::DimVector sizes(x.sizes()), strides(x.strides());
  std::swap(sizes.end()[-1], sizes.end()[-2]);
  std::swap(strides.end()[-1], strides.end()[-2]);
  x.unsafeGetTensorImpl()->set_sizes_and_strides(at::IntArrayRef(sizes), strides);
  return x;
}

}  // namespace

Status MatMul::SetTranspose(bool a, bool b) {
  transpose_a_ = a;
  transpose_b_ = b;
  return Status::SUCCESS;
}

Status MatMul::Run(Handle& handle, Out d, In a, In b, Scratch scratch) const {
  return RunWithBiasAdd(handle, d, a, b, d, Tensor(), scratch);
}

Status MatMul::RunWithBiasAdd(Handle& handle, Out d_out, In a_in, In b_in, In c_in, In bias_in,
                              Scratch scratch) const {
  return run(handle, &scratch, [&](const Launch& launch) {
    const auto matrix = [&](In descriptor, bool transposed) {
      const at::Tensor x = launch.dense(descriptor);
      valid(x.dim() == rank_ && x.stride(-2) == x.size(-1));  // Even where there is only one row.
      supported(is_network_type(x));
      return transposed ? with_last_dims_swapped(x) : x;
    };
    at::Tensor d = matrix(d_out, false), a = matrix(a_in, transpose_a_), b = matrix(b_in, transpose_b_);
    const at::Tensor c = &c_in == &d_out ? d : matrix(c_in, false), bias = launch.dense(bias_in, true);
    valid(a.size(-1) == b.size(-2) && d.size(-2) == a.size(-2) && d.size(-1) == b.size(-1) &&
          c.sizes() == d.sizes());
    for (const at::Tensor& x : {a, b, c, bias}) valid(!x.defined() || x.scalar_type() == d.scalar_type());
    valid(!bias.defined() || (bias.dim() == 1 && bias.size(0) == d.size(-1)));
    return [=, tf32 = launch.tf32(compute_mode_), alpha = alpha_, beta = beta_, gamma = gamma_]() mutable {
      const Precision rounded(tf32);
      const bool only_bias = bias.defined() && beta == 0;
      const at::Tensor& addend = only_bias ? bias : c.data_ptr() == d.data_ptr() ? d : c;
      const double scale = only_bias ? gamma : beta;
      if (d.dim() == 2 && !bias.defined() && beta == 0 && alpha == 1)
        return void(at::mm_out(d, rounded(a), rounded(b)));
      d.dim() == 2 ? at::addmm_out(d, addend, rounded(a), rounded(b), scale, alpha)
                   : at::baddbmm_out(d, addend, rounded(a), rounded(b), scale, alpha);
      if (bias.defined() && !only_bias) d.add_(bias, gamma);
    };
  });
}

Status MatMulLtParam::SetScale(const Tensor& a, const Tensor& b, const Tensor& c, const Tensor& d) {
  a_ = a, b_ = b, c_ = c, d_ = d;
  return Status::SUCCESS;
}

Status BatchMatMul::RunLt(Handle& handle, Out d_out, In a_in, In b_in, In, In bias_in,
                          const MatMulLtParam& scales, Scratch scratch) const {
  return run(handle, &scratch, [&](const Launch& launch) {
    const at::Tensor a = transpose_a_ ? launch.dense(a_in).mT() : launch.dense(a_in),
                     b = transpose_b_ ? launch.dense(b_in).mT() : launch.dense(b_in), d = launch.dense(d_out),
                     scale_a = launch.dense(scales.a_), scale_b = launch.dense(scales.b_),
                     bias = launch.dense(bias_in, true);
    supported(c10::isFloat8Type(a.scalar_type()) && c10::isFloat8Type(b.scalar_type()) &&
              d.element_size() > 1);
    for (const Tensor& unused : {scales.c_, scales.d_, scales.amax_})
      supported(!launch.dense(unused, true).defined());
    valid(a.dim() == 2 && b.dim() == 2 && a.size(1) == b.size(0) &&
          d.sizes() == at::IntArrayRef{a.size(0), b.size(1)});
    return [=] {
      at::Tensor product =
          a.to(at::kFloat).mm(b.to(at::kFloat)).mul_(scale_a.view({-1, 1})).mul_(scale_b.view({1, -1}));
      d.copy_(bias.defined() ? product.add_(bias) : product);
    };
  });
}

struct ConvolutionPlan {
  enum Result { kOutput, kInput, kWeight };

  template <class Algorithm>
  static Status recommend(const Convolution& op, Algorithm& algorithm) {
    algorithm = op.groups_ > 1 ? Algorithm::DIRECT : Algorithm::IMPLICIT_GEMM;
    return Status::SUCCESS;
  }

  // The three convolutions relate the same three tensors, and differ in which one they write.
  template <class Algorithm>
  static Status run(const Convolution& op, Handle& handle, Result result, const Tensor& y_in,
                    const Tensor& x_in, const Tensor& w_in, Algorithm algorithm,
                    const MemoryMaintainer& scratch) {
    return dnn::run(handle, &scratch, [&](const Launch& launch) {
      const at::Tensor y = launch.images(y_in), x = launch.images(x_in), w = launch.images(w_in, false, true);
      // As torch_musa's aten/ops/Conv.cpp says of the gradient of volumes.
      const Tensor::Format format = Launch::format(x_in);
      const bool reorders = result == kInput && format == Tensor::Format::NDHWC;
      supported(Launch::format(y_in) == format &&
                Launch::format(w_in) == (reorders ? Tensor::Format::DHWCN : format));
      for (const at::Tensor& each : {y, x, w}) {
        supported(each.dim() == 2 + std::ssize(op.pad_) && is_network_type(each));
        valid(each.scalar_type() == x.scalar_type());
      }
      supported(op.groups_ == 1 || algorithm != Algorithm::DIRECT);  // Although it was the one recommended.
      return [=, tf32 = launch.tf32(op.compute_mode_), pad = op.pad_, stride = op.stride_,
              dilation = op.dilation_, groups = op.groups_] {
        const Precision precision(tf32, true);
        const std::vector<int64_t> none(pad.size());
        // cuDNN's TF32 has only a process-wide switch, which belongs to the program.
        const auto operand = [&](const at::Tensor& each) {
          return each.is_cuda() && !tf32 && each.scalar_type() == at::kFloat ? each.to(at::kDouble)
                                                                             : precision(each);
        };
        if (result == kOutput) {
          at::Tensor out = y;
          if (x.is_cuda() && at::globalContext().userEnabledCuDNN()) {
            const at::Context& flags = at::globalContext();
            at::cudnn_convolution_out(out, x, w, pad, stride, dilation, groups, flags.benchmarkCuDNN(), true,
                                      tf32);
          } else {
            out.copy_(
                at::convolution(operand(x), operand(w), {}, stride, pad, dilation, false, none, groups));
          }
          return;
        }
        compute_into(result == kInput ? x : w, [&]() -> Results {
          const auto [dx, dw, unused] =
              at::convolution_backward(operand(y), operand(x), operand(w), {}, stride, pad, dilation, false,
                                       none, groups, {result == kInput, result == kWeight, false});
          return {result == kInput ? dx : dw};
        });
      };
    });
  }
};

Status Convolution::SetNdInfo(int rank, const int* pad, const int* stride, const int* dilation) {
  pad_.assign(pad, pad + rank);
  stride_.assign(stride, stride + rank);
  dilation_.assign(dilation, dilation + rank);
  return Status::SUCCESS;
}

Status Convolution::GetRecommendForwardAlgorithm(Handle&, Algorithm& algorithm, In, In, In) const {
  return ConvolutionPlan::recommend(*this, algorithm);
}

Status Convolution::GetRecommendBackwardDataAlgorithm(Handle&, AlgorithmBwdData& algorithm, In, In,
                                                      In) const {
  return ConvolutionPlan::recommend(*this, algorithm);
}

Status Convolution::GetRecommendBackwardFilterAlgorithm(Handle&, AlgorithmBwdFilter& algorithm, In, In,
                                                        In) const {
  return ConvolutionPlan::recommend(*this, algorithm);
}

Status Convolution::Run(Handle& handle, Out y, In x, In w, Algorithm algorithm, Scratch scratch) const {
  return ConvolutionPlan::run(*this, handle, ConvolutionPlan::kOutput, y, x, w, algorithm, scratch);
}

Status Convolution::RunBwdData(Handle& handle, Out dx, In dy, In w, AlgorithmBwdData algorithm,
                               Scratch scratch) const {
  return ConvolutionPlan::run(*this, handle, ConvolutionPlan::kInput, dy, dx, w, algorithm, scratch);
}

Status Convolution::RunBwdFilter(Handle& handle, Out dw, In x, In dy, AlgorithmBwdFilter algorithm,
                                 Scratch scratch) const {
  return ConvolutionPlan::run(*this, handle, ConvolutionPlan::kWeight, dy, x, dw, algorithm, scratch);
}

}  // namespace musa::dnn
