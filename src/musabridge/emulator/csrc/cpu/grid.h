// One run of a kernel: kernels.cpp starts it, grid.cpp shares it out, and block.cpp runs its threads.
#pragma once

#include <musa_emulated_kernels.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "runtime.h"

namespace musa_emulated {

// A warp of 128 shuffles and votes as four of 32.
constexpr unsigned kWarpSize = 32, kMaxThreads = 1024;
// Of any card.
constexpr size_t kMaxSharedBytes = 192 << 10;

struct Job {
  const char* name;
  std::shared_ptr<void> closure;
  void (*run_row)(const void* closure);
  dim3 grid, block;
  int device;

  uint64_t blocks() const { return uint64_t{grid.x} * grid.y * grid.z; }
};

struct Grid {
  const Job job;
  // How many blocks a worker takes at a time.
  const uint64_t share;
  std::atomic<uint64_t> taken = 0, barrier_arrivals = 0;
  // Whether all the threads of some block were found waiting on memory.
  std::atomic<bool> spinning = false;
};

// Returns when every block has run, or the device is poisoned.
void run_grid(const Job& job);
// Runs blocks on this thread until none is left.
void run_blocks(Grid& grid);
// Poisons the device in the kernel's name.
void fail(const Job& job, musaError_t error, const std::string& reason);
inline bool cancelled() { return musa::emulator::poisoned() || musa::emulator::device_work_stopped(); }

// Leaves the kernel that runs on this thread, and fails it. Safe in a signal handler.
[[noreturn]] void abandon(musaError_t error, const char* reason);
// From now on, a fault in a kernel on this thread fails the kernel instead of the process.
void catch_faults();

}  // namespace musa_emulated
