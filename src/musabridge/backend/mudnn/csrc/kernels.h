// What the generated code calls: one function for each category of the operator table.
#pragma once

#if __has_include(<mudnncxx/mudnn.h>)
#include <mudnncxx/mudnn.h>
#else
#include <mudnn.h>
#endif

#include "csrc/dispatch/call.h"
#include "guards.h"

#ifdef MUDNN_VERSION_MAJOR
#define MUSABRIDGE_MUDNN_VERSION \
  (MUDNN_VERSION_MAJOR * 1000 + MUDNN_VERSION_MINOR * 100 + MUDNN_VERSION_PATCH)
#else
#define MUSABRIDGE_MUDNN_VERSION MUDNN_VERSION
#endif

namespace musabridge {

namespace dnn = ::musa::dnn;
using at::IntArrayRef;
using at::Scalar;
using at::ScalarType;
using at::Tensor;
using OptionalGenerator = std::optional<at::Generator>;

inline void require_dtype(ScalarType type, Dtypes accepted) {
  require(accepted.has(type) || !guarded(Guard::table_dtypes));
}
inline void require_condition(bool holds) { require(holds || !guarded(Guard::table_conditions)); }

// copy.cpp
void copy_values(const Tensor& to, const Tensor& from, bool non_blocking);

// elementwise.cpp. Inputs are converted to `type`, and broadcast to `out`; a 0-dim one may be on the host.
void unary(const Tensor& out, ScalarType type, dnn::Unary::Mode mode, const Tensor& x,
           const std::optional<Scalar>& alpha = {}, const std::optional<Scalar>& beta = {});
void binary(const Tensor& out, ScalarType type, dnn::Binary::Mode mode, const Tensor& left,
            const Tensor& right, const std::optional<Scalar>& alpha = {});
void ternary(const Tensor& out, ScalarType type, dnn::Ternary::Mode mode, const Tensor& a, const Tensor& b,
             const Tensor& c, const std::optional<Scalar>& alpha = {});
void clip(const Tensor& out, ScalarType type, const Tensor& x, const std::optional<Scalar>& low,
          const std::optional<Scalar>& high);
void interpolate(const Tensor& out, const Tensor& start, const Tensor& end, double weight);
void where(Call& call, const Tensor& condition, const Tensor& if_true, const Tensor& if_false);
Tensor predicate_result(const Tensor& out, const Tensor& x);
void fill_with(const Tensor& out, const Scalar& value);
void masked_fill(const Tensor& out, const Tensor& mask, const Scalar& value);
Tensor as_tensor(const Scalar& number);
inline const Tensor& as_tensor(const Tensor& tensor) { return tensor; }

// From here on, `out` is contiguous.

// reductions.cpp. No dims means all of them.
struct Reduction {
  dnn::Reduce::Mode mode;
  double order = 2;
  int correction = 0;
};
void reduce_over(const Tensor& out, const Tensor& x, at::OptionalIntArrayRef dims, Reduction reduction);
// For operators that torch gives no shape rule.
void place_reduced(Call& call, const Tensor& x, at::OptionalIntArrayRef dims, bool keepdim);
int64_t reduced_count(const Tensor& x, at::OptionalIntArrayRef dims);
void select_extreme(const Tensor& values, const Tensor& indices, dnn::Reduce::Mode mode, const Tensor& x,
                    std::optional<int64_t> dim);
void softmax(const Tensor& out, dnn::Softmax::Mode mode, const Tensor& x, int64_t dim);
void softmax_backward(const Tensor& out, dnn::Softmax::Mode mode, const Tensor& gradient, const Tensor& y,
                      int64_t dim);
void cumulate(const Tensor& out, dnn::Cum::Mode mode, const Tensor& x, int64_t dim);
// `arange` of int64, which is how programs make positions and indices.
void count_up(Call& call, const Scalar& start, const Scalar& end, const Scalar& step);
void sort_along(const Tensor& values, const Tensor& indices, const Tensor& x, int64_t dim, bool descending);
void top_k(const Tensor& values, const Tensor& indices, const Tensor& x, int64_t k, int64_t dim,
           bool largest);

// indexing.cpp
// As int64, and clamped to [0, size). Where that changes it, the host's next wait raises an error.
Tensor checked_index(const Tensor& index, int64_t size);
// muDNN needs an expanded index written out in full. Our kernel for the operator reads it in place.
bool is_better_in_place(const Tensor& index, const char* overload);
void concatenate(Call& call, at::TensorList parts, int64_t dim);
void gather(const Tensor& out, const Tensor& x, int64_t dim, const Tensor& index);
void index_select(Call& call, const Tensor& x, int64_t dim, const Tensor& index);
void scatter(const Tensor& out, dnn::Scatter::Mode mode, const Tensor& x, int64_t dim, const Tensor& index,
             const Tensor& source);

// matmul.cpp
void multiply(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& addend = {},
              const Scalar& beta = 0, const Scalar& alpha = 1);
// Of 8-bit floats. A scale is one number, or one for each row of `a` or column of `b`.
struct Scaling {
  Tensor a, b, bias;
};
void multiply_scaled(Call& call, const Tensor& a, const Tensor& b, const Scaling& scaling, ScalarType type);

// convolution.cpp
struct Window {
  IntArrayRef stride, padding, dilation;
  bool transposed;
  IntArrayRef output_padding;
  int64_t groups;
};
void convolve(Call& call, const Tensor& x, const Tensor& weight, const Tensor& bias, const Window& window);
void convolve_backward(Call& call, const Tensor& gradient, const Tensor& x, const Tensor& weight,
                       const Window& window, Wanted wanted);

// pooling.cpp. An adaptive mode has no kernel, and an average no indices.
struct Pool {
  dnn::Pooling::Mode mode;
  IntArrayRef kernel = {}, stride = {}, padding = {}, dilation = {};
  std::optional<int64_t> divisor = {};
};
void pool(const Tensor& out, const Tensor& indices, const Tensor& x, const Pool& settings);
void pool_backward(const Tensor& out, const Tensor& indices, const Tensor& gradient, const Pool& settings);

// norms.cpp
// Whether each is absent, of `x`'s type or float32. The kernels would convert any type, which torch refuses.
inline bool share_precision(const Tensor& x, std::initializer_list<Tensor> others) {
  return std::all_of(others.begin(), others.end(), [&](const Tensor& each) {
    return !each.defined() || each.dtype() == x.dtype() || each.scalar_type() == at::kFloat;
  });
}
void layer_norm(Call& call, const Tensor& x, IntArrayRef shape, const Tensor& weight, const Tensor& bias,
                double epsilon);
void layer_norm_backward(Call& call, const Tensor& gradient, const Tensor& x, IntArrayRef shape,
                         const Tensor& mean, const Tensor& rstd, const Tensor& weight, const Tensor& bias,
                         Wanted wanted);
void rms_norm(Call& call, const Tensor& x, IntArrayRef shape, const Tensor& weight,
              std::optional<double> epsilon);
void rms_norm_backward(Call& call, const Tensor& gradient, const Tensor& x, IntArrayRef shape,
                       const Tensor& rstd, const Tensor& weight, Wanted wanted);
void group_norm(Call& call, const Tensor& x, const Tensor& weight, const Tensor& bias, int64_t groups,
                double epsilon);
void batch_norm(Call& call, const Tensor& x, const Tensor& weight, const Tensor& bias,
                const Tensor& running_mean, const Tensor& running_var, bool training, double momentum,
                double epsilon);
void batch_norm_backward(Call& call, const Tensor& gradient, const Tensor& x, const Tensor& weight,
                         const Tensor& mean, const Tensor& var_or_invstd, bool training, double epsilon,
                         Wanted wanted);

// attention.cpp
struct AttentionInputs {
  Tensor query, key, value, bias;
  bool causal;
  std::optional<double> scale;
};
void attend(Call& call, const AttentionInputs& inputs);
void attend_backward(Call& call, const AttentionInputs& inputs, const Tensor& gradient, const Tensor& out,
                     const Tensor& logsumexp);

// random.cpp
void draw_uniform(const Tensor& out, double from, double to, const OptionalGenerator& generator);
void draw_bernoulli(const Tensor& out, double probability, const OptionalGenerator& generator);
void draw_normal(const Tensor& out, double mean, double deviation, const OptionalGenerator& generator);
void draw_integers(const Tensor& out, int64_t from, std::optional<int64_t> to,
                   const OptionalGenerator& generator);
void dropout(Call& call, const Tensor& x, double probability);
void dropout_backward(Call& call, const Tensor& gradient, const Tensor& mask, double scale);

}  // namespace musabridge
