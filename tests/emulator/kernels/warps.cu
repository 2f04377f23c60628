// Threads that wait for each other.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include "cases.h"

namespace cg = cooperative_groups;

CASE(shuffles_with_widths) {
  in_block(dim3(8, 8), [] __device__() {
    const int own = threadIdx.y * 8 + threadIdx.x;
    for (int width = 1; width <= 32; width *= 2) {
      const int first = own / width * width, rank = own % width;
      EXPECT(__shfl_sync(kAll, own, 37, width) == first + 37 % width);
      EXPECT(__shfl_up_sync(kAll, own + 0.5, 3, width) == (rank >= 3 ? own - 3 : own) + 0.5);
      EXPECT(__shfl_down_sync(kAll, 1ll * own << 40, 3, width) >> 40 == (rank + 3 < width ? own + 3 : own));
      EXPECT(__shfl_xor_sync(kAll, 1.f * own, 4, width) == ((own ^ 4) < first + width ? own ^ 4 : own));
    }
  });
}

CASE(masks_keep_groups_apart) {
  in_block(64, [] __device__() {
    const int lane = threadIdx.x % 32;
    if (lane % 2) {
      for (int n = 0; n < 3; ++n) EXPECT(__shfl_sync(0xaaaaaaaa, lane + n, 5) == 5 + n);
    } else {
      EXPECT(__ballot_sync(0x55555555, lane < 8) == 0x55);
    }
    EXPECT(__any_sync(kAll, lane == 9) && !__all_sync(kAll, lane != 9) && __all_sync(kAll, 2));
    EXPECT(__match_any_sync(kAll, lane / 4 * 1.5) == 0xfu << lane / 4 * 4);
    int same;
    EXPECT(__match_all_sync(kAll, 3, &same) == kAll && same && !__match_all_sync(kAll, lane, &same) && !same);
    EXPECT(__reduce_add_sync(kAll, lane) == 496 && __reduce_min_sync(kAll, -lane) == -31);
    EXPECT(__reduce_or_sync(0xffffu << (lane & 16), 1u << lane) == 0xffffu << (lane & 16));
  });
}

CASE(threads_that_return_are_not_waited_for) {
  in_block(100, [] __device__() {
    if (threadIdx.x % 32 >= 20 || threadIdx.x < 2) return;
    EXPECT(__ballot_sync(kAll, 1) == (threadIdx.x < 32 ? 0xffffc : threadIdx.x < 96 ? 0xfffff : 0xf));
    EXPECT(__syncthreads_count(threadIdx.x % 2) == 31);
    EXPECT(__syncthreads_and(1) && !__syncthreads_and(threadIdx.x != 99) &&
           __syncthreads_or(threadIdx.x == 99));
  });
}

CASE(activemask) {
  in_block(40, [] __device__() {
    if (threadIdx.x % 4 == 1) {
      const unsigned mask = __activemask();
      EXPECT(mask == (threadIdx.x < 32 ? 0x22222222 : 0x22));
      EXPECT(__shfl_sync(mask, threadIdx.x, __ffs(mask) - 1) % 32 == 1);
    }
  });
}

__device__ void fold_in_step(volatile int* sums, int lane) {
  for (int step = 16; step; step /= 2) {
    if (lane < step) sums[lane] += sums[lane + step];
  }
}

CASE(volatile_keeps_a_warp_in_step) {
  in_block(32, [] __device__() {
    __shared__ int sums[32];
    __shared__ volatile int scanned[32];
    const int lane = threadIdx.x;
    sums[lane] = scanned[lane] = lane;
    fold_in_step(sums, lane);
    for (int step = 1; step < 32; step *= 2) {
      if (lane >= step) scanned[lane] += scanned[lane - step];
    }
    EXPECT(scanned[31 - lane] == (31 - lane) * (32 - lane) / 2 && sums[0] == 496);
  });
}

__shared__ volatile int left[32], right[32];

CASE(volatile_in_casts_and_outside_functions) {
  in_block(32, [] __device__() {
    __shared__ int plain[32];
    const int lane = threadIdx.x;
    right[lane] = plain[lane] = lane;
    right[lane] = right[31 - lane];
    ((volatile int*)plain)[lane] = reinterpret_cast<volatile int*>(plain)[lane ^ 1];
    EXPECT(right[lane] == 31 - lane && plain[lane] == (lane ^ 1));
  });
}

CASE(threads_can_wait_on_memory) {
  in_block(96, [] __device__() {
    __shared__ int turn;
    __shared__ volatile int done;
    turn = 95, done = 0;
    __syncthreads();
    while (atomicCAS(&turn, threadIdx.x, threadIdx.x - 1) != threadIdx.x) {
    }
    if (threadIdx.x == 0) done = 1;
    while (!done) {
    }
  });
}

__global__ void rotate(int* values) {
  const cg::grid_group grid = cg::this_grid();
  for (int round = 0; round < 3; ++round) {
    const int next = values[(grid.thread_rank() + 40) % grid.size()];
    grid.sync();
    values[grid.thread_rank()] = next;
    grid.sync();
  }
}

CASE(blocks_can_wait_for_each_other) {
  std::vector<int> values(12 * 40), expected(values);
  for (int n = 0; n < 480; ++n) values[n] = n, expected[n] = (n + 120) % 480;
  Buffer<int> data(values);
  void* arguments[] = {&data.data};
  cudaLaunchCooperativeKernel((void*)rotate, 12, 40, arguments);
  EXPECT(data.holds(expected));
}

CASE(cooperative_groups) {
  in_block(64, [] __device__() {
    const cg::thread_block block = cg::this_thread_block();
    const cg::thread_block_tile<8> tile = cg::tiled_partition<8>(block);
    const int own = block.thread_rank(), first = own / 8 * 8, rank = tile.thread_rank();
    EXPECT(rank == own % 8 && tile.meta_group_rank() == own / 8 && tile.meta_group_size() == 8);
    EXPECT(tile.shfl(own, 2) == first + 2 && tile.shfl_down(own, 6) == (rank < 2 ? own + 6 : own));
    EXPECT(tile.ballot(rank == 1) == 2 && cg::reduce(tile, own, cg::greater<int>()) == first + 7);
    EXPECT(cg::exclusive_scan(tile, 2) == 2 * rank);
    cg::sync(block);
    if (own % 2) EXPECT(cg::reduce(cg::coalesced_threads(), 1, cg::plus<int>()) == 16);
  });
}

__global__ void contend(int* ints, unsigned* words, unsigned long long* wide, float* floats,
                        double* doubles) {
  const int own = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(ints, 1), atomicSub(ints + 1, 2), atomicMax(ints + 2, own), atomicMin(ints + 3, -own);
  atomicInc(words, 999), atomicDec(words + 1, 6), atomicOr(words + 2, 1u << own % 9),
      atomicXor(words + 3, own + 1);
  atomicAdd(wide, 1ull << 32), atomicAdd(floats, 0.5f), atomicAdd_system(doubles, 0.25);
  atomicAdd(ints + 4, atomicExch(ints + 5, 1));
}

CASE(atomics) {
  Buffer<int> ints(6);
  Buffer<unsigned> words(4);
  Buffer<unsigned long long> wide(1);
  Buffer<float> floats(1);
  Buffer<double> doubles(1);
  contend<<<1024, 256>>>(ints, words, wide, floats, doubles);
  constexpr int n = 1 << 18;
  EXPECT(ints.holds({n, -2 * n, n - 1, 1 - n, n - 1, 1}) && words.holds({n % 1000, 7 - n % 7, 511, n}));
  EXPECT(wide.holds({1ull << 50}) && floats.holds({n / 2}) && doubles.holds({n / 4}));
}

CASE(redux) {
  in_block(44, [] __device__() {
    const int own = threadIdx.x;
    int sum, least, bits;
    asm volatile("redux.sync.add.s32 %0, %1, 0xffffffff;" : "=r"(sum) : "r"(own));
    asm volatile("redux.sync.min.s32 %0, %1, %2;" : "=r"(least) : "r"(-own), "r"(own & 1 ? 0xaaaaaaaa : 0x55555555));
    asm volatile("redux.sync.xor.b32 %0, %1, -1;" : "=r"(bits) : "r"(1 << own % 32));
    EXPECT(sum == (own < 32 ? 496 : 450) && bits == (own < 32 ? -1 : 0xfff));
    EXPECT(least == -(own < 32 ? 30 : 42) - own % 2);
  });
}
