// Scaled dot-product attention: muDNN's flash form within its limits, its math form outside them.
#include <ATen/SDPBackend.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/transformers/attention.h>
#include <c10/util/Synchronized.h>

#include <set>

#include "mudnn.h"

namespace musabridge {
namespace {

using AttentionOp = dnn::ScaledDotProductAttention;

// The math form's weights, and any mask, are made a tile at a time and never kept, so that memory does not
// grow with the square of the length.
constexpr int64_t kScoresAtOnce = int64_t{1} << 26;
// Short tiles let causal attention skip most of the keys that it would only mask.
constexpr int64_t kCausalRows = 128;

template <class Op>
constexpr bool kHasScale = requires(Op op) { op.SetScale(1.0); };

template <class Op>
void set_scale(Op& op, std::optional<double> scale) {
  if constexpr (kHasScale<Op>) {
    if (scale) MUDNN(op.SetScale(*scale));
  } else {
    TORCH_CHECK_NOT_IMPLEMENTED(!scale, "This muDNN cannot set the scale of attention.");
  }
}

// As on CUDA, a result keeps its operand's order of dimensions, which views and compiled code count on.
Tensor empty_in_order_of(const Tensor& x, int64_t width, ScalarType type) {
  if (width == x.size(3)) {
    if (Tensor like = at::empty_like(x, type); like.stride(3) == 1) return like;
  }
  if (x.stride(1) >= x.stride(2))
    return at::empty({x.size(0), x.size(1), x.size(2), width}, x.options().dtype(type));
  return at::empty({x.size(0), x.size(2), x.size(1), width}, x.options().dtype(type)).transpose(1, 2);
}

bool suits_flash(const AttentionInputs& in) {
  const musaDeviceProp& card = device_properties();
  // Which corner muDNN's causal mask starts from is unrecorded, and only a square has just one.
  return in.query.element_size() == 2 && card.major * 10 + card.minor >= 22 && in.query.size(3) <= 128 &&
         in.value.size(3) == in.query.size(3) && (!in.causal || in.query.size(2) == in.key.size(2));
}

// Our own kernel is the next route. It pays from this size on. A symbolic size is not asked, since that would
// pin it.
bool suits_kernel(const Tensor& q, const Tensor& k) {
  constexpr int64_t kFewestScores = int64_t{1} << 22;
  const auto scores = (q.sym_size(0) * q.sym_size(1) * q.sym_size(2) * k.sym_size(2)).maybe_as_int();
  return scores >= kFewestScores &&
         kernel_route().serves(aten_operator("_scaled_dot_product_fused_attention_overrideable"));
}

// Some batch items, some of their queries, and the keys that those can see.
struct Tile {
  int64_t item, end_item, row, end_row, end_key;

  static Tensor part(const Tensor& x, int64_t dim, int64_t begin, int64_t end) {
    return begin == 0 && end >= x.size(dim) ? x : x.slice(dim, begin, end);
  }
  Tensor queries(const Tensor& x) const { return part(part(x, 0, item, end_item), 2, row, end_row); }
  Tensor keys(const Tensor& x) const { return part(part(x, 0, item, end_item), 2, 0, end_key); }
  Tensor scores_for(const Tensor& y) const {
    return at::empty({y.size(0), y.size(1), y.size(2), end_key}, y.options());
  }
};

class Attention {
 public:
  Attention(const AttentionInputs& inputs, bool may_flash) : in_(inputs) {
    const Tensor &q = in_.query, &k = in_.key;
    flash_ = may_flash && suits_flash(in_);
    type_ = flash_ ? q.scalar_type() : at::kFloat;
    if (in_.bias.defined()) {
      bias_ = distinct(in_.bias).to(type_);
      if (guarded(Guard::masked_rows)) {
        dead_rows_ = bias_.amax(-1, true) == -INFINITY;
        bias_ = bias_.masked_fill(dead_rows_, 0);
      }
      bias_ = bias_.expand({q.size(0), q.size(1), q.size(2), k.size(2)});
      // torch_musa too gives the flash form a mask whose leading dimensions may have the size 1.
      if (flash_) bias_ = distinct(bias_).expand({-1, -1, -1, k.size(2)}).contiguous();
    }
  }

  void forward(const Tensor& out, const Tensor& logsumexp) {
    for_each_tile([&](const Tile& tile, Operand& q, Operand& k, Operand& v, Operand& mask) {
      if (flash_) {
        run([](AttentionOp& op, auto&... all) { MUDNN(op.RunFlash(handle(), all..., scratch())); },
            Operand(tile.queries(out)), Operand(tile.queries(logsumexp)), q, k, v, mask);
        return;
      }
      write_as(tile.queries(out), type_,
               [&](const Tensor& y) { run_math(Operand(y), Operand(tile.scores_for(y)), q, k, v, mask); });
    });
    if (!flash_) logsumexp.zero_();
    if (dead_rows_.defined()) out.masked_fill_(dead_rows_, 0);
  }

  std::array<Tensor, 3> backward(Tensor gradient, const Tensor& out, const Tensor& logsumexp) {
    if (dead_rows_.defined()) gradient = gradient.masked_fill(dead_rows_, 0);
    const auto like = [&](const Tensor& x) { return empty_in_order_of(x, x.size(3), type_); };
    const Tensor dq = like(in_.query), dk = like(in_.key), dv = like(in_.value);
    // Every tile of queries adds to the gradients of the keys and values.
    if (!flash_) dk.zero_(), dv.zero_();
    for_each_tile([&](const Tile& tile, Operand& q, Operand& k, Operand& v, Operand& mask) {
      const Tensor dout =
          guarded(Guard::dense_flash_gradient) ? input(tile.queries(gradient)) : tile.queries(gradient);
      std::array parts = {tile.queries(dq), tile.keys(dk), tile.keys(dv)};
      if (flash_) {
        run([](AttentionOp& op, auto&... all) { MUDNN(op.RunFlashBwd(handle(), all..., scratch())); },
            Operand(parts[0]), Operand(parts[1]), Operand(parts[2]), Operand(dout), q, k, v, mask,
            Operand(tile.queries(out)), Operand(tile.queries(logsumexp)));
        return;
      }
      Operand weights(tile.scores_for(dout));
      run_math(Operand(at::empty_like(dout)), weights, q, k, v, mask);
      for (Tensor& part : parts) part = at::empty(part.sizes(), part.options());
      run([](AttentionOp& op, auto&... all) { MUDNN(op.RunMathBwd(handle(), all..., scratch())); },
          Operand(parts[0]), Operand(parts[1]), Operand(parts[2]), Operand(tile.scores_for(dout)),
          Operand(dout), q, k, v, weights);
      tile.queries(dq).copy_(parts[0]);
      tile.keys(dk).add_(parts[1]);
      tile.keys(dv).add_(parts[2]);
    });
    const ScalarType type = in_.query.scalar_type();
    return {dq.to(type), dk.to(type), dv.to(type)};
  }

 private:
  // Every form ends with the mask of dropout, which is not used.
  void run(auto form, const auto&... operands) const {
    submit(
        [form, type = type_, flash = flash_, causal = in_.causal, scale = in_.scale,
         heads = in_.query.size(1), width = in_.value.size(3)](auto&... descriptors) {
          AttentionOp op;
          MUDNN(op.SetComputeMode(compute_mode(type)));
          MUDNN(op.SetEmbedDim(heads * width));
          MUDNN(op.SetHeadsNum(heads));
          MUDNN(op.SetMaskMode(false));
          MUDNN(op.SetDropoutP(0));
          MUDNN(op.SetTraining(true));
          if (flash) MUDNN(op.SetCausal(causal));
          set_scale(op, scale);
          form(op, descriptors...);
        },
        operands..., Operand(none_));
  }

  void run_math(const auto&... operands) const {
    run([](AttentionOp& op, auto&... all) { MUDNN(op.RunMath(handle(), all..., scratch())); }, operands...);
  }

  template <class Body>
  void for_each_tile(Body body) const {
    const int64_t batch = in_.query.size(0), heads = in_.query.size(1), length = in_.query.size(2),
                  keys = in_.key.size(2);
    const int64_t rows =
        flash_ ? length
               : std::clamp<int64_t>(kScoresAtOnce / (heads * keys), 1, in_.causal ? kCausalRows : length);
    const int64_t items = flash_ ? batch : std::max<int64_t>(1, kScoresAtOnce / (heads * rows * keys));
    for (int64_t row = 0; row < length; row += rows) {
      const int64_t end_row = std::min(row + rows, length),
                    seen = in_.causal ? std::min(end_row, keys) : keys;
      Tensor causal_mask = none_;
      if (in_.causal && !flash_)
        causal_mask =
            at::arange(row, end_row, none_.device()).unsqueeze(1) >= at::arange(seen, none_.device());
      for (int64_t item = 0; item < batch; item += items) {
        const Tile tile = {item, item + items, row, end_row, seen};
        Operand q(input(tile.queries(in_.query))), k(input(tile.keys(in_.key))),
            v(input(tile.keys(in_.value)));
        Operand mask(bias_.defined() ? tile.queries(bias_).contiguous() : causal_mask);
        body(tile, q, k, v, mask);
      }
    }
  }

  // The flash form reads strided operands in place, but not broadcast ones.
  Tensor input(const Tensor& x) const {
    const bool broadcast = std::find(x.strides().begin(), x.strides().end(), 0) != x.strides().end();
    return flash_ && !broadcast && x.stride(3) == 1 ? x : dense(x, type_);
  }

  const AttentionInputs& in_;
  bool flash_;
  ScalarType type_;
  Tensor bias_, dead_rows_, none_ = at::empty({0}, at::device(kMusa).dtype(at::kBool));
};

// The CPU has no kernel for these operators, so where muDNN refuses the flash form, the next route is the
// math form. That leaves no logsumexp, so from then on these sizes and their gradients always take it.
void in_accepted_form(const AttentionInputs& inputs, c10::function_ref<void(Attention&&)> work) {
  using Sizes = std::array<int64_t, 5>;
  static auto& refused = *new c10::Synchronized<std::set<Sizes>>;
  const Tensor& q = inputs.query;
  const Sizes sizes = {q.size(0), q.size(1), q.size(2), q.size(3), inputs.key.size(2)};
  if (!refused.withLock([&](const auto& known) { return known.contains(sizes); })) {
    try {
      return work(Attention(inputs, true));
    } catch (const VendorFailure& failure) {
      if (!failure.is_refusal || !guarded(Guard::refusal_passes_on)) throw;
      refused.withLock([&](auto& known) { known.insert(sizes); });
    }
  }
  try {
    work(Attention(inputs, false));
  } catch (VendorFailure& failure) {
    failure.is_refusal = false;
    throw;
  }
}

// Dropout and a mask's gradient need our kernel, or else torch's own composition. muDNN's dropout cannot be
// seeded from our generator, and its flash form ignores dropout in the gradient.
int64_t choose_attention(const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Tensor>& mask,
                         double dropout, bool causal, std::optional<double> scale, bool grouped) {
  bool fused =
      dropout >= 0 && dropout < 1 && (!scale || kHasScale<AttentionOp>) &&
      (!mask || (!causal && mask->sym_numel() > 0)) &&
      Dtypes{at::kFloat, at::kHalf, at::kBFloat16}.has(q.scalar_type()) &&
      (at::globalContext().userEnabledFlashSDP() || at::globalContext().userEnabledMemEfficientSDP() ||
       at::globalContext().userEnabledCuDNNSDP() || at::globalContext().userEnabledOverrideableSDP());
  for (const Tensor& x : {q, k, v})
    fused = fused && !x.is_nested() && x.dim() == 4 && x.sym_numel() > 0 && x.sym_size(0) == q.sym_size(0);
  fused = fused && k.sym_size(1) == v.sym_size(1) && k.sym_size(2) == v.sym_size(2) &&
          k.sym_size(3) == q.sym_size(3) &&
          (grouped ? q.sym_size(1) % k.sym_size(1) == 0 : q.sym_size(1) == k.sym_size(1));
  fused = fused && ((dropout == 0 && !(mask && mask->requires_grad())) || suits_kernel(q, k));
  return static_cast<int64_t>(fused ? at::SDPBackend::overrideable : at::SDPBackend::math);
}

}  // namespace

void attend(Call& call, const AttentionInputs& inputs) {
  const Tensor& q = inputs.query;
  require(suits_flash(inputs) || !suits_kernel(q, inputs.key));
  const Tensor out = empty_in_order_of(q, inputs.value.size(3), q.scalar_type()),
               logsumexp = at::empty(q.sizes().slice(0, 3), q.options().dtype(at::kFloat));
  in_accepted_form(inputs, [&](Attention&& attention) { attention.forward(out, logsumexp); });
  const auto unused = [&] { return at::empty({}, q.options().dtype(at::kLong)); };
  call.give(
      {out, logsumexp, Tensor(), Tensor(), q.size(2), inputs.key.size(2), unused(), unused(), Tensor()});
}

void attend_backward(Call& call, const AttentionInputs& inputs, const Tensor& gradient, const Tensor& out,
                     const Tensor& logsumexp) {
  require(suits_flash(inputs) || !suits_kernel(inputs.query, inputs.key));
  in_accepted_form(inputs, [&](Attention&& attention) {
    const auto [dq, dk, dv] = attention.backward(gradient, out, logsumexp);
    call.give({dq, dk, dv, Tensor()});
  });
}

void register_attention() {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(&choose_attention);
}

}  // namespace musabridge
