// Layer normalisation of 16-bit rows, with float32 statistics.
#include "lanes.muh"

template <class Exact>
struct Normalize : Items {
  using S = typename Exact::Stored;
  Long width;
  double epsilon;
  const S *x, *weight, *bias;
  S* y;
  float *means, *inverse_deviations;

  DEVICE void operator()(Long item) const {
    const Long row = item / kLanes;
    const int lane = int(item % kLanes), count = int(width);
    const S* const values = x + row * width;
    float sum = 0, squares = 0;
    for (int at = lane; at < count; at += kLanes) sum += widen(values[at]);
    const float mean = sum_of_lanes(sum) / count;
    for (int at = lane; at < count; at += kLanes) {
      const float distance = widen(values[at]) - mean;
      squares += distance * distance;
    }
    const float inverse = 1 / sqrtf(sum_of_lanes(squares) / count + float(epsilon));
    for (int at = lane; at < count; at += kLanes) {
      const float scaled = (widen(values[at]) - mean) * inverse * (weight ? widen(weight[at]) : 1);
      narrow(y[row * width + at], bias ? scaled + widen(bias[at]) : scaled);
    }
    if (lane == 0) means[row] = mean, inverse_deviations[row] = inverse;
  }
};
EXPORT(normalize, Normalize, Exactly<__half, kHalf>, Exactly<BFloat16, kBFloat16>)
