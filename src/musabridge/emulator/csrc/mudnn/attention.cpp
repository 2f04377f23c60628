// ScaledDotProductAttention. Dropout is refused: no caller shows how it would be seeded.
#include <ATen/SDPBackend.h>

#include "launch.h"

namespace musa::dnn {

struct AttentionPlan {
  AttentionPlan(const ScaledDotProductAttention& op, const Launch& launch, bool flash, const Tensor& q_in,
                const Tensor& k_in, const Tensor& v_in, const Tensor& mask_in)
      : q(flash ? launch.strided(q_in) : launch.dense(q_in)),
        k(flash ? launch.strided(k_in) : launch.dense(k_in)),
        v(flash ? launch.strided(v_in) : launch.dense(v_in)),
        mask(launch.dense(mask_in, true)),
        causal(flash && op.causal_),
        tf32(launch.tf32(op.compute_mode_)) {
    valid(q.dim() == 4 && k.dim() == 4 && v.dim() == 4 && q.size(1) % k.size(1) == 0);
    valid(op.heads_ == q.size(1) && op.embed_dim_ == q.size(1) * v.size(3));
    supported(is_network_type(q) && op.dropout_ == 0 && !op.padding_mask_);
    supported(!flash || (q.element_size() == 2 && q.size(3) <= 128 && v.size(3) <= 128));
    const double* chosen = std::get_if<double>(&op.scale_);
    scale = chosen ? *chosen : 1 / std::sqrt(q.size(3));
  }

  // Keys or values with one head for each head of the query, and the way back for their gradients.
  at::Tensor spread(const at::Tensor& x) const {
    if (x.size(1) == q.size(1)) return x;
    return x.unsqueeze(2).expand({-1, -1, q.size(1) / x.size(1), -1, -1}).flatten(1, 2);
  }
  at::Tensor gathered(const at::Tensor& x) const {
    return x.size(1) == k.size(1) ? x : x.unflatten(1, {k.size(1), -1}).sum(2);
  }

  at::Tensor product(const at::Tensor& a, const at::Tensor& b) const {
    const Precision rounded(tf32);
    return at::matmul(rounded(a.to(at::kFloat)), rounded(b.to(at::kFloat)));
  }

  // A row that is wholly masked becomes NaN in the softmax: nothing records that hardware does better.
  at::Tensor scores() const {
    at::Tensor scores = product(q.to(at::kFloat) * scale, spread(k).mT());
    if (causal)
      scores.masked_fill_(at::ones(scores.sizes().slice(2), q.options().dtype(at::kBool)).triu(1), -INFINITY);
    if (!mask.defined()) return scores;
    return mask.scalar_type() == at::kBool ? scores.masked_fill_(mask.logical_not(), -INFINITY)
                                           : scores.add_(mask);
  }

  Results gradients(const at::Tensor& dout, const at::Tensor& weights) const {
    const at::Tensor dscores =
        at::_softmax_backward_data(product(dout, spread(v).mT()), weights.to(at::kFloat), 3, at::kFloat);
    return {product(dscores, spread(k)).mul_(scale), product(dscores.mT(), q).mul_(scale),
            product(weights.mT(), dout)};
  }

  void store(at::TensorList outputs, c10::function_ref<Results()> gradients) const {
    compute_into(outputs, [&]() -> Results {
      const Results each = gradients();
      return {each[0], gathered(each[1]), gathered(each[2])};
    });
  }

  // Whether ATen's own fused kernels, which spare the score matrix, give the same answer.
  bool fusable() const {
    if (MUSABRIDGE_TORCH_VERSION < 208 && !q.is_cuda()) return false;  // It rounds the scores to 16 bits.
    return (!mask.defined() || (mask.dtype() == q.dtype() && !causal && prefers_cudnn())) &&
           q.size(3) == v.size(3) && q.size(3) % 8 == 0 && (!causal || q.size(2) == k.size(2)) &&
           q.stride(3) == 1 && k.stride(3) == 1 && v.stride(3) == 1 && aligned(q) && aligned(k) && aligned(v);
  }
  std::optional<at::Tensor> bias() const { return mask.defined() ? std::optional(mask) : std::nullopt; }
  // As CUDA programs get it, so that timings compare.
  bool prefers_cudnn() const {
    return q.is_cuda() && at::_fused_sdp_choice(q, k, v, bias(), 0, causal, scale, k.size(1) != q.size(1)) ==
                              static_cast<int64_t>(at::SDPBackend::cudnn_attention);
  }
  static bool aligned(const at::Tensor& x) {
    return reinterpret_cast<uintptr_t>(x.data_ptr()) % 16 == 0 &&
           (x.stride(0) | x.stride(1) | x.stride(2)) % 8 == 0;
  }

  at::Tensor q, k, v, mask;
  bool causal, tf32;
  double scale;
};

using Attention = ScaledDotProductAttention;

Status Attention::RunMath(Handle& handle, Out out, Out weights_out, In q, In k, In v, In mask, Out,
                          Scratch scratch) const {
  return run(handle, &scratch, [&](const Launch& launch) {
    at::Tensor y = launch.dense(out), weights = launch.dense(weights_out);
    return [=, p = AttentionPlan(*this, launch, false, q, k, v, mask)]() mutable {
      weights.scalar_type() == at::kFloat ? at::_softmax_out(weights, p.scores(), 3, false)
                                          : weights.copy_(p.scores().softmax(3));
      y.copy_(p.product(weights, p.spread(p.v)));
    };
  });
}

Status Attention::RunMathBwd(Handle& handle, Out dq, Out dk, Out dv, Out, In dout_in, In q, In k, In v,
                             In weights_in, In, Scratch scratch) const {
  return run(handle, &scratch, [&](const Launch& launch) {
    const std::array outputs = {launch.dense(dq), launch.dense(dk), launch.dense(dv)};
    const at::Tensor dout = launch.dense(dout_in), weights = launch.dense(weights_in);
    return [=, p = AttentionPlan(*this, launch, false, q, k, v, Tensor())] {
      p.store(outputs, [&] { return p.gradients(dout, weights); });
    };
  });
}

Status Attention::RunFlash(Handle& handle, Out out, Out lse_out, In q, In k, In v, In mask, Out,
                           Scratch scratch) const {
  return run(handle, &scratch, [&](const Launch& launch) {
    const at::Tensor y = launch.strided(out), lse = launch.dense(lse_out);
    valid(lse.scalar_type() == at::kFloat);
    require_aligned(launch.strided(q));
    return [=, p = AttentionPlan(*this, launch, true, q, k, v, mask)] {
      compute_into({y, lse}, [&]() -> Results {
        if (!p.fusable()) {
          const at::Tensor scores = p.scores();
          return {p.product(scores.softmax(3), p.spread(p.v)), scores.logsumexp(3)};
        }
        if (p.prefers_cudnn())
          return first<2>(at::_scaled_dot_product_cudnn_attention(p.q, p.k, p.v, p.bias(), true, 0, p.causal,
                                                                  false, p.scale));
        if (y.is_cuda())
          return first<2>(
              at::_scaled_dot_product_flash_attention(p.q, p.k, p.v, 0, p.causal, false, p.scale));
        return first<2>(at::_scaled_dot_product_flash_attention_for_cpu(p.q, p.spread(p.k), p.spread(p.v), 0,
                                                                        p.causal, {}, p.scale));
      });
    };
  });
}

Status Attention::RunFlashBwd(Handle& handle, Out dq, Out dk, Out dv, In dout_in, In q, In k, In v, In mask,
                              In out, In lse_in, In, Scratch scratch) const {
  return run(handle, &scratch, [&](const Launch& launch) {
    const std::array outputs = {launch.strided(dq), launch.strided(dk), launch.strided(dv)};
    const at::Tensor dout = launch.strided(dout_in), y = launch.strided(out), lse = launch.dense(lse_in);
    supported(std::find(dout.strides().begin(), dout.strides().end(), 0) == dout.strides().end());
    return [=, p = AttentionPlan(*this, launch, true, q, k, v, mask)] {
      p.store(outputs, [&]() -> Results {
        if (!p.fusable()) return p.gradients(dout, (p.scores() - lse.unsqueeze(3)).exp_());
        if (p.prefers_cudnn() && (p.mask.defined() || dout.strides() == y.strides())) {
          const at::Tensor like_y = dout.strides() == y.strides() ? dout : at::empty_like(y).copy_(dout);
          const at::Tensor no_seed = at::empty({}, y.options().dtype(at::kLong));
          return first<3>(at::_scaled_dot_product_cudnn_attention_backward(
              like_y, p.q, p.k, p.v, y, lse.unsqueeze(3), no_seed, no_seed, p.mask, {}, {}, p.q.size(2),
              p.k.size(2), 0, p.causal, p.scale));
        }
        if (y.is_cuda()) {
          const at::Tensor no_seed = at::empty({2}, y.options().dtype(at::kUInt64));
          return first<3>(at::_scaled_dot_product_flash_attention_backward(
              dout, p.q, p.k, p.v, y, lse, {}, {}, p.q.size(2), p.k.size(2), 0, p.causal, no_seed, no_seed,
              p.scale));
        }
        return first<3>(at::_scaled_dot_product_flash_attention_for_cpu_backward(
            dout, p.q, p.spread(p.k), p.spread(p.v), y, lse, 0, p.causal, {}, p.scale));
      });
    };
  });
}

}  // namespace musa::dnn
