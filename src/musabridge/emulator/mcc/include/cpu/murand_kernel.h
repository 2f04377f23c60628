// Random numbers in kernels, from Philox-4x32-10 (Salmon and others, 2011).
//
// tile-ai/tilelang-musa's language/random.py names the states, and torchada's table the first draws. The
// others are only spelt in torch_musa's mapping table, so `selftest libraries/random` checks them.
#pragma once

#include <math.h>
#include <musa_runtime.h>
#include <stdint.h>

namespace musa_emulated {

struct Philox {
  uint64_t seed, subsequence;
  // Of the next 32-bit number in the subsequence.
  uint64_t position;
  // Normal numbers come in pairs.
  bool has_float, has_double;
  float spare_float;
  double spare_double;
};

}  // namespace musa_emulated

// Every generator is Philox here, so the others' numbers are not a GPU's.
typedef struct murandStatePhilox4_32_10 : musa_emulated::Philox {
} murandStatePhilox4_32_10_t;
typedef struct murandStateXORWOW : musa_emulated::Philox {
} murandStateXORWOW_t, murandState, murandState_t;
typedef struct murandStateMRG32k3a : musa_emulated::Philox {
} murandStateMRG32k3a_t;

#define MUSA_STATE musa_emulated::Philox* state

inline void murand_init(uint64_t seed, uint64_t subsequence, uint64_t offset, MUSA_STATE) {
  *state = {seed, subsequence, offset, false, false, 0, 0};
}

inline void skipahead(uint64_t count, MUSA_STATE) { state->position += count; }
inline void skipahead_sequence(uint64_t count, MUSA_STATE) { state->subsequence += count; }

inline unsigned murand(MUSA_STATE) {
  const uint64_t counter = state->position / 4;
  uint32_t x[] = {uint32_t(counter), uint32_t(counter >> 32), uint32_t(state->subsequence),
                  uint32_t(state->subsequence >> 32)};
  uint32_t low_key = state->seed, high_key = state->seed >> 32;
  for (int round = 0; round < 10; ++round, low_key += 0x9e3779b9, high_key += 0xbb67ae85) {
    const uint64_t first = uint64_t{0xd2511f53} * x[0], second = uint64_t{0xcd9e8d57} * x[2];
    x[0] = second >> 32 ^ x[1] ^ low_key, x[1] = second;
    x[2] = first >> 32 ^ x[3] ^ high_key, x[3] = first;
  }
  return x[state->position++ % 4];
}

// In (0, 1].
inline float murand_uniform(MUSA_STATE) { return murand(state) * 0x1p-32f + 0x1p-33f; }
inline double murand_uniform_double(MUSA_STATE) { return murand(state) * 0x1p-32 + 0x1p-32; }

inline double2 murand_uniform2_double(MUSA_STATE) {
  const auto with_53_bits = [=] {
    const uint64_t low = murand(state), high = murand(state);
    return (low ^ high << 21) * 0x1p-53 + 0x1p-54;
  };
  return {with_53_bits(), with_53_bits()};
}

// Box and Muller's method.
inline float2 murand_normal2(MUSA_STATE) {
  const float radius = sqrtf(-2 * logf(murand_uniform(state))),
              angle = float(2 * M_PI) * murand_uniform(state);
  return {radius * sinf(angle), radius * cosf(angle)};
}

inline double2 murand_normal2_double(MUSA_STATE) {
  const double2 uniform = murand_uniform2_double(state);
  const double radius = sqrt(-2 * log(uniform.x)), angle = 2 * M_PI * uniform.y;
  return {radius * sin(angle), radius * cos(angle)};
}

#define MUSA_NORMAL(T, one, two, log_normal)                          \
  inline T one(MUSA_STATE) {                                          \
    if (!(state->has_##T = !state->has_##T)) return state->spare_##T; \
    const auto pair = two(state);                                     \
    return state->spare_##T = pair.y, pair.x;                         \
  }                                                                   \
  inline T log_normal(MUSA_STATE, T mean, T deviation) { return exp(mean + deviation * one(state)); }
MUSA_NORMAL(float, murand_normal, murand_normal2, murand_log_normal)
MUSA_NORMAL(double, murand_normal_double, murand_normal2_double, murand_log_normal_double)
#undef MUSA_NORMAL

// Counts the arrivals of a process with this rate, or for a high rate takes the normal approximation.
inline unsigned murand_poisson(MUSA_STATE, double rate) {
  if (rate > 4000) return rate + 0.5 + sqrt(rate) * murand_normal_double(state);
  unsigned count = 0;
  while ((rate += log(murand_uniform_double(state))) > 0) ++count;
  return count;
}

inline uint4 murand4(MUSA_STATE) { return {murand(state), murand(state), murand(state), murand(state)}; }

inline float4 murand_uniform4(MUSA_STATE) {
  return {murand_uniform(state), murand_uniform(state), murand_uniform(state), murand_uniform(state)};
}

inline float4 murand_normal4(MUSA_STATE) {
  const float2 first = murand_normal2(state), second = murand_normal2(state);
  return {first.x, first.y, second.x, second.y};
}

#undef MUSA_STATE
