// torchvision's pooling of regions, plain and position-sensitive, and its gradients.
#include <float.h>

#include "atomics.muh"
#include "launch.muh"

// An item is one bin of one region. Backward, `y` is its gradient, and is added to `x`.
template <class T>
struct Bins : Items {
  Check check;
  Long backward, by_channel, is_sensitive;
  double scale;
  Array<T> y, x, regions;
  // The winners of a max pooling, or the channels that sensitive bins read.
  Array<Long> notes;

  struct Bin {
    Long region, row, column, channel, at, plane;
    bool is_valid;
  };

  DEVICE Bin locate(Long item) const {
    const Long column = peel(item, y.size[3]), row = peel(item, y.size[2]),
               fast = peel(item, by_channel ? y.size[0] : y.size[1]);
    const Long region = by_channel ? fast : item, own = by_channel ? item : fast;
    const Long channel = is_sensitive ? (own * y.size[2] + row) * y.size[3] + column : own;
    const T image = regions(region, 0);
    const bool is_valid = image > -1 && image < x.size[0];
    if (!is_valid) check.fail(x.size[0]);
    if (is_sensitive && !backward) notes.store(notes.offset(region, own, row, column), channel);
    return {region,
            row,
            column,
            channel,
            y.offset(region, own, row, column),
            x.offset(is_valid ? Long(image) : 0, channel),
            is_valid};
  }

  // Forward it gives the weighted input.
  DEVICE T touch(const Bin& bin, Long h, Long w, T weight) const {
    const Long place = bin.plane + h * x.stride[2] + w * x.stride[3];
    if (!backward) return weight * x.load(place);
    return add_to(x.address(place), weight * y.load(bin.at)), 0;
  }
};

template <class T>
struct Align : Bins<T> {
  Long samples, aligned;

  // The samples of a bin along one axis.
  struct Line {
    T start, step;
    Long count, size;

    DEVICE bool taps(Long sample, Long& low, Long& high, T& share) const {
      const T place = start + (sample + T(0.5)) * step;
      if (!(place >= -1 && place <= size)) return false;
      low = lesser(Long(greater(place, T(0))), size - 1), high = lesser(low + 1, size - 1);
      return share = low == high ? 0 : greater(place, T(0)) - low, true;
    }
  };

  DEVICE Line line(Long region, int corner, Long bin, Long bins, Long size) const {
    const T shift = aligned ? T(0.5) : 0, begin = this->regions(region, corner) * T(this->scale) - shift;
    const T extent = this->regions(region, corner + 2) * T(this->scale) - shift - begin;
    const T width = (aligned ? extent : greater(extent, T(1))) / bins;
    const Long count = samples > 0 ? samples : is_finite(width) ? Long(ceil(width)) : 0;
    return {begin + bin * width, width / count, count, size};
  }

  DEVICE void operator()(Long item) const {
    const auto bin = this->locate(item);
    if (!bin.is_valid) return;
    const Line down = line(bin.region, 2, bin.row, this->y.size[2], this->x.size[2]),
               across = line(bin.region, 1, bin.column, this->y.size[3], this->x.size[3]);
    const T count =
        T(this->is_sensitive ? down.count * across.count : greater(down.count * across.count, 1LL));
    const T weight = this->backward ? 1 / count : 1;
    T total = 0, v, u;
    for (Long i = 0, top, bottom; i < down.count; ++i) {
      if (!down.taps(i, top, bottom, v)) continue;
      for (Long j = 0, left, right; j < across.count; ++j) {
        if (!across.taps(j, left, right, u)) continue;
        total += this->touch(bin, top, left, weight * (1 - v) * (1 - u)) +
                 this->touch(bin, top, right, weight * (1 - v) * u) +
                 this->touch(bin, bottom, left, weight * v * (1 - u)) +
                 this->touch(bin, bottom, right, weight * v * u);
      }
    }
    if (!this->backward) this->y.store(bin.at, total / count);
  }
};
EXPORT(align, Align, FLOATS)

// Plain bins take the largest input, and sensitive ones the mean.
template <class T>
struct Pool : Bins<T> {
  struct Span {
    Long begin, end;
  };

  DEVICE Span span(Long region, int corner, Long bin, Long bins, Long size) const {
    const auto edge = [&](int which) { return Long(round(this->regions(region, which) * T(this->scale))); };
    const T width = T(greater(edge(corner + 2) - edge(corner) + !this->is_sensitive, 1LL)) / bins;
    // torchvision leaves out the last row and column of sensitive bins, but only forward.
    const Long limit = size - (this->is_sensitive && !this->backward);
    return {clamped(Long(floor(bin * width)) + edge(corner), 0LL, limit),
            clamped(Long(ceil((bin + 1) * width)) + edge(corner), 0LL, limit)};
  }

  DEVICE void operator()(Long item) const {
    const auto bin = this->locate(item);
    const Long height = this->x.size[2], width = this->x.size[3],
               note = this->notes.offset(bin.region, bin.channel, bin.row, bin.column);
    if (!bin.is_valid) return;
    if (this->backward && !this->is_sensitive) {
      const Long winner = this->notes.load(note);
      if (winner >= 0 && winner < height * width) this->touch(bin, winner / width, winner % width, 1);
      return;
    }
    const Span down = span(bin.region, 2, bin.row, this->y.size[2], height),
               across = span(bin.region, 1, bin.column, this->y.size[3], width);
    const Long area = greater(down.end - down.begin, 0LL) * greater(across.end - across.begin, 0LL);
    T result = this->is_sensitive || area == 0 ? 0 : -FLT_MAX;
    Long winner = -1;
    for (Long h = down.begin; h < down.end; ++h) {
      for (Long w = across.begin; w < across.end; ++w) {
        const T value = this->touch(bin, h, w, this->is_sensitive ? T(1) / area : 1);
        if (this->is_sensitive)
          result += value;
        else if (value > result)
          result = value, winner = h * width + w;
      }
    }
    if (!this->backward) this->y.store(bin.at, result);
    if (!this->is_sensitive) this->notes.store(note, winner);
  }
};
EXPORT(pool, Pool, FLOATS)
