// Runs the threads of a block on one processor.
//
// They run as a plain loop until one has to wait. From then on each waiting thread keeps a stack of its own.
// The lowest ready lane always goes first, and a warp runs for as long as it can.
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <utility>

#include "fiber.h"
#include "grid.h"

namespace musa_emulated {

MUSA_EMULATOR_PER_THREAD uint3 builtins::threadIdx, builtins::blockIdx;
MUSA_EMULATOR_PER_THREAD dim3 builtins::blockDim, builtins::gridDim;
MUSA_EMULATOR_PER_THREAD unsigned row_end;

namespace {

using namespace builtins;

// Twice the local memory that a GPU allows a thread. Only the pages that are touched cost anything, whereas
// a guard page for each stack would exhaust the process's mappings on a machine with many cores.
constexpr size_t kStackBytes = 1 << 20, kGuardBytes = 1 << 20;
constexpr unsigned kSpinsPerTurn = 256;

uint32_t bit(unsigned index) { return uint32_t{1} << index; }
uint32_t bits_below(int count) { return count <= 0 ? 0 : count >= 32 ? ~uint32_t{0} : bit(count) - 1; }

struct Lanes {
  uint32_t rest;
  Lanes begin() const { return *this; }
  Lanes end() const { return {0}; }
  unsigned operator*() const { return std::countr_zero(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const Lanes&) const = default;
};

struct Warp {
  // Sets of lanes. One that is alive is running, or in exactly one of the others.
  uint32_t alive, ready, at_barrier, at_collective, converging, spinning;
  // Lanes meet if these are equal: a collective's kind and mask, or a place to converge at.
  uint64_t meeting[kWarpSize];
  uint64_t value[kWarpSize], result[kWarpSize];
  unsigned char source[kWarpSize];

  uint32_t at_meeting(uint32_t among, uint64_t which) const {
    uint32_t found = 0;
    for (unsigned lane : Lanes{among}) found |= uint32_t{meeting[lane] == which} << lane;
    return found;
  }

  void complete_if_all_came(uint64_t which) {
    const uint32_t group = static_cast<uint32_t>(which) & alive;
    if ((group & ~at_collective) || at_meeting(group, which) != group) return;
    const auto holding = [&](uint64_t wanted) {
      uint32_t found = 0;
      for (unsigned lane : Lanes{group}) found |= uint32_t{value[lane] == wanted} << lane;
      return found;
    };
    const auto kind = static_cast<Collective>(which >> 32);
    if (kind == Collective::kShuffle) {
      for (unsigned lane : Lanes{group}) result[lane] = group & bit(source[lane]) ? value[source[lane]] : 0;
    } else {
      const uint32_t ballot = holding(1);
      for (unsigned lane : Lanes{group})
        result[lane] = kind == Collective::kBallot ? ballot : holding(value[lane]);
    }
    at_collective &= ~group;
    ready |= group;
  }

  void release_lowest_place() {
    uint64_t lowest = UINT64_MAX;
    for (unsigned lane : Lanes{converging}) lowest = std::min(lowest, meeting[lane]);
    ready = at_meeting(converging, lowest);
    converging &= ~ready;
    for (unsigned lane : Lanes{ready}) result[lane] = ready;
  }
};

class Block;
MUSA_EMULATOR_PER_THREAD Block* running_block;

class Block {
 public:
  void run(Grid& grid) {
    if (!memory_ && !map_memory()) {
      return fail(grid.job, musaErrorLaunchFailure, "no address space is left for its threads' stacks");
    }
    grid_ = &grid;
    error_ = musaSuccess;
    gridDim = grid.job.grid;
    blockDim = grid.job.block;
    size_ = blockDim.x * blockDim.y * blockDim.z;
    warp_count_ = (size_ + kWarpSize - 1) / kWarpSize;
    running_block = this;
    start(caller_, kMaxThreads, [] { running_block->take_blocks(); });
    running_block = nullptr;
    if (error_) fail(grid.job, error_, reason_ + position());
  }

  [[noreturn]] void leave(musaError_t error, const char* reason) {
    error_ = error;
    std::snprintf(reason_, sizeof reason_, "%s", reason);
    finished_.switch_to(caller_);
    __builtin_unreachable();
  }

  char* shared() const { return memory_ + kSharedOffset; }

  unsigned barrier(bool predicate) {
    Warp& warp = own_warp();
    warp.at_barrier |= bit(own_lane());
    votes_ += predicate;
    wait();
    return last_votes_;
  }

  void grid_barrier() {
    barrier(false);
    if (!leader_chosen_) {
      leader_chosen_ = true;
      const uint64_t blocks = grid_->job.blocks(), all = (grid_->barrier_arrivals++ / blocks + 1) * blocks;
      while (grid_->barrier_arrivals < all) wait_for_other_blocks();
    }
    barrier(false);
    leader_chosen_ = false;
  }

  uint64_t collective(Collective kind, uint32_t mask, uint64_t value, unsigned source) {
    Warp& warp = own_warp();
    const unsigned lane = own_lane();
    if (!(mask & bit(lane))) leave(musaErrorLaunchFailure, "the mask of a shuffle or vote omits its caller");
    warp.meeting[lane] = static_cast<uint64_t>(kind) << 32 | mask;
    warp.value[lane] = value;
    warp.source[lane] = source;
    warp.at_collective |= bit(lane);
    if (!(mask & warp.alive & ~warp.at_collective)) warp.complete_if_all_came(warp.meeting[lane]);
    wait();
    return warp.result[lane];
  }

  unsigned converge(unsigned place) {
    Warp& warp = own_warp();
    const unsigned lane = own_lane();
    warp.meeting[lane] = place;
    warp.converging |= bit(lane);
    wait();
    return warp.result[lane];
  }

  void spin() {
    // Counted for each thread, so that lanes which are not waiting stay in step.
    if (!std::exchange(has_spun_, true)) std::fill_n(spins_, size_, 0);
    if (++spins_[linear_index()] % kSpinsPerTurn) return;
    Warp& warp = own_warp();
    warp.spinning |= bit(own_lane());
    wait();
  }

 private:
  static constexpr unsigned kNone = ~0u;
  static constexpr size_t kSharedOffset = kGuardBytes + (kMaxThreads + 1) * kStackBytes;

  // A guard, a stack for each thread and one for the plain loop, dynamic shared memory, and another guard.
  bool map_memory() {
    constexpr size_t kTotal = kSharedOffset + kMaxSharedBytes + kGuardBytes;
    void* pages = mmap(nullptr, kTotal, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) return false;
    madvise(pages, kTotal, MADV_NOHUGEPAGE);
    if (mprotect(static_cast<char*>(pages) + kGuardBytes, kTotal - 2 * kGuardBytes, PROT_READ | PROT_WRITE)) {
      munmap(pages, kTotal);
      return false;
    }
    memory_ = static_cast<char*>(pages);
    return true;
  }

  void start(Fiber& from, unsigned stack, void (*entry)()) {
    // Staggered, or the tops of all the stacks would share one set of the processor's cache.
    from.start(memory_ + kGuardBytes + stack * kStackBytes, kStackBytes - stack % 64 * 320, entry);
  }

  static unsigned linear_index() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  }

  static std::string position() {
    char text[100];
    std::snprintf(text, sizeof text, " (block [%u,%u,%u], thread [%u,%u,%u])", blockIdx.x, blockIdx.y,
                  blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z);
    return text;
  }

  static void advance(uint3& index, const dim3& size) {
    if (++index.x < size.x) return;
    index.x = 0;
    if (++index.y < size.y) return;
    index.y = 0;
    ++index.z;
  }

  [[noreturn]] void take_blocks() {
    const uint64_t blocks = grid_->job.blocks(), share = grid_->share;
    for (uint64_t first; !cancelled() && (first = grid_->taken.fetch_add(share)) < blocks;) {
      const uint64_t row = first / gridDim.x;
      blockIdx = {unsigned(first % gridDim.x), unsigned(row % gridDim.y), unsigned(row / gridDim.y)};
      for (uint64_t left = std::min(share, blocks - first); left; --left, advance(blockIdx, gridDim))
        run_block();
    }
    leave(musaSuccess, "");
  }

  void run_row() {
    try {
      grid_->job.run_row(grid_->job.closure.get());
    } catch (const std::exception& error) {
      leave(musaErrorLaunchFailure, error.what());
    }
  }

  void run_block() {
    row_end = blockDim.x;
    has_spun_ = false;
    for (unsigned z = 0; z < blockDim.z; ++z) {
      for (unsigned y = 0; y < blockDim.y; ++y) {
        threadIdx = {0, y, z};
        run_row();
        if (!row_end) return finish_threads(plain_loop_);
      }
    }
  }

  // The threads before this one have finished, and those after it have not started.
  void leave_plain_loop() {
    row_end = 0;
    current_ = linear_index();
    started_ = current_ + 1;
    indices_[current_] = threadIdx;
    votes_ = 0;
    for (unsigned index = 0; index < warp_count_; ++index) {
      const int first = index * kWarpSize;
      Warp& warp = warps_[index];
      warp.alive = bits_below(size_ - first) & ~bits_below(current_ - first);
      warp.ready = warp.alive & ~bits_below(started_ - first);
      warp.at_barrier = warp.at_collective = warp.converging = warp.spinning = 0;
    }
  }

  Warp& own_warp() {
    if (row_end) leave_plain_loop();
    return warps_[current_ / kWarpSize];
  }
  unsigned own_lane() const { return current_ % kWarpSize; }

  // Makes `next` the current thread. Returns whether it has yet to start.
  bool select(unsigned next) {
    current_ = next;
    const bool is_new = next == started_;
    if (is_new) {
      ++started_;
      uint3 index = indices_[next - 1];
      advance(index, blockDim);
      indices_[next] = index;
    }
    threadIdx = indices_[next];
    return is_new;
  }

  void wait() {
    const unsigned self = current_, next = take_ready();
    if (next == self) return;
    if (!select(next)) return fibers_[self].switch_to(fibers_[next]);
    start(fibers_[self], next, [] {
      running_block->run_row();
      running_block->finish_threads(running_block->finished_);
    });
  }

  // Ends the current thread, and lends its stack to any that can start next.
  void finish_threads(Fiber& self) {
    while (true) {
      own_warp().alive &= ~bit(own_lane());
      const unsigned next = take_ready();
      if (next == kNone) return &self == &plain_loop_ ? void() : self.switch_to(plain_loop_);
      if (!select(next)) return self.switch_to(fibers_[next]);
      run_row();
    }
  }

  // The thread to run next, or kNone if all have finished.
  unsigned take_ready() {
    unsigned index = current_ / kWarpSize;
    if (!warps_[index].ready && (index = find_ready_warp(index)) == kNone) return kNone;
    uint32_t& ready = warps_[index].ready;
    const unsigned lane = std::countr_zero(ready);
    ready &= ready - 1;
    return index * kWarpSize + lane;
  }

  __attribute__((noinline)) unsigned find_ready_warp(unsigned from) {
    Warp& own = warps_[from];
    // The lanes that these wait for may have returned instead.
    for (unsigned lane : Lanes{own.at_collective}) own.complete_if_all_came(own.meeting[lane]);
    if (!own.ready && own.converging) own.release_lowest_place();
    for (unsigned index = from; index < warp_count_; ++index) {
      if (warps_[index].ready) return index;
    }
    release_block();
    for (unsigned index = 0; index < warp_count_; ++index) {
      if (warps_[index].ready) return index;
    }
    return kNone;
  }

  // No thread can go on: the spinning ones get another turn, or else the barrier opens.
  void release_block() {
    uint32_t spinning = 0;
    for (unsigned index = 0; index < warp_count_; ++index) {
      spinning |= warps_[index].ready = std::exchange(warps_[index].spinning, 0);
    }
    if (spinning) return wait_for_other_blocks();
    for (unsigned index = 0; index < warp_count_; ++index) {
      if (warps_[index].at_collective) report_deadlock(index);
      warps_[index].ready = std::exchange(warps_[index].at_barrier, 0);
    }
    last_votes_ = std::exchange(votes_, 0);
  }

  void wait_for_other_blocks() {
    if (cancelled()) leave(musaSuccess, "");
    grid_->spinning = true;
    sched_yield();
  }

  [[noreturn]] void report_deadlock(unsigned index) {
    const Warp& warp = warps_[index];
    const unsigned lane = std::countr_zero(warp.at_collective);
    const uint32_t came = warp.at_meeting(warp.at_collective, warp.meeting[lane]);
    const uint32_t missing = static_cast<uint32_t>(warp.meeting[lane]) & warp.alive & ~came;
    char text[200];
    std::snprintf(
        text, sizeof text,
        "deadlock: lanes 0x%08x wait in a shuffle, vote or __syncwarp for lanes 0x%08x, which wait %s", came,
        missing, missing & warp.at_barrier ? "at the barrier __syncthreads" : "in another one");
    threadIdx = indices_[index * kWarpSize + lane];
    leave(musaErrorLaunchFailure, text);
  }

  Grid* grid_;
  char* memory_ = nullptr;
  unsigned size_, warp_count_, current_, started_, votes_, last_votes_, spins_[kMaxThreads];
  bool has_spun_, leader_chosen_ = false;
  Warp warps_[kMaxThreads / kWarpSize];
  uint3 indices_[kMaxThreads];
  // `finished_` takes the state of fibers that never go on.
  Fiber fibers_[kMaxThreads], caller_, plain_loop_, finished_;
  musaError_t error_;
  char reason_[1024];
};

Block& own_block() {
  if (!running_block) trap("host code called a function that only a kernel may call");
  return *running_block;
}

}  // namespace

void run_blocks(Grid& grid) {
  thread_local Block* const block = new Block;  // Workers never end.
  block->run(grid);
}

void abandon(musaError_t error, const char* reason) { running_block->leave(error, reason); }

bool in_kernel() { return running_block; }
char* dynamic_shared() { return own_block().shared(); }
unsigned block_barrier(bool predicate) { return own_block().barrier(predicate); }
void grid_barrier() { own_block().grid_barrier(); }

unsigned long long warp_collective(Collective kind, unsigned mask, unsigned long long value,
                                   unsigned source) {
  return own_block().collective(kind, mask, value, source);
}

// These two also stand in `__host__ __device__` functions.
unsigned converge(unsigned place) { return running_block ? running_block->converge(place) : 1; }

void spin() {
  if (running_block) running_block->spin();
}

}  // namespace musa_emulated
