// Reductions and scans over a segment of a warp, for cub and cooperative groups.
#pragma once

#include <musa_runtime.h>

namespace musa_emulated {

// The calling lane's run of `width` neighbours.
struct Segment {
  unsigned width, rank, first, mask;

  explicit Segment(unsigned width) : width(width), rank(lane() % width), first(lane() - rank) {
    mask = ~0u >> (kLanes - width) << first;
  }

  template <class T>
  T read(T value, unsigned source) const {
    return from_lane(mask, value, first + (source < width ? source : rank));
  }

  // In order, over the first `count` lanes. As on a GPU, only the first lane gets the result.
  template <class T, class Combine>
  T reduce(T value, Combine combine, int count) const {
    for (unsigned step = 1; step < width; step *= 2) {
      const T next = read(value, rank + step);
      if (rank + step < width && int(rank + step) < count) value = combine(value, next);
    }
    return value;
  }

  template <class T, class Combine>
  T scan(T value, Combine combine) const {
    for (unsigned step = 1; step < width; step *= 2) {
      const T before = read(value, rank - step);
      if (rank >= step) value = combine(before, value);
    }
    return value;
  }
};

}  // namespace musa_emulated
