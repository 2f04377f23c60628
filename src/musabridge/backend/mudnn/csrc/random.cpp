// muRAND, and muDNN's Dropout. Each draw has a seed of its own, taken from torch's generator.
#include <murand.h>

#include "csrc/runtime/graph.h"
#include "mudnn.h"

#define MURAND(call)                                                                               \
  if (const murandStatus_t status = (call); status != MURAND_STATUS_SUCCESS) throw VendorFailure { \
      {}, #call, c10::str("muRAND status ", static_cast<int>(status))                              \
    }

namespace musabridge {
namespace {

murandGenerator_t seeded(const OptionalGenerator& generator) {
  ++launches;
  thread_local murandGenerator_t engines[kMaxDevices] = {};
  const c10::Stream stream = current_stream();
  murandGenerator_t& engine = engines[stream.device_index()];
  if (!engine) MURAND(murandCreateGenerator(&engine, MURAND_RNG_PSEUDO_PHILOX4_32_10));
  MURAND(murandSetStream(engine, handle_of(stream)));
  MURAND(murandSetPseudoRandomGeneratorSeed(engine, next_seed(generator)));
  MURAND(murandSetGeneratorOffset(engine, 0));
  return engine;
}

// Fills a dense tensor. In a graph the draw comes before each replay, and gives what it would give eagerly.
template <class Draw>
void draw(const Tensor& out, const OptionalGenerator& generator, Draw fill) {
  Graph* graph = Graph::capturing();
  if (!graph) return fill(out, generator);
  const auto refill = [fill, shared = share_state(generator)](const Tensor& own) { fill(own, shared); };
  copy_values(out, graph->refilled(out.sizes(), out.scalar_type(), refill), true);
}

// `generate` takes an engine, an address and a count.
template <class Generate>
void draw_with_murand(const Tensor& out, const OptionalGenerator& generator, Generate generate) {
  draw(out, generator, [generate](const Tensor& x, const OptionalGenerator& generator) {
    take_step({{x}}, [generate, generator, count = x.numel()](void* const* addresses) {
      MURAND(generate(seeded(generator), *addresses, count));
    });
  });
}

void run_dropout(const Tensor& y, const Tensor& x, const Tensor& mask, double probability,
                 const OptionalGenerator& generator) {
  submit(
      [=](auto&... operands) {
        dnn::Dropout op;
        MUDNN(op.SetP(probability));
        MUDNN(op.SetScale(1 / (1 - probability)));
        MUDNN(op.SetSeed(next_seed(generator)));
        MUDNN(op.SetOffset(uint64_t{0}));
        MUDNN(op.RunDropout(handle(), operands...));
      },
      Operand(y, {y.numel()}), Operand(x.contiguous(), {y.numel()}), Operand(mask, {y.numel()}));
}

void apply_mask(const Tensor& y, const Tensor& x, const Tensor& mask, double scale) {
  submit(
      [=](auto&... operands) {
        dnn::Dropout op;
        MUDNN(op.SetP(1 - 1 / scale));
        MUDNN(op.SetScale(scale));
        MUDNN(op.RunDropoutBwd(handle(), operands...));
      },
      Operand(y, {y.numel()}), Operand(x.contiguous(), {y.numel()}), Operand(mask.contiguous(), {y.numel()}));
}

Tensor draws_for(const Tensor& out, int64_t count) {
  return at::empty({count}, out.options().dtype(out.scalar_type() == at::kDouble ? at::kDouble : at::kFloat));
}

// In (0, 1].
Tensor shares_for(const Tensor& out, const OptionalGenerator& generator) {
  const Tensor u = draws_for(out, out.numel());
  draw_with_murand(u, generator,
                   [is_double = u.scalar_type() == at::kDouble](auto engine, void* to, size_t count) {
                     return is_double ? murandGenerateUniformDouble(engine, static_cast<double*>(to), count)
                                      : murandGenerateUniform(engine, static_cast<float*>(to), count);
                   });
  return u.view(out.sizes());
}

// The largest integer up to which the type holds every one.
int64_t largest_integer(ScalarType type) {
  // clang-format off
  switch (type) {
    case at::kBool: return 1;
    case at::kByte: return UINT8_MAX;
    case at::kBFloat16: return 1 << 8;
    case at::kHalf: return 1 << 11;
    case at::kFloat: return 1 << 24;
    case at::kDouble: return int64_t{1} << 53;
    default: return INT64_MAX >> (64 - 8 * c10::elementSize(type));
  }
  // clang-format on
}

}  // namespace

void draw_uniform(const Tensor& out, double from, double to, const OptionalGenerator& generator) {
  require(from <= to &&
          at::scalar_tensor(to - from, at::kDouble).to(out.scalar_type()).isfinite().item<bool>());
  if (nothing_to_do(out)) return;
  const Tensor u = shares_for(out, generator);
  if (from != 0 || to != 1) u.mul_(to - from).add_(from);
  copy_values(out, u, true);
  // This follows the conversion, because rounding can also produce the upper bound.
  if (guarded(Guard::uniform_excludes_end)) out.masked_fill_(out >= to, from);
}

void draw_bernoulli(const Tensor& out, double probability, const OptionalGenerator& generator) {
  require(probability >= 0 && probability <= 1);
  if (nothing_to_do(out)) return;
  const Tensor u = shares_for(out, generator);
  unary(out, u.scalar_type(), dnn::Unary::Mode::LE, u, probability);
}

void draw_normal(const Tensor& out, double mean, double deviation, const OptionalGenerator& generator) {
  require(deviation >= 0);
  if (nothing_to_do(out)) return;
  const Tensor z = draws_for(out, out.numel() + (guarded(Guard::even_normal_count) ? out.numel() % 2 : 0));
  draw_with_murand(
      z, generator, [=, is_double = z.scalar_type() == at::kDouble](auto engine, void* to, size_t count) {
        return is_double
                   ? murandGenerateNormalDouble(engine, static_cast<double*>(to), count, mean, deviation)
                   : murandGenerateNormal(engine, static_cast<float*>(to), count, static_cast<float>(mean),
                                          static_cast<float>(deviation));
      });
  copy_values(out, z.narrow(0, 0, out.numel()).view(out.sizes()), true);
}

void draw_integers(const Tensor& out, int64_t from, std::optional<int64_t> to,
                   const OptionalGenerator& generator) {
  const int64_t largest = largest_integer(out.scalar_type());
  require(from >= (c10::isSignedType(out.scalar_type()) ? -largest : 0) &&
          (!to || (from < *to && *to - 1 <= largest)) && from <= largest);
  const uint64_t range = static_cast<uint64_t>(to ? *to - 1 : largest) - static_cast<uint64_t>(from) + 1;
  // Beyond this the remainder below would favour the low values noticeably.
  require(range <= uint64_t{1} << 54 || (from == 0 && range >= INT64_MAX));
  if (nothing_to_do(out)) return;
  // Two 32-bit draws make one value: the 64-bit draw is refused on some cards.
  const Tensor bits = at::empty(out.sizes(), out.options().dtype(at::kLong));
  draw_with_murand(bits, generator, [](auto engine, void* to, size_t count) {
    return murandGenerate(engine, static_cast<unsigned int*>(to), 2 * count);
  });
  bits.remainder_(static_cast<int64_t>(std::min<uint64_t>(range, INT64_MAX)));
  copy_values(out, from ? bits.add_(from) : bits, true);
}

void dropout(Call& call, const Tensor& x, double probability) {
  call.adopt(at::empty_like(x));
  const Tensor y = call.dense_result(), mask = at::empty(x.sizes(), x.options().dtype(at::kBool));
  call.give({y, mask});
  if (nothing_to_do(y)) return;
  if (!Graph::capturing()) return run_dropout(y, x, mask, probability, std::nullopt);
  draw(mask, std::nullopt,
       [=, options = x.options()](const Tensor& mask, const OptionalGenerator& generator) {
         const Tensor unused = at::empty({2, mask.numel()}, options);
         run_dropout(unused[0], unused[1], mask, probability, generator);
       });
  apply_mask(y, x, mask, 1 / (1 - probability));
}

void dropout_backward(Call& call, const Tensor& gradient, const Tensor& mask, double scale) {
  require(mask.scalar_type() == at::kBool && mask.sizes() == gradient.sizes());
  const Tensor dx = at::empty(gradient.sizes(), gradient.options());
  call.give({dx});
  if (!nothing_to_do(dx)) apply_mask(dx, gradient, mask, scale);
}

}  // namespace musabridge
