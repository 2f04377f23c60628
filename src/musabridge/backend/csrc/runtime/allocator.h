// The caching allocator. A freed block is reused only by the stream that allocated it, so the host never
// waits for the work that used it.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <list>
#include <set>

#include "runtime.h"

namespace musabridge {

// A piece of a segment, which is one allocation from the runtime.
struct Block {
  c10::DeviceIndex device;
  musaStream_t stream;
  // Small blocks have segments of their own, so that they do not fragment the large ones.
  bool small;
  size_t size;
  char* address = nullptr;
  size_t requested = 0;
  enum State { kFree, kAllocated, kAwaitingStreams } state = kFree;
  Block *previous = nullptr, *next = nullptr;
  std::vector<c10::Stream> other_streams = {};
  int pending_events = 0;

  bool is_split() const { return previous || next; }
  auto kind() const { return std::tuple(stream, small); }
  struct BestFit {
    bool operator()(const Block* a, const Block* b) const {
      return std::tuple(a->kind(), a->size, a->address) < std::tuple(b->kind(), b->size, b->address);
    }
  };
};

class Allocator final : public c10::DeviceAllocator {
 public:
  using Stats = c10::CachingDeviceAllocator::DeviceStats;

  c10::DataPtr allocate(size_t bytes) override;
  c10::DeleterFnPtr raw_deleter() const override;
  void copy_data(void* to, const void* from, size_t bytes) const override;
  bool initialized() override { return is_initialized(); }
  void emptyCache(c10::MempoolId_t pool = {0, 0}) override;
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override;
  Stats getDeviceStats(c10::DeviceIndex device) override;
  void resetAccumulatedStats(c10::DeviceIndex device) override;
  void resetPeakStats(c10::DeviceIndex device) override;
  // Free and total bytes. It overrides from torch 2.10 on.
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device);

  void set_memory_fraction(double fraction, c10::DeviceIndex device);
  bool has_been_used(c10::DeviceIndex device);
  // Every block, each segment's in order.
  std::vector<Block> snapshot();

 private:
  struct Device {
    std::set<Block*, Block::BestFit> free_blocks;
    std::list<std::pair<musaEvent_t, Block*>> events;
    std::set<Block*> segments;
    size_t limit = SIZE_MAX;
    Stats stats;
  };

  Block* take_cached(const Block& wanted);
  Block* take_new_segment(const Block& wanted);
  void split(Block* block, size_t size);
  void free(void* address);
  void make_reusable(Block* block);
  void cache(Block* block);
  void uncache(Block* block);
  void reclaim_finished(Device& device, bool wait);
  void release_unused_segments(Device& device);
  [[noreturn]] void out_of_memory(c10::DeviceIndex device, size_t bytes);

  std::mutex mutex_;
  std::array<Device, kMaxDevices> devices_;
  std::unordered_map<void*, Block*> allocated_;
};

Allocator& allocator();

}  // namespace musabridge
