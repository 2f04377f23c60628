// What the allocator has done, and from where it was asked to, for PyTorch's memory viewer.
#pragma once

#include <c10/core/Allocator.h>

#include <deque>
#include <map>
#include <set>

#include "runtime.h"

namespace musabridge {

// Where an action came from.
struct Cause {
  // Null unless stacks are recorded for such an action.
  std::shared_ptr<c10::GatheredContext> stack;
  std::string compiled_region, metadata;
};

struct HistoryEntry {
  std::string_view action;
  c10::DeviceIndex device;
  // For `oom`, the bytes that were free.
  uintptr_t address;
  size_t size;
  musaStream_t stream;
  c10::MempoolId_t pool;
  int64_t microseconds;
  std::shared_ptr<const Cause> cause;
};

// The start or end of a `record_function`.
struct Annotation {
  std::string name;
  bool is_start;
  c10::DeviceIndex device;
  int64_t microseconds;
};

class History {
 public:
  // Each level records all the stacks of the level before it, and more.
  enum Stacks { kNone, kLiveBlocks, kAllocations, kAll };
  struct Options {
    Stacks stacks = kNone;
    bool with_cpp = false, with_regions = false;
    // For each device.
    size_t max_entries = 0;
    std::set<std::string, std::less<>> skipped_actions;
  };

  // All that the allocator asks while nothing is recorded.
  static bool is_on() { return is_on_.load(std::memory_order_relaxed); }
  static inline thread_local std::string metadata;

  void start(Options options, bool clear);
  void stop();
  // It takes the GIL, so the caller must not hold the allocator's lock.
  std::shared_ptr<const Cause> cause(Stacks needed);
  void add(HistoryEntry entry);
  void add(Annotation annotation);
  std::pair<std::vector<HistoryEntry>, std::vector<Annotation>> contents();

 private:
  static inline std::atomic<bool> is_on_ = false;
  std::mutex mutex_;
  Options options_;
  std::map<c10::DeviceIndex, std::deque<HistoryEntry>> entries_;
  std::deque<Annotation> annotations_;
  uint64_t annotating_callback_ = 0;
};

History& history();

}  // namespace musabridge
