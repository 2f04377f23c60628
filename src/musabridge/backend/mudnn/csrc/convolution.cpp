// Convolution in two and three dimensions. torch has already made a 1-D one 2-D.
#include <ATen/native/ConvUtils.h>

#include "mudnn.h"

namespace musabridge {
namespace {

// Any other status is a failure, which another algorithm would only hide.
bool is_refusal(dnn::Status status) {
  return status == dnn::Status::NOT_SUPPORTED || status == dnn::Status::INVALID_PARAMETER;
}

// Names the tensors of the plain convolution y = x * w. A transposed one swaps the roles of x and y.
class Convolution {
 public:
  // Its results are channels-last if `x` or the weight is, as cuDNN's are.
  Convolution(const Window& window, const Tensor& x, const Tensor& weight, int64_t y_elements)
      : window_(window), type_(x.scalar_type()), format_(weight.suggest_memory_format()) {
    if (format_ == at::MemoryFormat::Contiguous) format_ = x.suggest_memory_format();
    std::vector<int> pad(window.padding.begin(), window.padding.end()),
        stride(window.stride.begin(), window.stride.end()),
        dilation(window.dilation.begin(), window.dilation.end());
    MUDNN(op_.SetComputeMode(compute_mode(type_, y_elements * (weight.numel() / weight.size(0)))));
    MUDNN(op_.SetGroups(static_cast<int>(window.groups)));
    MUDNN(op_.SetNdInfo(static_cast<int>(x.dim() - 2), pad.data(), stride.data(), dilation.data()));
  }

  Tensor operand(const Tensor& x) const { return in_format(x, format_, type_); }

  Tensor output(IntArrayRef sizes, const Tensor& x, const Tensor& w) {
    return run<dnn::Convolution::Algorithm>(
        sizes, x, w.sizes(), Images(w, format_),
        [&](auto& algorithm, auto&... tensors) {
          return op_.GetRecommendForwardAlgorithm(handle(), algorithm, tensors...);
        },
        [&](auto algorithm, auto&... tensors) {
          return op_.Run(handle(), tensors..., algorithm, scratch());
        });
  }

  Tensor input_gradient(IntArrayRef sizes, const Tensor& dy, const Tensor& w) {
    if (format_ != at::MemoryFormat::ChannelsLast3d)
      return input_gradient(sizes, dy, w.sizes(), Images(w, format_));
    // Here alone, muDNN wants the weight's spatial dimensions first.
    Operand reordered(dense(w.permute({2, 3, 4, 1, 0}), type_));
    return input_gradient(sizes, dy, w.sizes(), reordered.as(dnn::Tensor::Format::DHWCN));
  }

  Tensor input_gradient(IntArrayRef sizes, const Tensor& dy, IntArrayRef w_sizes, dnn::Tensor& w) {
    return run<dnn::Convolution::AlgorithmBwdData>(
        sizes, dy, w_sizes, w,
        [&](auto& algorithm, auto&... tensors) {
          return op_.GetRecommendBackwardDataAlgorithm(handle(), algorithm, tensors...);
        },
        [&](auto algorithm, auto&... tensors) {
          return op_.RunBwdData(handle(), tensors..., algorithm, scratch());
        });
  }

  Tensor weight_gradient(IntArrayRef sizes, const Tensor& x, const Tensor& dy) {
    return run<dnn::Convolution::AlgorithmBwdFilter>(
        sizes, x, dy.sizes(), Images(dy, format_),
        [&](auto& algorithm, auto&... tensors) {
          return op_.GetRecommendBackwardFilterAlgorithm(handle(), algorithm, tensors...);
        },
        [&](auto algorithm, auto&... tensors) {
          return op_.RunBwdFilter(handle(), tensors..., algorithm, scratch());
        });
  }

 private:
  // A refusal also prints to stderr, so the algorithm that worked is remembered.
  template <class Algorithm, class Recommend, class Attempt>
  Tensor run(IntArrayRef sizes, const Tensor& first, IntArrayRef second_sizes, dnn::Tensor& b,
             Recommend recommend, Attempt attempt) {
    thread_local std::map<std::vector<int64_t>, Algorithm> after_refusal;
    const Tensor result = at::empty(sizes, first.options().memory_format(format_));
    Images out_images(result, format_), first_images(first, format_);
    dnn::Tensor &out = out_images, &a = first_images;
    std::vector<int64_t> key = {window_.groups, static_cast<int>(type_), static_cast<int>(format_),
                                current_device()};
    for (IntArrayRef part :
         {window_.padding, window_.stride, window_.dilation, sizes, first.sizes(), second_sizes})
      key.insert(key.end(), part.begin(), part.end());
    Algorithm algorithm;
    if (const auto known = after_refusal.find(key); known != after_refusal.end()) {
      algorithm = known->second;
    } else {
      MUDNN(recommend(algorithm, out, a, b));
    }
    dnn::Status status = attempt(algorithm, out, a, b);
    for (Algorithm other :
         {Algorithm::IMPLICIT_GEMM, Algorithm::GEMM, Algorithm::DIRECT, Algorithm::WINOGRAD_NONFUSED}) {
      if (!is_refusal(status) || !guarded(Guard::convolution_retry)) break;
      if (other != algorithm) status = attempt(other, out, a, b);
      if (status == dnn::Status::SUCCESS) after_refusal[key] = other;
    }
    check_mudnn({launches, status, "Convolution"});
    return result;
  }

  dnn::Convolution op_;
  Window window_;
  ScalarType type_;
  at::MemoryFormat format_;
};

void require_convolvable(const Tensor& x, const Tensor& weight, const Window& window) {
  require((x.dim() == 4 || x.dim() == 5) && weight.dtype() == x.dtype() && x.numel() > 0 &&
          weight.numel() > 0);
  // Only then is the transposed convolution the gradient of a plain one.
  for (int dim = 0; dim < x.dim() - 2; ++dim)
    require(!window.transposed || window.output_padding[dim] < window.stride[dim]);
}

}  // namespace

void convolve(Call& call, const Tensor& x, const Tensor& weight, const Tensor& bias, const Window& w) {
  require_convolvable(x, weight, w);
  require(!bias.defined() || bias.dtype() == x.dtype());
  const std::vector<int64_t> sizes =
      w.transposed ? at::native::conv_input_size(x.sizes(), weight.sizes(), w.padding, w.output_padding,
                                                 w.stride, w.dilation, w.groups)
                   : at::native::conv_output_size(x.sizes(), weight.sizes(), w.padding, w.stride, w.dilation);
  require(*std::min_element(sizes.begin(), sizes.end()) > 0);
  Convolution convolution(w, x, weight, w.transposed ? x.numel() : c10::multiply_integers(sizes));
  const Tensor y =
      w.transposed ? convolution.input_gradient(sizes, x, weight) : convolution.output(sizes, x, weight);
  // Added apart, since the fused form refuses some biases.
  if (bias.defined()) y.movedim(1, -1).add_(bias.reshape(-1));
  call.give({y});
}

void convolve_backward(Call& call, const Tensor& dy, const Tensor& x, const Tensor& weight, const Window& w,
                       Wanted wanted) {
  require_convolvable(x, weight, w);
  Convolution convolution(w, x, weight, (w.transposed ? x : dy).numel());
  const Tensor gradient = convolution.operand(dy);
  Tensor dx, dweight;
  if (wanted[0])
    dx = w.transposed ? convolution.output(x.sizes(), gradient, weight)
                      : convolution.input_gradient(x.sizes(), gradient, weight);
  if (wanted[1])
    dweight =
        convolution.weight_gradient(weight.sizes(), w.transposed ? gradient : x, w.transposed ? x : gradient);
  const auto sum_by_channel = [&] {
    return gradient.is_contiguous() ? gradient.flatten(2).sum(IntArrayRef{0, 2})
                                    : gradient.movedim(1, -1).flatten(0, -2).sum(0);
  };
  call.give({dx, dweight, wanted[2] ? sum_by_channel() : Tensor()});
}

}  // namespace musabridge
