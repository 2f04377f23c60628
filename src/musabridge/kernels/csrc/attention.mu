// The middle of attention: from a tile of scores to its weights, with a bias, a causal mask and dropout, and
// backward to the scores' gradient. The backward pass draws the same numbers again, so no mask or weight is
// kept.
#include "launch.muh"

// Lanes that share a row. A shuffle of this width acts alike on warps of 32 and of 128.
constexpr int kLanes = 32;

template <class T>
struct alignas(4 * sizeof(T)) Four {
  T at[4];
};

// Philox-4x32-10 (Salmon and others, 2011).
DEVICE Four<unsigned> philox(unsigned long long key, unsigned long long row, unsigned place) {
  unsigned a = place, b = 0, c = unsigned(row), d = unsigned(row >> 32), k0 = unsigned(key),
           k1 = unsigned(key >> 32);
#pragma unroll
  for (int round = 0; round < 10; ++round, k0 += 0x9e3779b9, k1 += 0xbb67ae85) {
    const unsigned long long first = 0xd2511f53ull * a, second = 0xcd9e8d57ull * c;
    a = unsigned(second >> 32) ^ b ^ k0, b = unsigned(second), c = unsigned(first >> 32) ^ d ^ k1,
    d = unsigned(first);
  }
  return {{a, b, c, d}};
}

template <class Exact>
struct Weigh : Items {
  using S = typename Exact::Stored;
  // The tile's first head, counted over the whole batch, and its first query. A row holds `room` groups of
  // four.
  Long first_head, first_query, queries, keys, room;
  Long heads, length, causal;
  // Null without dropout. A draw below the threshold drops a weight.
  const Long* seed;
  Long threshold;
  double rescale;
  Array<float> bias;
  // The last two are null in the forward pass. Results may take the place of their inputs.
  const Four<float>* scores;
  Four<S>* weights;
  const Four<float>* d_weights;
  Four<S>* d_scores;

  struct Row {
    Long start, seen, in_bias, number;
  };

  DEVICE Four<float> masked(const Row& row, int group) const {
    Four<float> x = scores[row.start + group];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const int key = 4 * group + k;
      if (key >= row.seen)
        x.at[k] = -INFINITY;
      else if (bias.data)
        x.at[k] += bias.load(row.in_bias + key * bias.stride[3]);
    }
    return x;
  }

  DEVICE Four<float> kept(const Row& row, int group) const {
    if (!seed) return {{1, 1, 1, 1}};
    const Four<unsigned> draws = philox(*seed, row.number, group);
    Four<float> factors;
#pragma unroll
    for (int k = 0; k < 4; ++k) factors.at[k] = draws.at[k] < unsigned(threshold) ? 0 : float(rescale);
    return factors;
  }

  // The padding of a row holds anything.
  DEVICE Four<float> gradient(const Row& row, int group, const Four<float>& factors) const {
    Four<float> x = d_weights[row.start + group];
#pragma unroll
    for (int k = 0; k < 4; ++k) x.at[k] = 4 * group + k < row.seen ? x.at[k] * factors.at[k] : 0;
    return x;
  }

  static DEVICE float below(float x, float top) { return x == -INFINITY ? 0 : expf(x - top); }

  DEVICE void operator()(Long item) const {
    const int lane = int(item % kLanes), groups = int(keys + 3) / 4;
    Long head = item / kLanes;
    const Long start = head * room, query = first_query + peel(head, queries),
               number = (head += first_head) * length + query;
    const Long own_head = peel(head, heads);
    const Row row = {start, causal ? lesser(query + 1, keys) : keys, bias.offset(head, own_head, query),
                     number};

    // One pass finds the largest score, and sums relative to the largest so far.
    float top = -INFINITY, total = 0, dot = 0;
    for (int group = lane; group < groups; group += kLanes) {
      const Four<float> x = masked(row, group),
                        dy = d_scores ? gradient(row, group, kept(row, group)) : Four<float>{};
      const float higher = fmaxf(fmaxf(top, fmaxf(x.at[0], x.at[1])), fmaxf(x.at[2], x.at[3])),
                  shrink = below(top, higher);
      top = higher, total *= shrink, dot *= shrink;
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const float share = below(x.at[k], top);
        total += share, dot += share * dy.at[k];
      }
    }
    const float own_top = top;
    for (int far = kLanes / 2; far; far /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, far, kLanes));
    total *= below(own_top, top), dot *= below(own_top, top);
    for (int far = kLanes / 2; far; far /= 2) {
      total += __shfl_xor_sync(~0u, total, far, kLanes);
      if (d_scores) dot += __shfl_xor_sync(~0u, dot, far, kLanes);
    }

    // As in torch, a row that is wholly masked gives zeros.
    const float inverse = total == 0 ? 0 : 1 / total;
    for (int group = lane; group < groups; group += kLanes) {
      const Four<float> x = masked(row, group), factors = kept(row, group);
      const Four<float> dy = d_scores ? gradient(row, group, factors) : Four<float>{};
      Four<S> y, dx;
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const float weight = below(x.at[k], top) * inverse;
        narrow(y.at[k], weight * factors.at[k]);
        narrow(dx.at[k], weight * (dy.at[k] - dot * inverse));
      }
      weights[start + group] = y;
      if (d_scores) d_scores[start + group] = dx;
    }
  }
};
EXPORT(weigh, Weigh, NARROW_FLOATS)
