// muRAND, and muDNN's Dropout. Each draw has a seed of its own, taken from torch's generator.
#include <murand.h>

#include "mudnn.h"

#define MURAND(call)                                                                               \
  if (const murandStatus_t status = (call); status != MURAND_STATUS_SUCCESS) throw VendorFailure { \
      #call, c10::str("muRAND status ", static_cast<int>(status))                                  \
    }

namespace musabridge {
namespace {

murandGenerator_t seeded(const OptionalGenerator& generator) {
  thread_local murandGenerator_t engines[kMaxDevices] = {};
  const c10::Stream stream = current_stream();
  murandGenerator_t& engine = engines[stream.device_index()];
  if (!engine) MURAND(murandCreateGenerator(&engine, MURAND_RNG_PSEUDO_PHILOX4_32_10));
  MURAND(murandSetStream(engine, handle_of(stream)));
  MURAND(murandSetPseudoRandomGeneratorSeed(engine, next_seed(generator)));
  MURAND(murandSetGeneratorOffset(engine, 0));
  return engine;
}

Tensor draws_for(const Tensor& out, int64_t count) {
  return at::empty({count}, out.options().dtype(out.scalar_type() == at::kDouble ? at::kDouble : at::kFloat));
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
  const Tensor u = draws_for(out, out.numel());
  MURAND(u.scalar_type() == at::kDouble
             ? murandGenerateUniformDouble(seeded(generator), u.data_ptr<double>(), u.numel())
             : murandGenerateUniform(seeded(generator), u.data_ptr<float>(), u.numel()));
  if (from != 0 || to != 1) u.mul_(to - from).add_(from);
  copy_values(out, u.view(out.sizes()), true);
  // After the conversion, since rounding reaches the end too.
  if (guarded(Guard::uniform_excludes_end)) out.masked_fill_(out >= to, from);
}

void draw_normal(const Tensor& out, double mean, double deviation, const OptionalGenerator& generator) {
  require(deviation >= 0);
  if (nothing_to_do(out)) return;
  const Tensor z = draws_for(out, out.numel() + (guarded(Guard::even_normal_count) ? out.numel() % 2 : 0));
  MURAND(z.scalar_type() == at::kDouble
             ? murandGenerateNormalDouble(seeded(generator), z.data_ptr<double>(), z.numel(), mean, deviation)
             : murandGenerateNormal(seeded(generator), z.data_ptr<float>(), z.numel(),
                                    static_cast<float>(mean), static_cast<float>(deviation)));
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
  MURAND(murandGenerate(seeded(generator), static_cast<unsigned int*>(bits.data_ptr()), 2 * bits.numel()));
  bits.remainder_(static_cast<int64_t>(std::min<uint64_t>(range, INT64_MAX)));
  copy_values(out, from ? bits.add_(from) : bits, true);
}

void dropout(Call& call, const Tensor& x, double probability) {
  const Tensor y = at::empty(x.sizes(), x.options()),
               mask = at::empty(x.sizes(), x.options().dtype(at::kBool));
  call.give({y, mask});
  if (nothing_to_do(y)) return;
  dnn::Dropout op;
  MUDNN(op.SetP(probability));
  MUDNN(op.SetScale(1 / (1 - probability)));
  MUDNN(op.SetSeed(next_seed(std::nullopt)));
  MUDNN(op.SetOffset(uint64_t{0}));
  MUDNN(
      op.RunDropout(handle(), Operand(y.view(-1)), Operand(x.contiguous().view(-1)), Operand(mask.view(-1))));
}

void dropout_backward(Call& call, const Tensor& gradient, const Tensor& mask, double scale) {
  require(mask.scalar_type() == at::kBool && mask.sizes() == gradient.sizes());
  const Tensor dx = at::empty(gradient.sizes(), gradient.options());
  call.give({dx});
  if (nothing_to_do(dx)) return;
  dnn::Dropout op;
  MUDNN(op.SetP(1 - 1 / scale));
  MUDNN(op.SetScale(scale));
  MUDNN(op.RunDropoutBwd(handle(), Operand(dx.view(-1)), Operand(gradient.contiguous().view(-1)),
                         Operand(mask.contiguous().view(-1))));
}

}  // namespace musabridge
