// muDNN's Dropout and muRAND.
#include <murand.h>

#include <numbers>

#include "launch.h"

struct murandGenerator {
  musaStream_t stream = nullptr;
  uint64_t seed = 0, offset = 0;
};

namespace musa::dnn {
namespace {

// In (0, 1], as muRAND's are.
at::Tensor uniform(const at::Tensor& like, const murandGenerator& state) {
  if (like.is_cuda())
    return at::empty_like(like)
        .uniform_(-1, 0, cuda_generator(state.seed, state.offset, like.device()))
        .neg_();
  if (like.scalar_type() == at::kFloat) {
    const at::Tensor words = random_words(like.numel(), state.seed, state.offset, like.device());
    return words.bitwise_and_(0xffffff).add_(1).to(at::kFloat).mul_(0x1p-24);
  }
  const at::Tensor words = random_words(2 * like.numel(), state.seed, state.offset, like.device());
  return words.view(at::kLong).bitwise_and_((int64_t{1} << 53) - 1).add_(1).to(at::kDouble).mul_(0x1p-53);
}

using Draw = std::function<void(const at::Tensor&, const murandGenerator&)>;

murandStatus_t generate(murandGenerator_t generator, void* out, size_t count, at::ScalarType type,
                        Draw draw) {
  if (!generator) return MURAND_STATUS_NOT_INITIALIZED;
  try {
    const at::Tensor y = device_tensor(out, {static_cast<int64_t>(count)}, {1}, type);
    const murandGenerator state = *generator;
    generator->offset += count;
    if (enqueue(state.stream, [=] { draw(y, state); })) return MURAND_STATUS_SUCCESS;
  } catch (const Refusal&) {
  }
  return MURAND_STATUS_LAUNCH_FAILURE;
}

murandStatus_t generate_uniform(murandGenerator_t generator, void* out, size_t count, at::ScalarType type) {
  return generate(generator, out, count, type,
                  [](const at::Tensor& y, const murandGenerator& state) { y.copy_(uniform(y, state)); });
}

murandStatus_t generate_normal(murandGenerator_t generator, void* out, size_t count, at::ScalarType type,
                               double mean, double std) {
  if (count % 2) return MURAND_STATUS_LENGTH_NOT_MULTIPLE;
  return generate(generator, out, count, type, [=](const at::Tensor& y, const murandGenerator& state) {
    const at::Tensor u = uniform(y, state).view({2, -1}),
                     halves = y.view({2, -1});  // Box and Muller's method.
    const at::Tensor radius = u[0].log_().mul_(-2).sqrt_().mul_(std), angle = u[1].mul_(2 * std::numbers::pi);
    halves[0].copy_(angle).cos_();
    halves[1].copy_(angle).sin_();
    halves.mul_(radius).add_(mean);
  });
}

void apply_mask(at::Tensor y, const at::Tensor& x, const at::Tensor& mask, double scale) {
  if (!x.is_cuda()) return void(at::mul_out(y, x, mask).mul_(scale));
  compute_into(y, [&]() -> Results { return {at::native_dropout_backward(x, mask, scale)}; });
}

}  // namespace

Status Dropout::RunDropout(Handle& handle, Out out, In in, Out mask_out) const {
  return run(handle, nullptr, [&](const Launch& launch) {
    at::Tensor y = launch.dense(out), x = launch.dense(in), mask = launch.dense(mask_out);
    supported(is_network_type(x) && probability_ < 1);
    valid(mask.scalar_type() == at::kBool && mask.sizes() == x.sizes() && y.sizes() == x.sizes());
    const int64_t threshold = INT32_MIN + static_cast<int64_t>(probability_ * 0x1p32);
    return [=, seed = seed_, offset = offset_, scale = scale_, kept = 1 - probability_]() mutable {
      x.is_cuda()
          ? mask.bernoulli_(kept, cuda_generator(seed, offset, x.device()))
          : at::ge_out(mask, random_words(x.numel(), seed, offset, x.device()).view(x.sizes()), threshold);
      apply_mask(y, x, mask, scale);
    };
  });
}

Status Dropout::RunDropoutBwd(Handle& handle, Out dx_out, In dy_in, In mask_in) const {
  return run(handle, nullptr, [&](const Launch& launch) {
    const at::Tensor dx = launch.dense(dx_out), dy = launch.dense(dy_in), mask = launch.dense(mask_in);
    supported(is_network_type(dy));
    valid(mask.scalar_type() == at::kBool && mask.sizes() == dy.sizes() && dx.sizes() == dy.sizes());
    return [=, scale = scale_] { apply_mask(dx, dy, mask, scale); };
  });
}

}  // namespace musa::dnn

murandStatus_t murandCreateGenerator(murandGenerator_t* generator, murandRngType_t) {
  *generator = new murandGenerator;
  return MURAND_STATUS_SUCCESS;
}

murandStatus_t murandDestroyGenerator(murandGenerator_t generator) {
  delete generator;
  return MURAND_STATUS_SUCCESS;
}

murandStatus_t murandSetStream(murandGenerator_t generator, musaStream_t stream) {
  generator->stream = stream;
  return MURAND_STATUS_SUCCESS;
}

murandStatus_t murandSetPseudoRandomGeneratorSeed(murandGenerator_t generator, unsigned long long seed) {
  generator->seed = seed;
  return MURAND_STATUS_SUCCESS;
}

murandStatus_t murandSetGeneratorOffset(murandGenerator_t generator, unsigned long long offset) {
  generator->offset = offset;
  return MURAND_STATUS_SUCCESS;
}

murandStatus_t murandGenerate(murandGenerator_t generator, unsigned int* out, size_t count) {
  return musa::dnn::generate(
      generator, out, count, at::kInt, [](const at::Tensor& y, const murandGenerator& state) {
        y.copy_(musa::dnn::random_words(y.numel(), state.seed, state.offset, y.device()));
      });
}

murandStatus_t murandGenerateLongLong(murandGenerator_t, unsigned long long*, size_t) {
  return MURAND_STATUS_TYPE_ERROR;
}

murandStatus_t murandGenerateUniform(murandGenerator_t generator, float* out, size_t count) {
  return musa::dnn::generate_uniform(generator, out, count, at::kFloat);
}

murandStatus_t murandGenerateUniformDouble(murandGenerator_t generator, double* out, size_t count) {
  return musa::dnn::generate_uniform(generator, out, count, at::kDouble);
}

murandStatus_t murandGenerateNormal(murandGenerator_t generator, float* out, size_t count, float mean,
                                    float std) {
  return musa::dnn::generate_normal(generator, out, count, at::kFloat, mean, std);
}

murandStatus_t murandGenerateNormalDouble(murandGenerator_t generator, double* out, size_t count, double mean,
                                          double std) {
  return musa::dnn::generate_normal(generator, out, count, at::kDouble, mean, std);
}
