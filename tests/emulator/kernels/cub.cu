#include <cub/cub.cuh>

#include "cases.h"

// Not commutative, so that it shows the order: appends one run of numbers to the run before it.
struct Run {
  int first, last;
};
struct Join {
  __device__ Run operator()(Run a, Run b) const { return {a.first, a.last + 1 == b.first ? b.last : -9}; }
};

CASE(block_reduce) {
  in_block(dim3(25, 4), [] __device__() {
    const int own = threadIdx.y * 25 + threadIdx.x;
    using Reduce = cub::BlockReduce<int, 25, cub::BLOCK_REDUCE_WARP_REDUCTIONS, 4>;
    __shared__ typename Reduce::TempStorage storage[3];
    int items[] = {own, 1};
    const int all = Reduce(storage[0]).Sum(own), some = Reduce(storage[1]).Sum(own, 41);
    const int both = Reduce(storage[2]).Sum(items);
    const Run run = cub::BlockReduce<Run, 25, cub::BLOCK_REDUCE_RAKING, 4>().Reduce(Run{own, own}, Join());
    using Pair = cub::KeyValuePair<int, float>;
    const Pair best =
        cub::BlockReduce<Pair, 25, cub::BLOCK_REDUCE_RAKING, 4>().Reduce(Pair(own, own % 40), cub::ArgMax());
    if (own == 0) EXPECT(all == 4950 && some == 820 && both == 5050 && run.last == 99 && best.key == 39);
  });
}

struct RunningTotal {
  int total;
  __device__ int operator()(int more) { return (total += more) - more; }
};

CASE(block_scan) {
  in_block(70, [] __device__() {
    using Scan = cub::BlockScan<int, 70>;
    __shared__ Scan::TempStorage storage;
    const int own = threadIdx.x;
    int result, total, items[] = {1, 2};
    Scan(storage).InclusiveSum(own, result, total);
    EXPECT(result == own * (own + 1) / 2 && total == 2415);
    __syncthreads();
    Scan(storage).ExclusiveSum(items, items);
    EXPECT(items[0] == 3 * own && items[1] == 3 * own + 1);
    RunningTotal running{100};
    for (int round = 0; round < 2; ++round) {
      __syncthreads();
      Scan(storage).ExclusiveSum(1, result, running);
      EXPECT(result == 100 + 70 * round + own);
    }
    Run run, whole;
    cub::BlockScan<Run, 70>().ExclusiveScan(Run{own, own}, run, Run{-5, -1}, Join(), whole);
    EXPECT(run.first == -5 && run.last == own - 1 && whole.first == 0 && whole.last == 69);
  });
}

CASE(warp_reduce_and_scan) {
  in_block(64, [] __device__() {
    __shared__ cub::WarpReduce<int, 8>::TempStorage reducing[8];
    __shared__ cub::WarpScan<int>::TempStorage scanning[2];
    const int own = threadIdx.x, lane = own % 32;
    cub::WarpReduce<int, 8> reduce(reducing[own / 8]);
    const int sum = reduce.Sum(own), some = reduce.Sum(1, 5), run = reduce.HeadSegmentedSum(1, own % 8 == 3);
    if (own % 8 == 0) EXPECT(sum == 8 * own + 28 && some == 5 && run == 3);
    if (own % 8 == 3) EXPECT(run == 5);
    cub::WarpScan<int> scan(scanning[own / 32]);
    int inclusive, exclusive, total;
    scan.InclusiveSum(2, inclusive);
    scan.ExclusiveSum(3, exclusive, total);
    EXPECT(inclusive == 2 * lane + 2 && exclusive == 3 * lane && total == 96 && scan.Broadcast(lane, 7) == 7);
  });
}

CASE(load_and_store) {
  std::vector<int> values(96), expected(96);
  for (int n = 0; n < 96; ++n) values[n] = n;
  for (int n = 0; n < 96; ++n) expected[n % 3 * 32 + n / 3] = n % 3 * 32 + n / 3 >= 95 ? 0 : n < 90 ? n : -1;
  Buffer<int> in(values), out(96);
  in_block(32, [from = in.data, to = out.data] __device__() {
    using Load = cub::BlockLoad<int, 32, 3, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    __shared__ Load::TempStorage storage;
    static_assert(sizeof storage % sizeof(float4) == 0);
    int items[3];
    Load(storage).Load(from, items, 90, -1);
    cub::BlockStore<int, 32, 3, cub::BLOCK_STORE_STRIPED>().Store(to, items, 95);
    using WarpLoad = cub::WarpLoad<int, 3, cub::WARP_LOAD_STRIPED, 8>;
    __shared__ WarpLoad::TempStorage warps[4];
    WarpLoad(warps[threadIdx.x / 8]).Load(from, items);
    EXPECT(items[2] == 16 + threadIdx.x % 8);
    cub::LoadDirectStriped<32>(threadIdx.x, from, items, 64, -1);
    EXPECT(items[1] == 32 + threadIdx.x && items[2] == -1);
  });
  EXPECT(out.holds(expected));
}
