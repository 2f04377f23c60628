// Non-maximum suppression of boxes that are sorted by their scores.
#include "launch.muh"

using Bits = unsigned long long;
constexpr int kBits = 64;

// For each box, a bit for each later one that it would suppress. An item is one word.
template <class T>
struct Overlaps : Items {
  double threshold;
  Array<T> boxes;
  Bits* suppresses;

  DEVICE void operator()(Long word) const {
    const Long count = boxes.size[0], box = peel(word, count), words = (count + kBits - 1) / kBits;
    if (word < box / kBits) return;
    const T left = boxes(box, 0), top = boxes(box, 1), right = boxes(box, 2), bottom = boxes(box, 3);
    Bits found = 0;
    for (Long other = greater(word * kBits, box + 1); other < lesser((word + 1) * kBits, count); ++other) {
      const T x0 = boxes(other, 0), y0 = boxes(other, 1), x1 = boxes(other, 2), y1 = boxes(other, 3);
      const T shared = greater(lesser(right, x1) - greater(left, x0), T(0)) *
                       greater(lesser(bottom, y1) - greater(top, y0), T(0));
      const T joined = (right - left) * (bottom - top) + (x1 - x0) * (y1 - y0) - shared;
      found |= Bits(shared / joined > T(threshold)) << other % kBits;
    }
    suppresses[box * words + word] = found;
  }
};
EXPORT(overlaps, Overlaps, FLOATS)

// One block goes through the boxes, a word at a time.
template <class>
struct Suppress : Blocks {
  Long count;
  const Bits* suppresses;
  // Zeros at first.
  Bits* removed;
  bool* kept;

  DEVICE void operator()(Long) const {
    __shared__ Bits within[kBits];
    const Long words = (count + kBits - 1) / kBits;
    for (Long word = 0; word < words; ++word) {
      const Long first = word * kBits, boxes = lesser(count - first, Long{kBits});
      for (Long box = threadIdx.x; box < boxes; box += blockDim.x)
        within[box] = suppresses[(first + box) * words + word];
      __syncthreads();
      Bits gone = removed[word];
      for (int box = 0; box < boxes; ++box) gone |= gone >> box & 1 ? 0 : within[box];
      for (Long box = threadIdx.x; box < boxes; box += blockDim.x) kept[first + box] = !(gone >> box & 1);
      for (Long later = word + 1 + threadIdx.x; later < words; later += blockDim.x) {
        Bits more = 0;
#pragma unroll 16
        for (int box = 0; box < kBits; ++box)
          more |= suppresses[(first + box) * words + later] & ((gone >> box & 1) - 1);
        removed[later] |= more;
      }
      __syncthreads();
    }
  }
};
EXPORT(suppress, Suppress, Long)
