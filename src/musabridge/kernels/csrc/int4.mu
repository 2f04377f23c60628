// Products with weights of 4 bits, in CUDA's packed layout. routing/composed/quantization.py describes it.
#include "lanes.muh"

template <class S>
struct Weights {
  const unsigned* packed;
  // A scale and an offset, by group of columns and by row.
  const S* scales;
  // `words` is the packed tensor's last size.
  Long rows, columns, words, group;

  // Calls `use` with the column and the value of the eight weights in one of a row's words, as they lie.
  template <class Use>
  DEVICE void for_each_in(Long row, int place, Use use) const {
    const int each = int(words), span = place / (4 * each), within = place % (4 * each);
    const unsigned word = packed[(row / 8) * columns + (span * 8 + row % 8) * 4 * each + within];
    const int first = (span * each + within % each) * 32 + within / each * 2;
    const S* own = scales + 2 * (first / int(group) * rows + row);
    const float scale = widen(own[0]), offset = widen(own[1]);
#pragma unroll
    for (int nibble = 0; nibble < 8; ++nibble) {
      S weight;
      narrow(weight, float(int(word >> 4 * nibble & 15) - 8) * scale + offset);
      use(first + nibble % 4 * 8 + nibble / 4, weight);
    }
  }
};

template <class Exact>
struct Unpack : Items {
  using S = typename Exact::Stored;
  Weights<S> weights;
  S* out;

  DEVICE void operator()(Long row) const {
    const int place = int(peel(row, weights.columns / 8));
    S* const own = out + row * weights.columns;
    weights.for_each_in(row, place, [&](int column, S weight) { own[column] = weight; });
  }
};
EXPORT(unpack, Unpack, NARROW_FLOATS)

// For a few inputs, as in decoding, where reading the weights is all the cost.
template <class Exact>
struct Multiply : Items {
  using S = typename Exact::Stored;
  Weights<S> weights;
  Long inputs;
  const S* x;
  S* out;

  DEVICE void operator()(Long item) const {
    Long row = item / kLanes;
    const Long input = peel(row, inputs);
    const S* const own = x + input * weights.columns;
    float sum = 0;
    for (int place = int(item % kLanes); place < weights.columns / 8; place += kLanes)
      weights.for_each_in(row, place,
                          [&](int column, S weight) { sum += widen(weight) * widen(own[column]); });
    sum = sum_of_lanes(sum);
    if (item % kLanes == 0) narrow(out[input * weights.rows + row], sum);
  }
};
EXPORT(multiply, Multiply, NARROW_FLOATS)
