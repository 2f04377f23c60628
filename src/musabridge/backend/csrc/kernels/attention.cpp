// Scaled dot-product attention: muDNN's flash form within its limits, its math form outside them.
#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/attention.h>

#include "mudnn.h"

namespace musabridge {
namespace {

using AttentionOp = dnn::ScaledDotProductAttention;

// The math form's weights, and any mask, are made for a few batch items at a time and never kept, so
// that memory does not grow with the square of the length.
constexpr int64_t kScoresAtOnce = int64_t{1} << 25;

template <class Op>
constexpr bool kHasScale = requires(Op op) { op.SetScale(1.0); };

template <class Op>
void set_scale(Op& op, std::optional<double> scale) {
  if constexpr (kHasScale<Op>) {
    if (scale) MUDNN(op.SetScale(*scale));
  } else {
    require(!scale);
  }
}

class Attention {
 public:
  explicit Attention(const AttentionInputs& inputs) : in_(inputs) {
    const Tensor &q = in_.query, &k = in_.key, &v = in_.value;
    const musaDeviceProp& card = device_properties();
    // Which corner muDNN's causal mask starts from is unrecorded, and only a square has just one.
    flash_ = q.element_size() == 2 && card.major * 10 + card.minor >= 22 && q.size(3) <= 128 &&
             v.size(3) == q.size(3) && (!in_.causal || q.size(2) == k.size(2));
    type_ = flash_ ? q.scalar_type() : at::kFloat;
    if (in_.bias.defined()) {
      mask_ = in_.bias.to(type_);
      if (guarded(Guard::masked_rows)) {
        dead_rows_ = mask_.amax(-1, true) == -INFINITY;
        mask_ = mask_.masked_fill(dead_rows_, 0);
      }
      mask_ = mask_.expand({q.size(0), q.size(1), q.size(2), k.size(2)});
    } else if (in_.causal && !flash_) {
      mask_ = at::arange(q.size(2), q.device()).unsqueeze(1) >= at::arange(k.size(2), q.device());
    }
    MUDNN(op_.SetComputeMode(compute_mode(type_)));
    MUDNN(op_.SetEmbedDim(q.size(1) * v.size(3)));
    MUDNN(op_.SetHeadsNum(q.size(1)));
    MUDNN(op_.SetMaskMode(false));
    MUDNN(op_.SetDropoutP(0));
    MUDNN(op_.SetTraining(true));
    if (flash_) MUDNN(op_.SetCausal(in_.causal));
    set_scale(op_, in_.scale);
  }

  void forward(const Tensor& out, const Tensor& logsumexp) {
    for_each_chunk([&](auto chunk) {
      Operand q(input(chunk(in_.query))), k(input(chunk(in_.key))), v(input(chunk(in_.value))),
          mask(mask_of(chunk)), no_dropout(none_);
      if (flash_) {
        MUDNN(op_.RunFlash(handle(), Operand(chunk(out)), Operand(chunk(logsumexp)), q, k, v, mask,
                           no_dropout, scratch()));
      } else {
        write_as(chunk(out), type_, [&](const Tensor& y) {
          MUDNN(op_.RunMath(handle(), Operand(y), Operand(scores_for(y)), q, k, v, mask, no_dropout,
                            scratch()));
        });
      }
    });
    if (dead_rows_.defined()) out.masked_fill_(dead_rows_, 0);
  }

  void backward(const std::array<Tensor, 3>& results, Tensor gradient, const Tensor& out,
                const Tensor& logsumexp) {
    if (dead_rows_.defined()) gradient = gradient.masked_fill(dead_rows_, 0);
    for_each_chunk([&](auto chunk) {
      Operand q(input(chunk(in_.query))), k(input(chunk(in_.key))), v(input(chunk(in_.value))),
          mask(mask_of(chunk)), no_dropout(none_);
      const Tensor dout = guarded(Guard::dense_flash_gradient) ? input(chunk(gradient)) : chunk(gradient);
      if (flash_) {
        MUDNN(op_.RunFlashBwd(handle(), Operand(chunk(results[0])), Operand(chunk(results[1])),
                              Operand(chunk(results[2])), Operand(dout), q, k, v, mask, Operand(chunk(out)),
                              Operand(chunk(logsumexp)), no_dropout, scratch()));
        return;
      }
      Operand weights(scores_for(dout));
      MUDNN(op_.RunMath(handle(), Operand(at::empty_like(dout)), weights, q, k, v, mask, no_dropout,
                        scratch()));
      const auto like = [&](const Tensor& x) { return at::empty(chunk(x).sizes(), dout.options()); };
      const std::array parts = {like(in_.query), like(in_.key), like(in_.value)};
      MUDNN(op_.RunMathBwd(handle(), Operand(parts[0]), Operand(parts[1]), Operand(parts[2]),
                           Operand(scores_for(dout)), Operand(dout), q, k, v, weights, no_dropout,
                           scratch()));
      for (int i : {0, 1, 2}) copy_values(chunk(results[i]), parts[i], true);
    });
  }

 private:
  template <class Body>
  void for_each_chunk(Body body) const {
    const int64_t batch = in_.query.size(0), scores = in_.query.size(1) * in_.query.size(2) * in_.key.size(2);
    const int64_t step = flash_ && !mask_.defined() ? batch : std::max<int64_t>(1, kScoresAtOnce / scores);
    for (int64_t start = 0; start < batch; start += step)
      body([=](const Tensor& x) { return x.slice(0, start, start + step); });
  }

  // The flash form reads strided operands in place, but not broadcast ones.
  Tensor input(const Tensor& x) const {
    const bool broadcast = std::find(x.strides().begin(), x.strides().end(), 0) != x.strides().end();
    return flash_ && !broadcast && x.stride(3) == 1 ? x : dense(x, type_);
  }

  template <class Chunk>
  Tensor mask_of(Chunk chunk) const {
    return !mask_.defined() ? none_ : mask_.dim() == 2 ? mask_ : chunk(mask_).contiguous();
  }

  Tensor scores_for(const Tensor& y) const {
    return at::empty({y.size(0), y.size(1), y.size(2), in_.key.size(2)}, y.options());
  }

  const AttentionInputs& in_;
  AttentionOp op_;
  bool flash_;
  ScalarType type_;
  Tensor mask_, dead_rows_, none_ = at::empty({0}, at::device(kMusa).dtype(at::kBool));
};

// As on CUDA, the result keeps the query's order of heads and positions, so that views of it work alike.
Tensor empty_in_order_of(const Tensor& x, int64_t width) {
  if (x.stride(1) >= x.stride(2)) return at::empty({x.size(0), x.size(1), x.size(2), width}, x.options());
  return at::empty({x.size(0), x.size(2), x.size(1), width}, x.options()).transpose(1, 2);
}

// Dropout goes to torch's own composition: muDNN's could not be seeded from our generator.
int64_t choose_attention(const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Tensor>& mask,
                         double dropout, bool causal, std::optional<double> scale, bool grouped) {
  bool fused =
      dropout == 0 && (!scale || kHasScale<AttentionOp>) && (!mask || (!mask->requires_grad() && !causal)) &&
      Dtypes{at::kFloat, at::kHalf, at::kBFloat16}.has(q.scalar_type()) &&
      (at::globalContext().userEnabledFlashSDP() || at::globalContext().userEnabledMemEfficientSDP() ||
       at::globalContext().userEnabledCuDNNSDP() || at::globalContext().userEnabledOverrideableSDP());
  for (const Tensor& x : {q, k, v})
    fused = fused && !x.is_nested() && x.dim() == 4 && x.sym_numel() > 0 && x.sym_size(0) == q.sym_size(0);
  fused = fused && k.sym_size(1) == v.sym_size(1) && k.sym_size(2) == v.sym_size(2) &&
          k.sym_size(3) == q.sym_size(3) &&
          (grouped ? q.sym_size(1) % k.sym_size(1) == 0 : q.sym_size(1) == k.sym_size(1));
  return static_cast<int64_t>(fused ? at::SDPBackend::overrideable : at::SDPBackend::math);
}

}  // namespace

void attend(Call& call, const AttentionInputs& inputs) {
  const Tensor& q = inputs.query;
  const Tensor out = empty_in_order_of(q, inputs.value.size(3)),
               logsumexp = at::zeros(q.sizes().slice(0, 3), q.options().dtype(at::kFloat));
  Attention(inputs).forward(out, logsumexp);
  const auto unused = [&] { return at::empty({}, q.options().dtype(at::kLong)); };
  call.give(
      {out, logsumexp, Tensor(), Tensor(), q.size(2), inputs.key.size(2), unused(), unused(), Tensor()});
}

void attend_backward(Call& call, const AttentionInputs& inputs, const Tensor& gradient, const Tensor& out,
                     const Tensor& logsumexp) {
  const auto like = [](const Tensor& x) { return empty_in_order_of(x, x.size(3)); };
  const std::array results = {like(inputs.query), like(inputs.key), like(inputs.value)};
  Attention(inputs).backward(results, gradient, out, logsumexp);
  call.give({results[0], results[1], results[2], Tensor()});
}

void register_attention() {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(&choose_attention);
}

}  // namespace musabridge
