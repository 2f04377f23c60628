#include "allocator.h"

#include <cstdlib>

namespace musabridge {
namespace {

using c10::CachingAllocator::format_size;
using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;
using c10::CachingAllocator::StatType;

// PyTorch's CUDA sizes, so that a program's memory figures carry over.
constexpr size_t kMiB = 1 << 20, kGranule = 512, kLargestSmallBlock = kMiB;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

bool is_uncached() {
  static const bool is_set = std::getenv("PYTORCH_NO_MUSA_MEMORY_CACHING");
  return is_set;
}

// A block this large is never split, so that it can always be given back.
size_t max_split_size() {
  static const size_t size = [] {
    constexpr std::string_view kOption = "max_split_size_mb:";
    const char* given = std::getenv("PYTORCH_MUSA_ALLOC_CONF");
    std::string options = given ? given : "";
    std::erase(options, ' ');
    const size_t place = options.rfind(kOption);
    if (place == std::string::npos) return SIZE_MAX;
    const long long mebibytes = std::atoll(options.c_str() + place + kOption.size());
    TORCH_CHECK_VALUE(mebibytes >= 20, "The allocator's options are '", options,
                      "'.\n  Remedy: give max_split_size_mb a number of at least 20.");
    return std::min<size_t>(mebibytes, SIZE_MAX / kMiB) * kMiB;
  }();
  return size;
}

size_t segment_size(const Block& wanted) {
  if (is_uncached()) return wanted.size;
  if (wanted.small) return 2 * kMiB;
  return wanted.size < 10 * kMiB ? 20 * kMiB : round_up(wanted.size, 2 * kMiB);
}

void count(StatArray& stats, const Block& block, int64_t change) {
  for (StatType type : {StatType::AGGREGATE, block.small ? StatType::SMALL_POOL : StatType::LARGE_POOL}) {
    Stat& stat = stats[static_cast<size_t>(type)];
    change >= 0 ? stat.increase(change) : stat.decrease(-change);
  }
}

// Counts the block in, or with a sign of -1 out of, a pair of statistics.
void count(StatArray& number, StatArray& bytes, const Block& block, int sign) {
  count(number, block, sign);
  count(bytes, block, sign * static_cast<int64_t>(block.size));
}

void tell_profiler(const Allocator::Stats& stats, const Block& block, int sign) {
  c10::reportMemoryUsageToProfiler(block.address, sign * static_cast<int64_t>(block.size),
                                   stats.allocated_bytes[0].current, stats.reserved_bytes[0].current,
                                   c10::Device(kMusa, block.device));
}

void for_each_stat(Allocator::Stats& stats, void (Stat::*action)()) {
  for (StatArray* array :
       {&stats.allocation, &stats.segment, &stats.active, &stats.inactive_split, &stats.allocated_bytes,
        &stats.reserved_bytes, &stats.active_bytes, &stats.inactive_split_bytes, &stats.requested_bytes}) {
    for (Stat& stat : *array) (stat.*action)();
  }
}

}  // namespace

// For a call that adds to the history. Its stack is taken first, since that needs the GIL.
class Allocator::Lock : public std::unique_lock<std::mutex> {
 public:
  Lock(Allocator& allocator, History::Stacks needed) : unique_lock(allocator.mutex_, std::defer_lock) {
    if (History::is_on()) [[unlikely]] {
      auto cause = history().cause(needed);
      lock();
      *(cause_ = &allocator.cause_) = std::move(cause);
    } else {
      lock();
    }
  }

  ~Lock() { forget_cause(); }

  void forget_cause() {
    if (cause_) std::exchange(cause_, nullptr)->reset();
  }

 private:
  std::shared_ptr<const Cause>* cause_ = nullptr;
};

inline void Allocator::note(std::string_view action, const Block& block, size_t size) {
  if (!History::is_on()) [[likely]]
    return;
  // A free that has no stack of its own shows that of the allocation.
  const auto& cause = (cause_ && cause_->stack) || !block.cause ? cause_ : block.cause;
  history().add(HistoryEntry{action, block.device, reinterpret_cast<uintptr_t>(block.address), size,
                             block.stream, block.pool, 0, cause});
}

Allocator& allocator() {
  static auto* instance = new Allocator;  // Leaked, since tensors outlive static destructors.
  return *instance;
}

c10::DataPtr Allocator::allocate(size_t bytes) {
  const c10::Stream stream = current_stream();
  if (bytes == 0) return {nullptr, nullptr, raw_deleter(), stream.device()};
  Lock lock(*this, History::kLiveBlocks);
  Device& device = devices_[stream.device_index()];
  device.stats.max_split_size = static_cast<int64_t>(max_split_size());
  if (bytes > SIZE_MAX / 2) out_of_memory(lock, stream, bytes);
  const Block wanted = {stream.device_index(), pool_for(device, handle_of(stream)), handle_of(stream),
                        bytes <= kLargestSmallBlock, round_up(bytes, kGranule)};

  reclaim_finished(device, false);
  Block* block = take_cached(wanted);
  if (!block && !lent_.empty()) {
    reclaim_returned();
    block = take_cached(wanted);
  }
  if (!block) block = take_new_segment(wanted);
  if (!block) {
    ++device.stats.num_alloc_retries;
    release_unused_segments(device);
    block = take_cached(wanted);
  }
  if (!block) block = take_new_segment(wanted);
  if (!block) out_of_memory(lock, stream, bytes);

  split(block, wanted.size);
  block->state = Block::kAllocated;
  block->requested = bytes;
  if (cause_) block->cause = cause_;
  note("alloc", *block, bytes);
  allocated_[block->address] = block;
  count(device.stats.allocation, device.stats.allocated_bytes, *block, 1);
  count(device.stats.active, device.stats.active_bytes, *block, 1);
  count(device.stats.requested_bytes, *block, static_cast<int64_t>(bytes));
  tell_profiler(device.stats, *block, 1);
  return {block->address, block->address, raw_deleter(), stream.device()};
}

c10::DeleterFnPtr Allocator::raw_deleter() const {
  return [](void* address) { allocator().free(address); };
}

void Allocator::copy_data(void* to, const void* from, size_t bytes) const {
  if (bytes)
    MUSABRIDGE_CHECK(musaMemcpyAsync(to, from, bytes, musaMemcpyDeviceToDevice, handle_of(current_stream())));
}

Block* Allocator::take_cached(const Block& wanted) {
  auto& free_blocks = devices_[wanted.device].free_blocks;
  const auto found = free_blocks.lower_bound(const_cast<Block*>(&wanted));
  if (found == free_blocks.end() || (*found)->kind() != wanted.kind()) return nullptr;
  Block* block = *found;
  if (block->size >= max_split_size() &&
      (wanted.size < max_split_size() || block->size >= wanted.size + 20 * kMiB)) {
    return nullptr;
  }
  uncache(block);
  return block;
}

Block* Allocator::take_new_segment(const Block& wanted) {
  Device& device = devices_[wanted.device];
  const size_t size = segment_size(wanted);
  if (device.stats.reserved_bytes[0].current + size > device.limit) return nullptr;
  const OutsideCapture outside;
  void* address = nullptr;
  if (const auto source = sources_.find(wanted.pool); source != sources_.end()) {
    address = source->second.allocate(size, wanted.device, wanted.stream);
  } else if (const musaError_t error = musaMalloc(&address, size); error != musaErrorMemoryAllocation) {
    MUSABRIDGE_CHECK(error);
  }
  if (!address) return (void)musaGetLastError(), nullptr;
  auto* block = new Block(wanted);
  block->size = size;
  block->address = static_cast<char*>(address);
  device.segments.insert(block);
  ++device.stats.num_device_alloc;
  note("segment_alloc", *block, size);
  count(device.stats.segment, device.stats.reserved_bytes, *block, 1);
  return block;
}

void Allocator::split(Block* block, size_t size) {
  const size_t spare = block->size - size;
  if (block->small ? spare < kGranule : spare <= kLargestSmallBlock || size >= max_split_size()) return;
  auto* rest = new Block(*block);
  rest->address += size;
  rest->size = spare;
  rest->previous = block;
  if (rest->next) rest->next->previous = rest;
  block->next = rest;
  block->size = size;
  cache(rest);
}

void Allocator::free(void* address) {
  if (!address || is_in_bad_fork()) return;  // A forked child may have inherited the lock held.
  const Lock lock(*this, History::kAll);
  auto entry = allocated_.extract(address);
  TORCH_CHECK(entry, "invalid device pointer: ", address);
  Block* block = entry.mapped();
  if (block->ticket && !Ledger::own().close_entry(block->ticket)) [[unlikely]]
    return lent_.push_back(block);
  retire(block);
}

void Allocator::retire(Block* block) {
  block->ticket = 0;
  note("free_requested", *block, block->requested);
  Device& device = devices_[block->device];
  count(device.stats.allocation, device.stats.allocated_bytes, *block, -1);
  tell_profiler(device.stats, *block, -1);
  if (block->other_streams.empty()) {
    make_reusable(block);
  } else {
    block->state = Block::kAwaitingStreams;
    any_capture_underway() ? device.deferred.push_back(block) : await_other_streams(block);
  }
  try {
    if (is_uncached()) release_unused_segments(device);
  } catch (const c10::Error&) {
    // A destructor must not throw. The device has failed, which its next use reports.
  }
}

void Allocator::await_other_streams(Block* block) {
  Device& device = devices_[block->device];
  try {
    for (c10::Stream stream : std::exchange(block->other_streams, {})) {
      ++block->pending_events;
      device.events.emplace_back(mark_end(stream), block);
    }
  } catch (const c10::Error&) {
    // A destructor must not throw. The device has failed, which its next use reports.
  }
}

void Allocator::make_reusable(Block* block) {
  Stats& stats = devices_[block->device].stats;
  count(stats.active, stats.active_bytes, *block, -1);
  count(stats.requested_bytes, *block, -static_cast<int64_t>(block->requested));
  note("free_completed", *block, block->requested);
  if (block->cause) block->cause = nullptr;
  block->state = Block::kFree;
  block->requested = 0;
  const auto absorb_next = [](Block* first) {
    const std::unique_ptr<Block> second(first->next);
    first->size += second->size;
    first->next = second->next;
    if (first->next) first->next->previous = first;
  };
  if (block->next && block->next->state == Block::kFree) {
    uncache(block->next);
    absorb_next(block);
  }
  if (block->previous && block->previous->state == Block::kFree) {
    block = block->previous;
    uncache(block);
    absorb_next(block);
  }
  cache(block);
}

void Allocator::cache(Block* block) {
  Device& device = devices_[block->device];
  device.free_blocks.insert(block);
  if (block->is_split()) count(device.stats.inactive_split, device.stats.inactive_split_bytes, *block, 1);
}

void Allocator::uncache(Block* block) {
  Device& device = devices_[block->device];
  device.free_blocks.erase(block);
  if (block->is_split()) count(device.stats.inactive_split, device.stats.inactive_split_bytes, *block, -1);
}

void Allocator::reclaim_finished(Device& device, bool wait) {
  if (!device.deferred.empty() && !any_capture_underway()) {
    for (Block* block : std::exchange(device.deferred, {})) await_other_streams(block);
  }
  device.events.remove_if([&](const auto& pending) {
    const auto [mark, block] = pending;
    if (wait) MUSABRIDGE_CHECK(musaEventSynchronize(mark.event));
    if (!retire_if_reached(mark)) return false;
    if (--block->pending_events == 0) make_reusable(block);
    return true;
  });
}

void Allocator::release_unused_segments(Device& device) {
  if (any_capture_underway()) return;  // Freeing waits for the device, which would spoil the capture.
  reclaim_finished(device, true);
  for (Block* segment : std::set(device.segments)) {
    if (segment->state != Block::kFree || segment->is_split() || device.pool_users.contains(segment->pool))
      continue;
    const OnDevice selected(segment->device);
    if (const auto source = sources_.find(segment->pool); source != sources_.end()) {
      MUSABRIDGE_CHECK(musaDeviceSynchronize());
      source->second.free(segment->address, segment->size, segment->device, segment->stream);
    } else {
      MUSABRIDGE_CHECK(musaFree(segment->address));  // Waits for the work that uses it.
    }
    uncache(segment);
    ++device.stats.num_device_free;
    note("segment_free", *segment, segment->size);
    count(device.stats.segment, device.stats.reserved_bytes, *segment, -1);
    device.segments.erase(segment);
    delete segment;
  }
}

void Allocator::observe_out_of_memory(OutOfMemoryObserver observer) {
  std::lock_guard lock(mutex_);
  observers_.push_back(std::move(observer));
}

void Allocator::out_of_memory(Lock& lock, c10::Stream stream, size_t bytes) {
  const c10::DeviceIndex index = stream.device_index();
  Device& device = devices_[index];
  ++device.stats.num_ooms;
  const auto [free_bytes, total] = getMemoryInfo(index);
  history().add(HistoryEntry{"oom", index, free_bytes, bytes, handle_of(stream), kDefaultPool, 0, cause_});
  const size_t limit = device.limit, held = device.stats.allocated_bytes[0].current;
  const auto observers = observers_;
  lock.forget_cause();
  lock.unlock();  // They take snapshots.
  for (const auto& observer : observers) observer(index, bytes, std::min(limit, total), free_bytes);
  // Libraries that retry with a smaller batch look for CUDA's words.
  C10_THROW_ERROR(
      OutOfMemoryError,
      c10::str("MUSA out of memory (CUDA out of memory.) Tried to allocate ", format_size(bytes), ". GPU ",
               int{index}, " has ", format_size(total), ", of which ", format_size(free_bytes), " is free",
               limit == SIZE_MAX ? "" : " and " + format_size(limit) + " is allowed to this process",
               "; tensors hold ", format_size(held),
               ".\n  Remedy: use a smaller batch or model, or delete tensors that are no longer needed."));
}

void Allocator::emptyCache(c10::MempoolId_t) {
  if (!is_initialized()) return;
  const Lock lock(*this, History::kAll);
  reclaim_returned();
  for (Device& device : devices_) release_unused_segments(device);
}

void Allocator::recordStream(const c10::DataPtr& data, c10::Stream stream) {
  if (!data.get()) return;
  if (data.get_deleter() != raw_deleter()) return record_borrower(data, stream);
  std::lock_guard lock(mutex_);
  Block* block = allocated_.at(data.get());
  auto& others = block->other_streams;
  if (stream != stream_from(block->stream, block->device) &&
      std::find(others.begin(), others.end(), stream) == others.end()) {
    others.push_back(stream);
  }
}

Allocator::Stats Allocator::getDeviceStats(c10::DeviceIndex device) {
  std::lock_guard lock(mutex_);
  return devices_[checked_device(device)].stats;
}

void Allocator::resetAccumulatedStats(c10::DeviceIndex device) {
  std::lock_guard lock(mutex_);
  Stats& stats = devices_[checked_device(device)].stats;
  for_each_stat(stats, &Stat::reset_accumulated);
  stats.num_alloc_retries = stats.num_ooms = stats.num_device_alloc = stats.num_device_free = 0;
}

void Allocator::resetPeakStats(c10::DeviceIndex device) {
  std::lock_guard lock(mutex_);
  for_each_stat(devices_[checked_device(device)].stats, &Stat::reset_peak);
}

std::pair<size_t, size_t> Allocator::getMemoryInfo(c10::DeviceIndex device) {
  const OnDevice selected(device);
  size_t free_bytes, total;
  MUSABRIDGE_CHECK(musaMemGetInfo(&free_bytes, &total));
  return {free_bytes, total};
}

void Allocator::set_memory_fraction(double fraction, c10::DeviceIndex device) {
  const size_t total = getMemoryInfo(device).second;
  std::lock_guard lock(mutex_);
  devices_[checked_device(device)].limit = fraction < 1 ? static_cast<size_t>(fraction * total) : SIZE_MAX;
}

bool Allocator::has_been_used(c10::DeviceIndex device) {
  std::lock_guard lock(mutex_);
  return !devices_.at(device).segments.empty();
}

std::vector<Block> Allocator::snapshot() {
  std::lock_guard lock(mutex_);
  std::vector<Block> blocks;
  for (const Device& device : devices_) {
    for (const Block* block : device.segments) {
      for (; block; block = block->next) blocks.push_back(*block);
    }
  }
  return blocks;
}

}  // namespace musabridge
