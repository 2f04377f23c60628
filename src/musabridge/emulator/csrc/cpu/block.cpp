// Runs the threads of a block on one processor.
//
// They run as a plain loop until one has to wait. From then on each waiting thread keeps a stack of its own.
// The lowest ready lane always goes first, and a warp runs for as long as it can.
#include <sched.h>
#include <sys/mman.h>

#include <cstdio>
#include <span>

#include "warp.h"

namespace musa_emulated {

MUSA_EMULATOR_PER_THREAD uint3 builtins::threadIdx, builtins::blockIdx;
MUSA_EMULATOR_PER_THREAD dim3 builtins::blockDim, builtins::gridDim;
MUSA_EMULATOR_PER_THREAD unsigned row_end;

namespace {

using namespace builtins;

// Twice the local memory that a GPU allows a thread. Only the pages that are touched cost anything, whereas
// a guard page for each stack would exhaust the process's mappings on a machine with many cores. The odd
// part keeps the tops of the stacks from sharing one set of the processor's cache, or of its TLB.
constexpr size_t kStackBytes = (1 << 20) + 4096 + 320, kGuardBytes = 1 << 20;
constexpr size_t kSharedOffset = ((kMaxThreads + 1) * kStackBytes / kGuardBytes + 2) * kGuardBytes;
constexpr unsigned kSpinsPerTurn = 256;

class Block;
MUSA_EMULATOR_PER_THREAD Block* running_block;
// Null while the threads are a plain loop.
MUSA_EMULATOR_PER_THREAD Thread* running_thread;

uint32_t bits_below(int count) { return count <= 0 ? 0 : count >= 32 ? UINT32_MAX : bit(count) - 1; }
unsigned linear_index() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }

void advance(uint3& index, const dim3& size) {
  if (++index.x < size.x) return;
  index.x = 0;
  if (++index.y < size.y) return;
  index.y = 0;
  ++index.z;
}

void become(Thread& thread) {
  running_thread = &thread;
  threadIdx = thread.index;
}

uint64_t resume(Fiber& from, Thread& thread) {
  become(thread);
  return from.switch_to(thread.fiber, thread.result);
}

class Block {
 public:
  void run(Grid& grid) {
    if (!memory_ && !map_memory()) {
      return fail(grid.job, musaErrorLaunchFailure, "no address space is left for its threads' stacks");
    }
    grid_ = &grid;
    gridDim = grid.job.grid;
    blockDim = grid.job.block;
    size_ = blockDim.x * blockDim.y * blockDim.z;
    warps_ = std::span(all_warps_, (size_ + kWarpSize - 1) / kWarpSize);
    has_indices_ = has_leader_ = false;
    running_block = this;
    start(caller_, kMaxThreads, [] { running_block->take_blocks(); });
    running_block = nullptr, running_thread = nullptr;
    if (!error_) return;
    char position[100];
    std::snprintf(position, sizeof position, " (block [%u,%u,%u], thread [%u,%u,%u])", blockIdx.x, blockIdx.y,
                  blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z);
    fail(grid.job, error_, std::string(reason_) + position);
  }

  [[noreturn]] void leave(musaError_t error, const char* reason) {
    error_ = error;
    std::snprintf(reason_, sizeof reason_, "%s", reason);
    finished_.switch_to(caller_, 0);
    __builtin_unreachable();
  }

  char* shared() const { return memory_ + kSharedOffset; }

  // The threads before this one have finished, and those after it have not started.
  void leave_plain_loop() {
    const int own = linear_index();
    const bool has_indices = std::exchange(has_indices_, true);
    uint3 index = {};
    int first = 0;
    for (Warp& warp : warps_) {
      warp.alive = bits_below(size_ - first) & ~bits_below(own - first);
      warp.unstarted = warp.alive & ~bits_below(own + 1 - first);
      warp.ready = warp.linked = warp.at_barrier = warp.spinning = 0;
      for (unsigned lane = 0; !has_indices && lane < kWarpSize; ++lane, advance(index, blockDim)) {
        warp.lanes[lane].index = index;
      }
      first += kWarpSize;
    }
    warp_ = &warps_[own / kWarpSize];
    running_thread = &warp_->lanes[own % kWarpSize];
    running_thread->next = nullptr;
    row_end = 0;
  }

  // For a thread that does not know which runs next.
  __attribute__((noinline)) uint64_t hand_over(Thread& self) {
    if (Thread* next = find_ready()) return next == &self ? self.result : resume(self.fiber, *next);
    return start(self.fiber, become_unstarted(), [] {
      running_block->run_row();
      running_block->finish_threads(running_block->finished_);
    });
  }

  // Counted for each thread, so that lanes which are not waiting stay in step.
  bool has_spun_for_long() {
    if (!std::exchange(has_spun_, true)) std::fill_n(spins_, size_, 0);
    return ++spins_[linear_index()] % kSpinsPerTurn == 0;
  }

  // Between two barriers of the block. Its first thread to come waits on behalf of all.
  void wait_for_grid() {
    if (std::exchange(has_leader_, true)) return;
    const uint64_t blocks = grid_->job.blocks(), all = (grid_->barrier_arrivals++ / blocks + 1) * blocks;
    while (grid_->barrier_arrivals < all) wait_for_other_blocks();
  }

  unsigned votes = 0, last_votes = 0;

 private:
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

  uint64_t start(Fiber& from, unsigned stack, void (*entry)()) {
    return from.start(memory_ + kGuardBytes + stack * kStackBytes, kStackBytes, entry);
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

  void run_block() {
    row_end = blockDim.x;
    running_thread = nullptr;
    has_spun_ = false;
    for (unsigned z = 0; z < blockDim.z; ++z) {
      for (unsigned y = 0; y < blockDim.y; ++y) {
        threadIdx = {0, y, z};
        run_row();
        if (running_thread) return finish_threads(plain_loop_);
      }
    }
  }

  void run_row() {
    try {
      grid_->job.run_row(grid_->job.closure.get());
    } catch (const std::exception& error) {
      leave(musaErrorLaunchFailure, error.what());
    }
  }

  // Ends the current thread, and lends its stack to any that can start next.
  void finish_threads(Fiber& self) {
    while (true) {
      warp_->alive &= ~bit(running_thread - warp_->lanes);
      Thread* next = running_thread->next;
      if (next || (next = find_ready())) return void(resume(self, *next));
      if (!warp_->unstarted) break;
      become_unstarted();
      run_row();
    }
    if (&self != &plain_loop_) self.switch_to(plain_loop_, 0);
  }

  // Returns the thread's number in the block.
  unsigned become_unstarted() {
    const unsigned lane = *Lanes{warp_->unstarted};
    warp_->unstarted &= ~bit(lane);
    warp_->lanes[lane].next = nullptr;
    become(warp_->lanes[lane]);
    return (warp_ - all_warps_) * kWarpSize + lane;
  }

  // Moves on to a warp that can run. Null if its next lane has yet to start, or if all threads have finished.
  Thread* find_ready() {
    if (warp_->unstarted) return nullptr;
    warp_->sort_out();
    for (bool is_released = false; !warp_->ready && !warp_->unstarted;) {
      if (warp_ != &warps_.back()) {
        ++warp_;
      } else if (std::exchange(is_released, true)) {
        return nullptr;
      } else {
        release_block();
        warp_ = all_warps_;
      }
    }
    return warp_->ready ? warp_->take_ready() : nullptr;
  }

  // No thread can go on: the spinning ones get another turn, or else the barrier opens.
  void release_block() {
    uint32_t spinning = 0;
    for (Warp& warp : warps_) spinning |= warp.ready = warp.spinning;
    if (spinning) return wait_for_other_blocks();
    for (Warp& warp : warps_) {
      if (warp.at_barrier != warp.alive) report_deadlock(warp);
      warp.ready = warp.alive;
    }
    last_votes = std::exchange(votes, 0);
    has_leader_ = false;
  }

  void wait_for_other_blocks() {
    if (cancelled()) leave(musaSuccess, "");
    grid_->spinning = true;
    sched_yield();
  }

  [[noreturn]] void report_deadlock(const Warp& warp) {
    const Thread& first = warp.lanes[*Lanes{warp.alive & ~warp.at_barrier}];
    const uint32_t came = warp.with_equal(&Thread::meeting, warp.alive, first.meeting);
    const uint32_t missing = first.mask() & warp.alive & ~came;
    char text[200];
    std::snprintf(
        text, sizeof text,
        "deadlock: lanes 0x%08x wait in a shuffle, vote or __syncwarp for lanes 0x%08x, which wait %s", came,
        missing, missing & warp.at_barrier ? "at the barrier __syncthreads" : "in another one");
    threadIdx = first.index;
    leave(musaErrorLaunchFailure, text);
  }

  Grid* grid_;
  char* memory_ = nullptr;
  unsigned size_, spins_[kMaxThreads];
  bool has_spun_, has_indices_, has_leader_;
  Warp all_warps_[kMaxThreads / kWarpSize], *warp_;
  std::span<Warp> warps_;
  // `finished_` takes the state of fibers that never go on.
  Fiber caller_, plain_loop_, finished_;
  musaError_t error_;
  char reason_[1024];
};

Block& own_block() {
  if (!running_block) trap("host code called a function that only a kernel may call");
  return *running_block;
}

// Out of line, so that the usual path saves no registers for it.
__attribute__((noinline)) uint64_t meet_first(uint64_t meeting, uint64_t value, unsigned source) {
  own_block().leave_plain_loop();
  return meet_at(meeting, value, source);
}

}  // namespace

// Each path ends in a tail call, so that the next thread is entered straight from here.
unsigned long long meet_at(unsigned long long meeting, unsigned long long value, unsigned source) {
  Thread* const self = running_thread;
  if (!self) return meet_first(meeting, value, source);
  self->meeting = meeting, self->value = value, self->source = source;
  return self->next ? resume(self->fiber, *self->next) : running_block->hand_over(*self);
}

unsigned count_at_barrier(bool predicate) {
  Block& block = own_block();
  block.votes += predicate;
  meet(Meeting::kBarrier);
  return block.last_votes;
}

void grid_barrier() {
  meet(Meeting::kBarrier);
  own_block().wait_for_grid();
  meet(Meeting::kBarrier);
}

// These two also stand in `__host__ __device__` functions.
unsigned converge(unsigned place) { return running_block ? meet(Meeting::kConverge, place) : 1; }

void spin() {
  if (running_block && running_block->has_spun_for_long()) meet(Meeting::kSpin);
}

void run_blocks(Grid& grid) {
  thread_local Block* const block = new Block();  // Workers never end.
  block->run(grid);
}

void abandon(musaError_t error, const char* reason) { running_block->leave(error, reason); }
bool in_kernel() { return running_block; }
char* dynamic_shared() { return own_block().shared(); }

}  // namespace musa_emulated
