// cuRAND in kernels.
#include <curand_kernel.h>
#include <curand_philox4x32_x.h>

#include "cases.h"

template <class Draw>
__device__ bool has_moments(double mean, double variance, Draw draw) {
  constexpr int kDraws = 20000;
  double sum = 0, squares = 0;
  for (int n = 0; n < kDraws; ++n) {
    const double deviation = draw() - mean;
    sum += deviation, squares += deviation * deviation;
  }
  return fabs(sum / kDraws) < 0.04 * sqrt(variance) && fabs(squares / kDraws / variance - 1) < 0.1;
}

template <class State>
__device__ void check_generator() {
  State state, same, later, other;
  curand_init(42, 7, 0, &state), curand_init(42, 7, 0, &same);
  curand_init(42, 7, 3, &later), curand_init(42, 8, 0, &other);
  const unsigned first = curand(&state);
  EXPECT(first == curand(&same) && first != curand(&other));
  curand(&state), curand(&state), skipahead(2, &same);
  const unsigned fourth = curand(&state);
  EXPECT(fourth == curand(&later) && fourth == curand(&same));
  EXPECT(has_moments(0.5, 1.0 / 12, [&] { return curand_uniform(&state); }));
  EXPECT(has_moments(0.5, 1.0 / 12, [&] { return curand_uniform_double(&state); }));
  EXPECT(has_moments(0, 1, [&] { return curand_normal(&state); }));
  EXPECT(has_moments(0, 1, [&] { return curand_normal2(&state).y; }));
  EXPECT(has_moments(0, 1, [&] { return curand_normal_double(&state); }));
  EXPECT(has_moments(1, 4, [&] { return logf(curand_log_normal(&state, 1, 2)); }));
  EXPECT(has_moments(3, 3, [&] { return curand_poisson(&state, 3); }));
  EXPECT(has_moments(9000, 9000, [&] { return curand_poisson(&state, 9000); }));
}

CASE(default_state) {
  in_block(1, [] __device__() { check_generator<curandState>(); });
}

CASE(philox) {
  in_block(1, [] __device__() {
    check_generator<curandStatePhilox4_32_10_t>();
    curandStatePhilox4_32_10_t state;
    curand_init(0, 0, 0, &state);
    const uint4 known = curand4(&state);  // The answer that the generator's authors publish.
    EXPECT(known.x == 0x6627e8d5 && known.y == 0xe169c58d && known.z == 0xbc57ac4c && known.w == 0x9b00dbd8);
    curand_init(0, 0, 2, &state);
    EXPECT(fabs(curand_uniform(&state) - 0xbc57ac4c * 0x1p-32) < 1e-6);
    EXPECT(has_moments(0.5, 1.0 / 12, [&] { return curand_uniform4(&state).w; }));
    EXPECT(has_moments(0, 1, [&] { return curand_normal4(&state).z; }));
  });
}
