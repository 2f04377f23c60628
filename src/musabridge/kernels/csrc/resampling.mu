// Upsampling, padding and average pooling, with their gradients. In each, an output is a weighted sum of some
// inputs, and the weights are a product of one rule for each axis.
#include "atomics.muh"
#include "launch.muh"
#include "volumes.muh"

// The first five take one input as it is.
enum Rule : Long {
  kSame,
  kNearest,
  kNearestExact,
  kReflect,
  kReplicate,
  kLinear,
  kCubic,
  kSmoothLinear,
  kSmoothCubic,
  kAverage,
  kAverageWithPadding,
  kWindowSum,
  kAdaptiveAverage
};

struct Axis {
  Rule rule;
  // Inputs for each output, and whether the corners' centres meet.
  double scale;
  Long aligned, window, stride, padding;

  DEVICE Long source(Long at, Long in) const {
    if (rule == kNearest || rule == kNearestExact)
      return lesser(Long(floorf((at + (rule == kNearest ? 0.f : 0.5f)) * float(scale))), in - 1);
    at -= padding;
    if (rule == kReflect) at = at < 0 ? -at : at >= in ? 2 * (in - 1) - at : at;
    return clamped(at, 0LL, in - 1);
  }
};

// The inputs of one output along one axis.
template <class T>
struct Taps {
  Rule rule;
  Long first, count = 1, last;
  // Tap `k` lies `(k - phase) * step` from the output.
  T phase = 0, step = 1, factor = 1;

  __device__ Taps(const Axis& axis, Long at, Long out, Long in) : rule(axis.rule), last(in - 1) {
    const T scale = T(axis.scale);
    if (rule <= kReplicate) {
      first = axis.source(at, in);
    } else if (rule <= kCubic) {
      T place = axis.aligned ? scale * at : scale * (at + T(0.5)) - T(0.5);
      if (rule == kLinear) place = greater(place, T(0));
      count = rule == kLinear ? 2 : 4;
      first = Long(floor(place)) - (rule == kCubic), phase = place - first;
    } else if (rule <= kSmoothCubic) {
      const T centre = scale * (at + T(0.5)), reach = greater(scale, T(1)) * (rule == kSmoothLinear ? 1 : 2);
      first = greater(Long(centre - reach + T(0.5)), 0LL),
      count = lesser(Long(centre + reach + T(0.5)), in) - first;
      phase = centre - T(0.5) - first, step = 1 / greater(scale, T(1));
      T total = 0;
      for (Long k = 0; k < count; ++k) total += weight(k);
      if (total != 0) factor = 1 / total;
    } else if (rule == kAdaptiveAverage) {
      first = adaptive_start(at, out, in), count = adaptive_end(at, out, in) - first, factor = T(1) / count;
    } else {
      const Long start = at * axis.stride - axis.padding,
                 end = lesser(start + axis.window, in + axis.padding);
      first = greater(start, 0LL), count = lesser(end, in) - first;
      if (rule != kWindowSum) factor = T(1) / (rule == kAverage ? count : end - start);
    }
  }

  DEVICE Long source(Long k) const { return clamped(first + k, 0LL, last); }

  DEVICE T weight(Long k) const {
    const T distance = fabs((k - phase) * step);
    if (rule == kLinear || rule == kSmoothLinear) return factor * greater(1 - distance, T(0));
    if (rule == kCubic || rule == kSmoothCubic)
      return distance < 2 ? factor * cubic(distance, T(rule == kCubic ? -0.75 : -0.5)) : 0;
    return factor;
  }
};

// Forward, it sums `x` into `y`. Backward, it adds each element of `y` to `x`.
template <class T>
struct Blend : Items {
  Long backward, by_plane;
  double factor;
  Array<T> y, x;
  Axis depth, height, width;

  DEVICE void operator()(Long item) const {
    const Voxel at(item, y, by_plane);
    const Taps<T> ds(depth, at.d, y.size[2], x.size[2]), hs(height, at.h, y.size[3], x.size[3]),
        ws(width, at.w, y.size[4], x.size[4]);
    T value = backward ? y.load(at.in(y)) * T(factor) : 0;
    for (Long d = 0; d < ds.count; ++d) {
      for (Long h = 0; h < hs.count; ++h) {
        const Long row = x.offset(at.n, at.c, ds.source(d), hs.source(h));
        const T outer = ds.weight(d) * hs.weight(h);
        for (Long w = 0; w < ws.count; ++w) {
          const Long place = row + ws.source(w) * x.stride[4];
          const T weight = outer * ws.weight(w);
          if (backward)
            add_to(x.address(place), weight * value);
          else
            value += weight * x.load(place);
        }
      }
    }
    if (!backward) y.store(at.in(y), value * T(factor));
  }
};
EXPORT(blend, Blend, FLOATS)

// The rules that only copy, for every dtype.
template <class T>
struct Pick : Items {
  Array<T> y, x;
  Axis depth, height, width;

  DEVICE void operator()(Long item) const {
    const Voxel at(item, y);
    y.store(at.in(y), x(at.n, at.c, depth.source(at.d, x.size[2]), height.source(at.h, x.size[3]),
                        width.source(at.w, x.size[4])));
  }
};
EXPORT(pick, Pick, FLOATS, Long, COMPLEXES)
