// The emulator's muDNN interface, written from what openly licensed callers pass to it. It is not the
// vendor's header: layouts and enumerator values differ, so no binary may move between the two.
//
// With MUDNN_EMULATOR_OLDER defined it offers the overloads of the releases before toolkit 5.1.
#pragma once

#include <musa_runtime_api.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <variant>
#include <vector>

#ifdef MUDNN_EMULATOR_OLDER
#define MUDNN_VERSION 3000
#else
#define MUDNN_VERSION 3300
#endif

// Declares a setter and the member that it sets.
#define MUDNN_SETTING(Setter, Type, member, initial) \
 public:                                             \
  Status Setter(Type value) {                        \
    member = value;                                  \
    return Status::SUCCESS;                          \
  }                                                  \
                                                     \
 protected:                                          \
  Type member = initial;                             \
                                                     \
 public:

// The same for a scalar that is given as a double or as an integer.
#define MUDNN_SCALAR(Setter, member)        \
  MUDNN_SETTING_AS(Setter, double, member)  \
  MUDNN_SETTING_AS(Setter, int64_t, member) \
 protected:                                 \
  Number member = int64_t{0};               \
                                            \
 public:
#define MUDNN_SETTING_AS(Setter, Type, member) \
  Status Setter(Type value) {                  \
    member = value;                            \
    return Status::SUCCESS;                    \
  }

namespace musa::dnn {

enum class Status {
  SUCCESS,
  INVALID_PARAMETER,
  NOT_INITIALIZED,
  ALLOC_FAILED,
  NOT_SUPPORTED,
  INTERNAL_ERROR,
  ARCH_MISMATCH,
  EXECUTION_FAILED
};

using MemoryHandler = std::unique_ptr<void, std::function<void(void*)>>;
using MemoryMaintainer = std::function<MemoryHandler(size_t)>;
using Number = std::variant<int64_t, double>;

class Handle {
 public:
  explicit Handle(int device) : device_(device) {}
  Handle(const Handle&) = delete;
  musaStream_t GetStream() const { return stream_; }
  MUDNN_SETTING(SetStream, musaStream_t, stream_, nullptr)
#ifndef MUDNN_EMULATOR_OLDER
  MUDNN_SETTING_AS(SetAllowTF32, bool, allow_tf32_)
#endif

 private:
  friend class Launch;
  int device_;
  bool allow_tf32_ = true;
};

class Tensor {
 public:
  // The 8-bit floats are from torch_musa's aten/utils/Utils.cpp.
  enum class Type {
    FLOAT,
    DOUBLE,
    HALF,
    BFLOAT16,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    BOOL,
    FP8_E4M3,
    FP8_E5M2
  };
  enum class Format { NCW, NCHW, NHWC, NCDHW, NDHWC, DHWCN };
  MUDNN_SETTING(SetAddr, const void*, address_, nullptr)
  MUDNN_SETTING(SetType, Type, type_, Type::FLOAT)
  MUDNN_SETTING(SetFormat, Format, format_, Format::NCHW)
  // The arrays are read when an operator runs.
  Status SetNdInfo(int64_t rank, const int64_t* sizes, const int64_t* strides);

 private:
  friend class Launch;
  int64_t rank_ = 0;
  const int64_t *sizes_ = nullptr, *strides_ = nullptr;
};

class Operator {
 public:
  Operator() = default;
  Operator(const Operator&) = delete;

 protected:
  using In = const Tensor&;
  using Out = Tensor&;
  using Scratch = const MemoryMaintainer&;
};

class Unary : public Operator {
 public:
  enum class Mode {
    IDENTITY,
    CAST,
    ABS,
    SQRT,
    RSQRT,
    EXP,
    LOG,
    LOG2,
    LOG10,
    LOG1P,
    SIN,
    COS,
    TAN,
    ACOS,
    ATAN,
    TANH,
    ERF,
    FLOOR,
    CEIL,
    ROUND,
    SIGMOID,
    SILU,
    RELU,
    MISH,
    HARDSWISH,
    GELU,
    GELU_TANH,
    IS_NAN,
    IS_INF,
    RECIPROCAL,
    SIGN,
    ADD,
    SUB,
    MUL,
    TRUEDIV,
    FLOORDIV,
    TRUNCATEDIV,
    FLOORMOD,
    TRUNCATEMOD,
    POW,
    MIN,
    MAX,
    EQ,
    NE,
    LT,
    LE,
    GT,
    GE,
    LEAKY_RELU,
    ELU,
    CLIP,
    HARDSIGMOID,
    SOFTPLUS
  };
  MUDNN_SETTING(SetMode, Mode, mode_, Mode::IDENTITY)
  MUDNN_SCALAR(SetAlpha, alpha_)
  MUDNN_SCALAR(SetBeta, beta_)
  Status Run(Handle&, Out out, In in) const;
};

class Binary : public Operator {
 public:
  enum class Mode {
    ADD,
    SUB,
    ADD_ALPHA,
    SUB_ALPHA,
    MUL,
    TRUEDIV,
    FLOORDIV,
    TRUNCATEDIV,
    FLOORMOD,
    TRUNCATEMOD,
    POW,
    MAX,
    MIN,
    EQ,
    NE,
    LT,
    LE,
    GT,
    GE,
    LOGICAL_AND,
    LOGICAL_OR,
    LOGICAL_XOR,
    SIGMOID_BW,
    TANH_BW,
    SILU_BW,
    GELU_NONE_BW,
    GELU_TANH_BW,
    THRESHOLD_BW,
    LEAKY_RELU_BW
  };
  MUDNN_SETTING(SetMode, Mode, mode_, Mode::ADD)
  MUDNN_SCALAR(SetAlpha, alpha_)
  Status Run(Handle&, Out out, In left, In right) const;
};

class Ternary : public Operator {
 public:
  enum class Mode { SELECT, ADDCMUL_ALPHA, ADDCDIV_ALPHA, CLAMP };
  MUDNN_SETTING(SetMode, Mode, mode_, Mode::SELECT)
  MUDNN_SCALAR(SetAlpha, alpha_)
  Status Run(Handle&, Out out, In a, In b, In c) const;
};

class Fill : public Operator {
 public:
  MUDNN_SCALAR(SetValue, value_)
  Status Run(Handle&, Out out) const;
  Status Run(Handle&, Out out, In mask) const;
};

class Reduce : public Operator {
 public:
  enum class Mode {
    ADD,
    MEAN,
    MAX,
    MIN,
    PROD,
    MUL,
    AND,
    OR,
    NORM,
#ifndef MUDNN_EMULATOR_OLDER
    VARIANCE,
    STD
#endif
  };
  MUDNN_SETTING(SetMode, Mode, mode_, Mode::ADD)
  MUDNN_SETTING(SetNormOrd, float, order_, 2)
  MUDNN_SETTING(SetCorrection, int, correction_, 1)
  Status SetDim(int count, const int* dims);
  Status Run(Handle&, Out out, In in, Scratch) const;
  Status RunWithIndices(Handle&, Out values, Out indices, In in, Scratch) const;
  Status RunIndices(Handle&, Out indices, In in, Scratch) const;

 private:
  std::vector<int64_t> dims_;
};

class Softmax : public Operator {
 public:
  enum class Mode { SOFTMAX, LOGSOFTMAX };
  enum class Algorithm { ACCURATE };
  MUDNN_SETTING(SetMode, Mode, mode_, Mode::SOFTMAX)
  MUDNN_SETTING(SetAlgorithm, Algorithm, algorithm_, Algorithm::ACCURATE)
  MUDNN_SETTING(SetDim, int, dim_, 0)
  Status Run(Handle&, Out out, In in) const;
#if defined(MUDNN_EMULATOR_OLDER) || defined(MUDNN_EMULATOR_LIBRARY)
  Status RunBwd(Handle&, Out dx, In y, In dy) const;
#endif
#ifndef MUDNN_EMULATOR_OLDER
  Status RunBwd(Handle&, Out dx, In y, In dy, Scratch) const;
#endif
};

class Cum : public Operator {
 public:
  enum class Mode { ADD, MUL };
  MUDNN_SETTING(SetMode, Mode, mode_, Mode::ADD)
  MUDNN_SETTING(SetDim, int, dim_, 0)
  Status Run(Handle&, Out out, In in, Scratch) const;
};

class Sort : public Operator {
 public:
  MUDNN_SETTING(SetDim, int, dim_, 0)
  MUDNN_SETTING(SetDescending, bool, descending_, false)
  MUDNN_SETTING(SetStable, bool, stable_, false)
  Status Run(Handle&, Out values, Out indices, In in, Scratch) const;
};

class TopK : public Operator {
 public:
  MUDNN_SETTING(SetK, int, k_, 1)
  MUDNN_SETTING(SetDim, int, dim_, 0)
  MUDNN_SETTING(SetLargest, bool, largest_, true)
  MUDNN_SETTING(SetSorted, bool, sorted_, true)
  Status Run(Handle&, Out values, Out indices, In in, Scratch) const;
};

class Concat : public Operator {
 public:
  MUDNN_SETTING(SetAxis, int, axis_, 0)
  Status Run(Handle&, Out out, int count, const Tensor* inputs) const;
};

class GatherX : public Operator {
 public:
  enum class Mode { GATHER, GATHER_ELEMENTS };
  MUDNN_SETTING(SetMode, Mode, mode_, Mode::GATHER)
  MUDNN_SETTING(SetAxis, int, axis_, 0)
  Status Run(Handle&, Out out, In index, In in) const;
};

class Scatter : public Operator {
 public:
  enum class Mode { UPDATE_ONLY, ADD };
  MUDNN_SETTING(SetMode, Mode, mode_, Mode::UPDATE_ONLY)
  Status Run(Handle&, Out target, In index, In source, int dim, Scratch) const;
};

class Convolution : public Operator {
 public:
  enum class ComputeMode { TENSOR, SCALAR };
  enum class Algorithm { IMPLICIT_GEMM, GEMM, DIRECT, WINOGRAD_NONFUSED };
  enum class AlgorithmBwdData { IMPLICIT_GEMM, GEMM, DIRECT, WINOGRAD_NONFUSED };
  enum class AlgorithmBwdFilter { IMPLICIT_GEMM, GEMM, DIRECT, WINOGRAD_NONFUSED };
  MUDNN_SETTING(SetComputeMode, ComputeMode, compute_mode_, ComputeMode::TENSOR)
  MUDNN_SETTING(SetGroups, int, groups_, 1)
  Status SetNdInfo(int rank, const int* pad, const int* stride, const int* dilation);
  Status GetRecommendForwardAlgorithm(Handle&, Algorithm&, In out, In in, In weight) const;
  Status GetRecommendBackwardDataAlgorithm(Handle&, AlgorithmBwdData&, In dx, In dy, In weight) const;
  Status GetRecommendBackwardFilterAlgorithm(Handle&, AlgorithmBwdFilter&, In dweight, In in, In dy) const;
  Status Run(Handle&, Out out, In in, In weight, Algorithm, Scratch) const;
  Status RunBwdData(Handle&, Out dx, In dy, In weight, AlgorithmBwdData, Scratch) const;
  Status RunBwdFilter(Handle&, Out dweight, In in, In dy, AlgorithmBwdFilter, Scratch) const;

 private:
  friend struct ConvolutionPlan;
  std::vector<int64_t> pad_, stride_, dilation_;
};

class MatMul : public Operator {
 public:
  MUDNN_SETTING(SetComputeMode, Convolution::ComputeMode, compute_mode_, Convolution::ComputeMode::TENSOR)
  MUDNN_SETTING(SetAlpha, double, alpha_, 1)
  MUDNN_SETTING(SetBeta, double, beta_, 0)
  MUDNN_SETTING(SetGamma, double, gamma_, 1)
  Status SetTranspose(bool a, bool b);
  Status Run(Handle&, Out d, In a, In b, Scratch) const;
  Status RunWithBiasAdd(Handle&, Out d, In a, In b, In c, In bias, Scratch) const;

 protected:
  int64_t rank_ = 2;
  bool transpose_a_ = false, transpose_b_ = false;
};

#ifndef MUDNN_EMULATOR_OLDER
// This and RunLt are from ScaledMatmulOut, in torch_musa's aten/ops/Matmul.cpp.
class MatMulLtParam {
 public:
  Status SetScale(const Tensor& a, const Tensor& b, const Tensor& c, const Tensor& d);
  MUDNN_SETTING(SetAmaxD, Tensor, amax_, Tensor())

 private:
  friend class BatchMatMul;
  Tensor a_, b_, c_, d_;
};
#endif

class BatchMatMul : public MatMul {
 public:
  BatchMatMul() { rank_ = 3; }
#ifndef MUDNN_EMULATOR_OLDER
  Status RunLt(Handle&, Out d, In a, In b, In c, In bias, const MatMulLtParam&, Scratch) const;
#endif
};

class TrailingNorm : public Operator {
 public:
  MUDNN_SETTING(SetEpsilon, double, epsilon_, 0)
  Status SetAxis(size_t count, const int* axes);

 protected:
  std::vector<int64_t> axes_;
};

class LayerNorm : public TrailingNorm {
 public:
  // From torch_musa's LayerNorm.cpp. The default is not on record.
  enum class VarMode { DIRECT, WELFORD };
#ifdef MUDNN_EMULATOR_OLDER
 private:
  VarMode var_mode_ = VarMode::WELFORD;

 public:
#else
  MUDNN_SETTING(SetVarMode, VarMode, var_mode_, VarMode::DIRECT)
#endif
  Status Run(Handle&, Out out, Out mean, Out rstd, In in, In gamma, In beta, Scratch) const;
  Status RunBwd(Handle&, Out dx, Out dgamma, Out dbeta, In dy, In in, In mean, In rstd, In gamma,
                Scratch) const;
};

class RMSNorm : public TrailingNorm {
 public:
  Status Run(Handle&, Out out, Out rstd, In in, In gamma) const;
  Status RunBwd(Handle&, Out dx, Out dgamma, In dy, In in, In rstd, In gamma, Scratch) const;
};

class GroupNorm : public Operator {
 public:
  MUDNN_SETTING(SetEpsilon, double, epsilon_, 0)
  MUDNN_SETTING(SetGroup, int, groups_, 1)
  MUDNN_SETTING(SetAxis, int, axis_, 1)
  Status Run(Handle&, Out out, Out mean, Out rstd, In in, In gamma, In beta) const;
};

class BatchNorm : public Operator {
 public:
  enum class Mode { PER_CHANNEL };
  MUDNN_SETTING(SetMode, Mode, mode_, Mode::PER_CHANNEL)
  MUDNN_SETTING(SetEpsilon, double, epsilon_, 0)
  MUDNN_SETTING(SetTraining, bool, training_, false)
  Status RunPure(Handle&, Out out, In in, In running_mean, In running_var, In gamma, In beta) const;
  Status RunComposite(Handle&, Out out, In in, Out running_mean, Out running_var, Out save_mean,
                      Out save_invstd, In gamma, In beta, double momentum, Scratch) const;
  Status RunBwd(Handle&, Out dx, Out dmean, Out dvar, Out dgamma, Out dbeta, In in, In dy, In mean, In invstd,
                In gamma, Scratch) const;
};

class Pooling : public Operator {
 public:
  enum class Mode {
    MAXPOOL,
    AVGPOOL_COUNT_PAD,
    AVGPOOL_COUNT_WITHOUT_PAD,
    ADAPTIVE_AVGPOOL,
    ADAPTIVE_MAXPOOL
  };
  MUDNN_SETTING(SetMode, Mode, mode_, Mode::MAXPOOL)
  MUDNN_SETTING(SetDivisor, int, divisor_, 0)
  Status SetNdInfo(int rank, const int* kernel, const int* pad, const int* stride, const int* dilation);
  Status Run(Handle&, Out out, In in, Out indices) const;
  Status RunBwd(Handle&, Out dx, In dy, In indices) const;

 private:
  friend struct PoolingPlan;
  std::vector<int64_t> kernel_, pad_, stride_, dilation_;
};

class ScaledDotProductAttention : public Operator {
 public:
  MUDNN_SETTING(SetComputeMode, Convolution::ComputeMode, compute_mode_, Convolution::ComputeMode::TENSOR)
  MUDNN_SETTING(SetEmbedDim, int64_t, embed_dim_, 0)
  MUDNN_SETTING(SetHeadsNum, int64_t, heads_, 0)
  MUDNN_SETTING(SetMaskMode, bool, padding_mask_, false)
  MUDNN_SETTING(SetDropoutP, double, dropout_, 0)
  MUDNN_SETTING(SetTraining, bool, training_, false)
  MUDNN_SETTING(SetCausal, bool, causal_, false)
#ifndef MUDNN_EMULATOR_OLDER
  MUDNN_SETTING_AS(SetScale, double, scale_)
#endif
  Status RunMath(Handle&, Out out, Out weights, In q, In k, In v, In mask, Out drop_mask, Scratch) const;
  Status RunMathBwd(Handle&, Out dq, Out dk, Out dv, Out dweights, In dout, In q, In k, In v, In weights,
                    In drop_mask, Scratch) const;
  Status RunFlash(Handle&, Out out, Out lse, In q, In k, In v, In mask, Out drop_mask, Scratch) const;
  Status RunFlashBwd(Handle&, Out dq, Out dk, Out dv, In dout, In q, In k, In v, In mask, In out, In lse,
                     In drop_mask, Scratch) const;

 private:
  friend struct AttentionPlan;
  std::variant<std::monostate, double> scale_;
};

class Dropout : public Operator {
 public:
  MUDNN_SETTING(SetP, double, probability_, 0)
  MUDNN_SETTING(SetScale, double, scale_, 1)
  MUDNN_SETTING(SetSeed, uint64_t, seed_, 0)
  MUDNN_SETTING(SetOffset, uint64_t, offset_, 0)
  Status RunDropout(Handle&, Out out, In in, Out mask) const;
  Status RunDropoutBwd(Handle&, Out dx, In dy, In mask) const;
};

}  // namespace musa::dnn

#undef MUDNN_SETTING
#undef MUDNN_SETTING_AS
#undef MUDNN_SCALAR
