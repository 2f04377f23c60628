// Cooperative groups: partitions, tiles wider than a warp, and copies.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include "cases.h"

namespace cg = cooperative_groups;

CASE(partitions) {
  in_block(256, [] __device__() {
    const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    const int lane = warp.thread_rank();
    EXPECT(warp.meta_group_rank() == threadIdx.x / 32 && cg::reduce(warp, lane, cg::plus<int>()) == 496);
    const cg::coalesced_group fourth = cg::labeled_partition(warp, lane % 4);
    EXPECT(fourth.size() == 8 && fourth.thread_rank() == lane / 4 && fourth.shfl(lane, 1) == 4 + lane % 4);
    EXPECT(cg::reduce(fourth, lane, cg::greater<int>()) == 28 + lane % 4);
    const cg::coalesced_group pair = cg::tiled_partition(fourth, 2);
    EXPECT(pair.size() == 2 && pair.shfl(lane, 0) == (lane & ~4));
    EXPECT(cg::binary_partition(warp, lane < 5).size() == (lane < 5 ? 5 : 27));
    int same;
    EXPECT(warp.match_all(7, same) == kAll && same && cg::this_thread().size() == 1);
    EXPECT(cg::invoke_one_broadcast(warp, [] { return 5; }) == 5);
  });
}

CASE(wide_tiles) {
  in_block(256, [] __device__() {
    __shared__ cg::block_tile_memory<256> memory;
    const auto tile = cg::tiled_partition<128>(cg::this_thread_block(memory));
    const int rank = tile.thread_rank(), first = threadIdx.x - rank;
    EXPECT(tile.meta_group_rank() == threadIdx.x / 128 && tile.shfl(int(threadIdx.x), 100) == first + 100);
    EXPECT(cg::reduce(tile, int(threadIdx.x), cg::plus<int>()) == 128 * first + 8128);
    EXPECT(cg::exclusive_scan(tile, 2) == 2 * rank && tile.any(threadIdx.x == 200) == (first > 0));
    if (first) tile.sync();
  });
}

CASE(copies) {
  std::vector<int> values(101);
  values.back() = 7, values.front() = 3;
  const int* from = Buffer<int>(values);
  in_block(64, [=] __device__() {
    __shared__ int copy[101];
    const cg::thread_block block = cg::this_thread_block();
    cg::memcpy_async(block, copy, from, sizeof copy);
    cg::wait(block);
    EXPECT(copy[0] == 3 && copy[100] == 7);
  });
}
