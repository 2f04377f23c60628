// Max pooling over fixed, adaptive and fractional windows.
#include "launch.muh"
#include "volumes.muh"

enum Rule : Long { kFixed, kAdaptive, kFractional };

struct Axis {
  Rule rule;
  Long window, stride, padding, dilation;
  // Which of a plane's random numbers places the fractional windows.
  Long draw;
};

struct Span {
  Long begin, end, step;
};

template <class T>
struct MaxPool : Items {
  Array<T> y, x, draws;
  Array<Long> positions;
  Axis depth, height, width;

  DEVICE Span span(const Axis& axis, const Voxel& voxel, Long at, Long out, Long in) const {
    if (axis.rule == kAdaptive) return {adaptive_start(at, out, in), adaptive_end(at, out, in), 1};
    Long begin = at * axis.stride - axis.padding;
    if (axis.rule == kFractional) {
      const T draw = draws(voxel.n, voxel.c, axis.draw), pace = T(in - axis.window) / T(out - 1);
      begin = at == out - 1 ? in - axis.window : Long((at + draw) * pace) - Long(draw * pace);
      begin = clamped(begin, 0LL, in - axis.window);
    }
    const Long end = lesser(begin + (axis.window - 1) * axis.dilation + 1, in);
    while (begin < 0) begin += axis.dilation;
    return {begin, end, axis.dilation};
  }

  DEVICE void operator()(Long item) const {
    const Voxel at(item, y);
    const Span ds = span(depth, at, at.d, y.size[2], x.size[2]),
               hs = span(height, at, at.h, y.size[3], x.size[3]),
               ws = span(width, at, at.w, y.size[4], x.size[4]);
    T best = -INFINITY;
    Long position = (ds.begin * x.size[3] + hs.begin) * x.size[4] + ws.begin;
    for (Long d = ds.begin; d < ds.end; d += ds.step) {
      for (Long h = hs.begin; h < hs.end; h += hs.step) {
        for (Long w = ws.begin; w < ws.end; w += ws.step) {
          const T value = x(at.n, at.c, d, h, w);
          if (value > best || value != value) best = value, position = (d * x.size[3] + h) * x.size[4] + w;
        }
      }
    }
    y.store(at.in(y), best);
    positions.store(at.in(positions), position);
  }
};
EXPORT(max_pool, MaxPool, FLOATS)
