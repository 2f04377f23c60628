// `grid_sample` in two and three dimensions, and its gradients.
#include "atomics.muh"
#include "launch.muh"
#include "volumes.muh"

enum Interpolation : Long { kLinear, kNearest, kCubic };
enum Padding : Long { kZeros, kBorder, kReflection };

struct Sampling {
  Interpolation interpolation;
  Padding padding;
  // Whether -1 and 1 are the centres of the corners. With 2, coordinates are not scaled at all.
  Long aligned;

  // Brings a coordinate inside, and multiplies `slope` by the derivative of that.
  template <class T>
  __device__ T padded(T place, Long size, T& slope) const {
    if (padding == kReflection) {
      const T low = aligned ? 0 : T(-0.5), span = aligned ? size - 1 : size, distance = fabs(place - low);
      const bool is_mirrored = fmod(floor(distance / span), T(2)) == 1;
      if (is_mirrored != (place < low)) slope = -slope;
      place = span == 0 ? 0 : low + (is_mirrored ? span - fmod(distance, span) : fmod(distance, span));
    }
    if (padding != kZeros && !(place > 0 && place < size - 1)) place = place > 0 ? size - 1 : 0, slope = 0;
    // Far outside, where it can still be converted to an integer.
    return fabs(place) < T(2e9) ? place : -100;
  }
};

// The inputs along one axis, their weights, and the derivatives of those by the grid's coordinate.
template <class T>
struct Taps {
  int count = 1;
  Long source[4] = {};
  T weight[4] = {1}, slope[4] = {};

  Taps() = default;

  __device__ Taps(const Sampling& how, T coordinate, Long size) {
    T stretch = T(how.aligned ? size - 1 : size) / 2,
      place = (coordinate + 1) * stretch - T(how.aligned ? 0 : 0.5);
    if (how.aligned == 2) stretch = 1, place = coordinate;
    if (how.interpolation != kCubic) place = how.padded(place, size, stretch);
    const T below = how.interpolation == kNearest ? rint(place) : floor(place), share = place - below;
    if (how.interpolation == kNearest) {
      source[0] = Long(below);
    } else if (how.interpolation == kLinear) {
      count = 2;
      for (int k = 0; k < 2; ++k)
        source[k] = Long(below) + k, weight[k] = k ? share : 1 - share, slope[k] = k ? stretch : -stretch;
    } else {
      count = 4;
      constexpr T a = -0.75;
      for (int k = 0; k < 4; ++k) {
        T unused = 0;
        const T x = fabs(share + 1 - k);
        source[k] = Long(how.padded(below + k - 1, size, unused)), weight[k] = cubic(x, a);
        slope[k] = (k < 2 ? stretch : -stretch) *
                   (k == 1 || k == 2 ? (3 * (a + 2) * x - 2 * (a + 3)) * x : ((3 * x - 10) * x + 8) * a);
      }
    }
  }

  DEVICE bool is_inside(int k, Long size) const { return source[k] >= 0 && source[k] < size; }
};

// An item is a point of the grid. With `d_grid`, `y` is the output's gradient.
template <class T>
struct GridSample : Items {
  Sampling how;
  Array<T> y, x, grid, d_x, d_grid;

  DEVICE void operator()(Long n) const {
    const Long w = peel(n, y.size[4]), h = peel(n, y.size[3]), d = peel(n, y.size[2]), axes = grid.size[4];
    const Taps<T> ws(how, grid(n, d, h, w, 0), x.size[4]), hs(how, grid(n, d, h, w, 1), x.size[3]);
    const Taps<T> ds = axes == 3 ? Taps<T>(how, grid(n, d, h, w, 2), x.size[2]) : Taps<T>();
    T by_w = 0, by_h = 0, by_d = 0;
    for (Long c = 0; c < y.size[1]; ++c) {
      T value = d_grid.data ? y(n, c, d, h, w) : 0;
      for (int tap = 0; tap < ds.count * hs.count * ws.count; ++tap) {
        const int k = tap % ws.count, j = tap / ws.count % hs.count, i = tap / ws.count / hs.count;
        if (!ds.is_inside(i, x.size[2]) || !hs.is_inside(j, x.size[3]) || !ws.is_inside(k, x.size[4]))
          continue;
        const T weight = ds.weight[i] * hs.weight[j] * ws.weight[k],
                input = x(n, c, ds.source[i], hs.source[j], ws.source[k]);
        if (!d_grid.data) {
          value += weight * input;
          continue;
        }
        if (d_x.data)
          add_to(d_x.address(d_x.offset(n, c, ds.source[i], hs.source[j], ws.source[k])), weight * value);
        if (how.interpolation == kNearest) continue;
        by_w += value * input * ds.weight[i] * hs.weight[j] * ws.slope[k];
        by_h += value * input * ds.weight[i] * hs.slope[j] * ws.weight[k];
        by_d += value * input * ds.slope[i] * hs.weight[j] * ws.weight[k];
      }
      if (!d_grid.data) y.store(y.offset(n, c, d, h, w), value);
    }
    for (Long axis = 0; d_grid.data && axis < axes; ++axis)
      d_grid.store(d_grid.offset(n, d, h, w, axis), axis == 0 ? by_w : axis == 1 ? by_h : by_d);
  }
};
EXPORT(grid_sample, GridSample, FLOATS)
