// cub's algorithms for a whole device, and its sort for a block.
#include <cub/cub.cuh>

#include "cases.h"

// Asks for the size of the storage first, as callers must.
#define RUN(algorithm, ...)                                                \
  do {                                                                     \
    size_t bytes = 0;                                                      \
    EXPECT(!cub::algorithm(nullptr, bytes, __VA_ARGS__));                  \
    EXPECT(!cub::algorithm(Buffer<char>(bytes).data, bytes, __VA_ARGS__)); \
  } while (false)

struct IsOdd {
  __host__ __device__ bool operator()(int x) const { return x & 1; }
};

struct Later {
  __host__ __device__ bool operator()(int a, int b) const { return a > b; }
};

CASE(reductions) {
  const Buffer<int> x({3, -1, 7, 7, 2}), offsets({0, 2, 2, 5}), one(1), three(3), runs(5), lengths(5);
  RUN(DeviceReduce::Sum, x.data, one.data, 5);
  EXPECT(one.holds({18}));
  RUN(DeviceReduce::Min, x.data, one.data, 5);
  EXPECT(one.holds({-1}));
  const Buffer<cub::KeyValuePair<int, int>> best(1);
  RUN(DeviceReduce::ArgMax, x.data, best.data, 5);
  EXPECT(best.read()[0].key == 2 && best.read()[0].value == 7);
  RUN(DeviceSegmentedReduce::Sum, x.data, three.data, 3, offsets.data, offsets.data + 1);
  EXPECT(three.holds({2, 0, 16}));
  RUN(DeviceRunLengthEncode::Encode, x.data, runs.data, lengths.data, one.data, 5);
  EXPECT(one.holds({4}) && runs.holds({3, -1, 7, 2, 0}) && lengths.holds({1, 1, 2, 1, 0}));
  RUN(DeviceHistogram::HistogramEven, x.data, three.data, 4, 0, 9, 5);
  EXPECT(three.holds({1, 1, 2}));
}

CASE(scans) {
  const Buffer<int> x({1, 2, 3, 4}), keys({5, 5, 5, 6}), y(4);
  RUN(DeviceScan::ExclusiveSum, x.data, y.data, 4);
  EXPECT(y.holds({0, 1, 3, 6}));
  RUN(DeviceScan::InclusiveSumByKey, keys.data, x.data, y.data, 4);
  EXPECT(y.holds({1, 3, 6, 4}));
  RUN(DeviceScan::InclusiveSum, x.data, x.data, 4);
  EXPECT(x.holds({1, 3, 6, 10}));
}

CASE(selections) {
  const Buffer<int> x({2, 1, 1, 4, 3}), y(5), kept(1);
  RUN(DeviceSelect::If, x.data, y.data, kept.data, 5, IsOdd());
  EXPECT(kept.holds({3}) && y.holds({1, 1, 3, 0, 0}));
  RUN(DeviceSelect::Unique, x.data, y.data, kept.data, 5);
  EXPECT(kept.holds({4}) && y.holds({2, 1, 4, 3, 0}));
  RUN(DevicePartition::If, x.data, y.data, kept.data, 5, IsOdd());
  EXPECT(y.holds({1, 1, 3, 4, 2}));
}

CASE(sorts) {
  const Buffer<float> keys({0.5f, -2, 0.f, -0.f, -3}), sorted(5);
  const Buffer<int> items({0, 1, 2, 3, 4}), order(5), offsets({0, 2, 5});
  RUN(DeviceRadixSort::SortPairs, keys.data, sorted.data, items.data, order.data, 5);
  EXPECT(sorted.holds({-3, -2, 0, 0, 0.5}) && order.holds({4, 1, 2, 3, 0}));
  RUN(DeviceSegmentedRadixSort::SortPairsDescending, keys.data, sorted.data, items.data, order.data, 5, 2,
      offsets.data, offsets.data + 1);
  EXPECT(order.holds({0, 1, 2, 3, 4}) && sorted.holds(keys.read()));
  RUN(DeviceMergeSort::SortKeys, order.data, 5, Later());
  EXPECT(order.holds({4, 3, 2, 1, 0}));
  const Buffer<unsigned> digits({0x21, 0x113, 0x10, 0x02}), spare(4);
  cub::DoubleBuffer<unsigned> both(digits, spare);
  RUN(DeviceRadixSort::SortKeys, both, 4, 4, 8);
  EXPECT((both.selector ? spare : digits).holds({0x02, 0x113, 0x10, 0x21}));
}

CASE(ordered_bits) {
  in_block(1, [] __device__() {
    using Float = cub::Traits<float>;
    const auto key = [](float x) { return Float::TwiddleIn(__float_as_uint(x)); };
    EXPECT(key(-2) < key(-1) && key(-1) < key(0) && key(0) < key(3));
    EXPECT(__uint_as_float(Float::TwiddleOut(key(-2))) == -2 &&
           __uint_as_float(Float::TwiddleOut(key(3))) == 3);
    EXPECT(cub::Traits<int>::TwiddleIn(-1) < cub::Traits<int>::TwiddleIn(0));
  });
}

CASE(block_sort) {
  in_block(64, [] __device__() {
    using Sort = cub::BlockRadixSort<int, 64, 2, int>;
    using Exchange = cub::BlockExchange<int, 64, 2>;
    __shared__ union {
      Sort::TempStorage sort;
      Exchange::TempStorage exchange;
    } storage;
    const int own = threadIdx.x;
    int keys[] = {-2 * own, -2 * own - 1}, items[] = {own, own};
    Sort(storage.sort).Sort(keys, items);
    EXPECT(keys[0] == 2 * own - 127 && keys[1] == keys[0] + 1 && items[1] == 63 - own);
    __syncthreads();
    Exchange(storage.exchange).BlockedToStriped(keys);
    EXPECT(keys[0] == own - 127 && keys[1] == own - 63);
  });
}
