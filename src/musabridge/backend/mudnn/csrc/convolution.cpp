// Convolution in two and three dimensions. torch has already made a 1-D one 2-D.
#include <ATen/native/ConvUtils.h>

#include "mudnn.h"

namespace musabridge {
namespace {

// Any other status is a failure, which another algorithm would only hide.
bool is_refusal(dnn::Status status) {
  return status == dnn::Status::NOT_SUPPORTED || status == dnn::Status::INVALID_PARAMETER;
}

struct Forward {
  using Algorithm = dnn::Convolution::Algorithm;
  static auto recommend(dnn::Convolution& op, auto&... rest) {
    return op.GetRecommendForwardAlgorithm(handle(), rest...);
  }
  static auto run(dnn::Convolution& op, auto&... rest) { return op.Run(handle(), rest..., scratch()); }
};

struct InputGradient {
  using Algorithm = dnn::Convolution::AlgorithmBwdData;
  static auto recommend(dnn::Convolution& op, auto&... rest) {
    return op.GetRecommendBackwardDataAlgorithm(handle(), rest...);
  }
  static auto run(dnn::Convolution& op, auto&... rest) { return op.RunBwdData(handle(), rest..., scratch()); }
};

struct WeightGradient {
  using Algorithm = dnn::Convolution::AlgorithmBwdFilter;
  static auto recommend(dnn::Convolution& op, auto&... rest) {
    return op.GetRecommendBackwardFilterAlgorithm(handle(), rest...);
  }
  static auto run(dnn::Convolution& op, auto&... rest) {
    return op.RunBwdFilter(handle(), rest..., scratch());
  }
};

// A refusal also prints to stderr, so the algorithm that worked is remembered under `key`.
template <class Pass>
void run_accepted(dnn::Convolution& op, const std::vector<int64_t>& key, auto&... operands) {
  using Algorithm = typename Pass::Algorithm;
  thread_local std::map<std::vector<int64_t>, Algorithm> after_refusal;
  Algorithm algorithm;
  if (const auto known = after_refusal.find(key); known != after_refusal.end()) {
    algorithm = known->second;
  } else {
    MUDNN(Pass::recommend(op, algorithm, operands...));
  }
  dnn::Status status = Pass::run(op, operands..., algorithm);
  for (Algorithm other :
       {Algorithm::IMPLICIT_GEMM, Algorithm::GEMM, Algorithm::DIRECT, Algorithm::WINOGRAD_NONFUSED}) {
    if (!is_refusal(status) || !guarded(Guard::convolution_retry)) break;
    if (other != algorithm) status = Pass::run(op, operands..., other);
    if (status == dnn::Status::SUCCESS) after_refusal[key] = other;
  }
  check_mudnn({launches, status, "Convolution"});
}

// Names the tensors of the plain convolution y = x * w. A transposed one swaps the roles of x and y.
class Convolution {
 public:
  // Its results are channels-last if `x` or the weight is, as cuDNN's are.
  Convolution(const Window& window, const Tensor& x, const Tensor& weight, int64_t y_elements)
      : window_(window),
        type_(x.scalar_type()),
        format_(weight.suggest_memory_format()),
        multiplications_(y_elements * (weight.numel() / weight.size(0))) {
    if (format_ == at::MemoryFormat::Contiguous) format_ = x.suggest_memory_format();
  }

  Tensor operand(const Tensor& x) const { return in_format(x, format_, type_); }

  Tensor output(IntArrayRef sizes, const Tensor& x, const Tensor& w) const {
    return run<Forward>(sizes, x, Images(w, format_));
  }

  Tensor input_gradient(IntArrayRef sizes, const Tensor& dy, const Tensor& w) const {
    if (format_ != at::MemoryFormat::ChannelsLast3d) return run<InputGradient>(sizes, dy, Images(w, format_));
    // Here alone, muDNN wants the weight's spatial dimensions first.
    Operand reordered(dense(w.permute({2, 3, 4, 1, 0}), type_));
    return run<InputGradient>(sizes, dy, reordered.as(dnn::Tensor::Format::DHWCN));
  }

  Tensor weight_gradient(IntArrayRef sizes, const Tensor& x, const Tensor& dy) const {
    return run<WeightGradient>(sizes, x, Images(dy, format_));
  }

 private:
  template <class Pass>
  Tensor run(IntArrayRef sizes, const Tensor& first, const Operand& second) const {
    const Tensor result = at::empty(sizes, first.options().memory_format(format_));
    std::vector<int64_t> key = {window_.groups, static_cast<int>(type_), static_cast<int>(format_),
                                current_device()};
    std::array<c10::SmallVector<int, 3>, 3> window;
    for (int place = 0; IntArrayRef part : {window_.padding, window_.stride, window_.dilation}) {
      window[place++].append(part.begin(), part.end());
      key.insert(key.end(), part.begin(), part.end());
    }
    for (IntArrayRef part : {sizes, first.sizes(), IntArrayRef(second.layout().sizes)})
      key.insert(key.end(), part.begin(), part.end());
    submit(
        [key = std::move(key), window, type = type_, multiplications = multiplications_,
         groups = static_cast<int>(window_.groups),
         rank = static_cast<int>(first.dim() - 2)](auto&... operands) {
          auto [padding, stride, dilation] = window;
          dnn::Convolution op;
          MUDNN(op.SetComputeMode(compute_mode(type, multiplications)));
          MUDNN(op.SetGroups(groups));
          MUDNN(op.SetNdInfo(rank, padding.data(), stride.data(), dilation.data()));
          run_accepted<Pass>(op, key, operands...);
        },
        Images(result, format_), Images(first, format_), second);
    return result;
  }

  Window window_;
  ScalarType type_;
  at::MemoryFormat format_;
  int64_t multiplications_;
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
