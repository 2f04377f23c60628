// The middle of attention: from a tile of scores to its weights, with a bias, a causal mask and dropout, and
// backward to the scores' gradient. The backward pass draws the same numbers again, so no mask or weight is
// kept.
#include "lanes.muh"

// A lane takes this many neighbouring keys at a time.
constexpr int kGroup = 8;

template <class T>
struct alignas(16) Group {
  T at[kGroup];
};

struct Draws {
  unsigned at[4];
};

// Philox-4x32-10 (Salmon and others, 2011).
DEVICE Draws philox(unsigned long long key, unsigned long long row, unsigned place) {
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
  // The tile's matrices are of successive items of the batch, or else of successive heads. A row holds `room`
  // groups.
  Long first_item, first_head, by_items, first_query, queries, keys, room;
  Long heads, length, causal;
  // Null without dropout. A draw of 16 bits below the threshold drops a weight.
  const Long* seed;
  Long threshold;
  double rescale;
  Array<float> bias;
  Long has_bias_in_groups;
  // The last two are null in the forward pass. Results may take the place of their inputs.
  const Group<float>* scores;
  Group<S>* weights;
  const Group<float>* d_weights;
  Group<S>* d_scores;

  void prepare() {
    has_bias_in_groups = bias.data && Access<Exact>::suits(bias.type) && bias.stride[3] == 1 &&
                         (keys | bias.stride[0] | bias.stride[1] | bias.stride[2]) % kGroup == 0 &&
                         size_t(bias.data) % alignof(Group<S>) == 0;
  }

  struct Row {
    Long start, in_bias, number;
    int seen;
  };

  // The masked scores, the weights' gradient after dropout, and a bit for each weight that is kept.
  struct Piece {
    Group<float> x, dy;
    unsigned kept;
  };

  DEVICE unsigned draw(const Row& row, int group) const {
    if (!seed) return ~0u;
    const Draws draws = philox(*seed, row.number, group);
    unsigned kept = 0;
#pragma unroll
    for (int k = 0; k < kGroup; ++k)
      kept |= unsigned((draws.at[k / 2] >> k % 2 * 16 & 0xffff) >= unsigned(threshold)) << k;
    return kept;
  }

  // The padding of a row holds anything.
  DEVICE Piece read(const Row& row, int group) const {
    Piece piece = {scores[row.start + group], d_scores ? d_weights[row.start + group] : Group<float>{},
                   draw(row, group)};
    const int first = kGroup * group;
    if (has_bias_in_groups) {
      const Group<S> added = static_cast<const Group<S>*>(bias.data)[row.in_bias / kGroup + group];
#pragma unroll
      for (int k = 0; k < kGroup; ++k) piece.x.at[k] += widen(added.at[k]);
    } else if (bias.data) {
#pragma unroll
      for (int k = 0; k < kGroup; ++k) {
        if (first + k < row.seen) piece.x.at[k] += bias.load(row.in_bias + (first + k) * bias.stride[3]);
      }
    }
#pragma unroll
    for (int k = 0; k < kGroup; ++k) {
      const bool is_seen = first + k < row.seen;
      piece.x.at[k] = is_seen ? piece.x.at[k] : -INFINITY;
      piece.dy.at[k] = is_seen && piece.kept >> k & 1 ? piece.dy.at[k] * float(rescale) : 0;
    }
    return piece;
  }

  static DEVICE float below(float x, float top) { return x == -INFINITY ? 0 : __expf(x - top); }

  // Sums relative to the largest score so far.
  struct Sums {
    float top = -INFINITY, total = 0, dot = 0;

    DEVICE void raise(float higher) {
      const float shrink = below(top, higher);
      top = higher, total *= shrink, dot *= shrink;
    }

    DEVICE void add(const Piece& piece) {
      float higher = top;
#pragma unroll
      for (int k = 0; k < kGroup; ++k) higher = fmaxf(higher, piece.x.at[k]);
      raise(higher);
#pragma unroll
      for (int k = 0; k < kGroup; ++k) {
        const float share = below(piece.x.at[k], top);
        total += share, dot += share * piece.dy.at[k];
      }
    }
  };

  DEVICE void write(Long place, const Piece& piece, const Sums& sums) const {
    // As in torch, a row that is wholly masked gives zeros.
    const float inverse = sums.total == 0 ? 0 : 1 / sums.total;
    Group<float> weight;
    Group<S> y;
#pragma unroll
    for (int k = 0; k < kGroup; ++k) {
      weight.at[k] = below(piece.x.at[k], sums.top) * inverse;
      narrow(y.at[k], weight.at[k] * (piece.kept >> k & 1 ? float(rescale) : 0));
    }
    weights[place] = y;
    if (!d_scores) return;
#pragma unroll
    for (int k = 0; k < kGroup; ++k) narrow(y.at[k], weight.at[k] * (piece.dy.at[k] - sums.dot * inverse));
    d_scores[place] = y;
  }

  DEVICE void operator()(Long item) const {
    const int lane = int(item % kLanes), groups = int(keys + kGroup - 1) / kGroup;
    Long matrix = item / kLanes;
    const Long start = matrix * room, query = first_query + peel(matrix, queries);
    const Long own_item = first_item + (by_items ? matrix : 0), head = first_head + (by_items ? 0 : matrix);
    const Row row = {start, bias.offset(own_item, head, query), (own_item * heads + head) * length + query,
                     int(causal ? lesser(query + 1, keys) : keys)};

    // A lane's first pieces stay in registers, and it reads the others twice.
    constexpr int kHeld = 2;
    Piece held[kHeld];
    Sums sums;
#pragma unroll
    for (int turn = 0; turn < kHeld; ++turn) {
      if (const int group = lane + turn * kLanes; group < groups) sums.add(held[turn] = read(row, group));
    }
    for (int group = lane + kHeld * kLanes; group < groups; group += kLanes) sums.add(read(row, group));

    sums.raise(largest_of_lanes(sums.top));
    sums.total = sum_of_lanes(sums.total);
    if (d_scores) sums.dot = sum_of_lanes(sums.dot);

#pragma unroll
    for (int turn = 0; turn < kHeld; ++turn) {
      if (const int group = lane + turn * kLanes; group < groups) write(start + group, held[turn], sums);
    }
    for (int group = lane + kHeld * kLanes; group < groups; group += kLanes)
      write(start + group, read(row, group), sums);
  }
};
EXPORT(weigh, Weigh, NARROW_FLOATS)
