// The caching allocator. A freed block is reused only by the stream that allocated it, so the host never
// waits for the work that used it.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <list>
#include <map>
#include <set>

#include "history.h"
#include "sharing.h"

namespace musabridge {

// Segments belong to a pool. A graph's are kept from other uses, since each replay writes to them.
using PoolId = c10::MempoolId_t;
constexpr PoolId kDefaultPool = {0, 0};
PoolId new_pool_id();

// Whether an allocation on this stream, by this thread, goes to a pool.
using PoolFilter = std::function<bool(musaStream_t)>;
PoolFilter this_thread_only();

// The functions of a pluggable allocator, which a pool's segments may come from.
struct SegmentSource {
  void* (*allocate)(size_t bytes, int device, musaStream_t stream) = nullptr;
  void (*free)(void* address, size_t bytes, int device, musaStream_t stream) = nullptr;
};

// A piece of a segment, which is one allocation from the runtime.
struct Block {
  c10::DeviceIndex device;
  PoolId pool;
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
  // Zero unless other processes have been given the block.
  Ledger::Ticket ticket = 0;
  // Where the block was allocated, if the history was being recorded.
  std::shared_ptr<const Cause> cause = nullptr;

  bool is_split() const { return previous || next; }
  auto kind() const { return std::tuple(pool, stream, small); }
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

  // A pool's unused segments can be released once it has no users left.
  void retain_pool(c10::DeviceIndex device, PoolId pool);
  void release_pool(c10::DeviceIndex device, PoolId pool);
  int pool_users(c10::DeviceIndex device, PoolId pool);
  // Also retains it. Where several filters agree, the latest wins. `owner` tells those of one pool apart.
  void begin_pool(c10::DeviceIndex device, PoolId pool, PoolFilter filter, const void* owner = nullptr);
  void end_pool(c10::DeviceIndex device, PoolId pool, const void* owner = nullptr);
  // On all devices, and before the pool's first allocation.
  void set_source(PoolId pool, SegmentSource source);

  void set_memory_fraction(double fraction, c10::DeviceIndex device);
  bool has_been_used(c10::DeviceIndex device);
  // Every block, each segment's in order.
  std::vector<Block> snapshot();
  // It is given the device, the bytes that were asked for, those that are allowed and those that are free.
  using OutOfMemoryObserver = std::function<void(int, size_t, size_t, size_t)>;
  void observe_out_of_memory(OutOfMemoryObserver observer);

  // The block is not reused while another process needs it.
  Loan lend(void* address);
  void collect_returned();

 private:
  class Lock;
  struct Route {
    PoolId pool;
    PoolFilter filter;
    const void* owner;
  };

  struct Device {
    std::vector<Route> routes;
    std::map<PoolId, int> pool_users;
    // Freed during a capture, when the other streams that used them cannot be asked.
    std::vector<Block*> deferred;
    std::set<Block*, Block::BestFit> free_blocks;
    std::list<std::pair<Mark, Block*>> events;
    std::set<Block*> segments;
    size_t limit = SIZE_MAX;
    Stats stats;
  };

  static PoolId pool_for(const Device& device, musaStream_t stream);
  Block* take_cached(const Block& wanted);
  Block* take_new_segment(const Block& wanted);
  void split(Block* block, size_t size);
  void free(void* address);
  void retire(Block* block);
  void reclaim_returned();
  void note(std::string_view action, const Block& block, size_t size);
  void await_other_streams(Block* block);
  void make_reusable(Block* block);
  void cache(Block* block);
  void uncache(Block* block);
  void reclaim_finished(Device& device, bool wait);
  void release_unused_segments(Device& device);
  [[noreturn]] void out_of_memory(Lock& lock, c10::Stream stream, size_t bytes);

  std::mutex mutex_;
  std::array<Device, kMaxDevices> devices_;
  std::unordered_map<void*, Block*> allocated_;
  std::map<PoolId, SegmentSource> sources_;
  // Freed here, and still needed by other processes.
  std::vector<Block*> lent_;
  std::vector<OutOfMemoryObserver> observers_;
  // Where the call that holds the lock came from.
  std::shared_ptr<const Cause> cause_;
};

Allocator& allocator();

}  // namespace musabridge
