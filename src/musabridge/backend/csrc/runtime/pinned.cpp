// Pinned host memory, cached because pinning is slow.
#include <bit>
#include <list>

#include "graph.h"

namespace musabridge {
namespace {

// Holding the storage, in place of recording an event on our own blocks, also protects memory that
// someone else pinned.
struct HeldMemory {
  Mark mark;
  c10::Storage storage;
};

class PinnedAllocator final : public at::HostAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    initialize();
    void* pointer = bytes ? take(std::bit_ceil(bytes)) : nullptr;
    return {pointer, pointer, &give_back, c10::Device(c10::kCPU)};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  void hold(HeldMemory memory) {
    // A query costs as much as a small copy, so the runtime is asked only once there is enough to gain.
    constexpr size_t kFewBytes = 1 << 20, kFewCopies = 16;
    std::unique_lock lock(mutex_);
    const bool is_worth_asking =
        held_.size() >= kFewCopies ||
        std::ranges::any_of(held_, [](const auto& each) { return each.storage.nbytes() > kFewBytes; });
    held_.push_back(std::move(memory));
    lock.unlock();
    if (is_worth_asking) release_finished();
  }

  // `hold` protects the memory of every queued copy.
  bool record_event(void*, void*, c10::Stream) override { return false; }
  at::HostStats get_stats() override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "There are no statistics of pinned memory.");
  }
  void reset_accumulated_stats() override { get_stats(); }
  void reset_peak_stats() override { get_stats(); }

  void empty_cache() override {
    if (!is_initialized() || any_capture_underway()) return;
    release_finished();
    std::lock_guard lock(mutex_);
    for (const auto& [size, pointer] : std::exchange(cached_, {})) {
      sizes_.erase(pointer);
      MUSABRIDGE_CHECK(musaFreeHost(pointer));
    }
  }

  static PinnedAllocator& instance() {
    static auto* allocator = new PinnedAllocator;
    return *allocator;
  }

 private:
  void* take_cached(size_t size) {
    std::lock_guard lock(mutex_);
    const auto cached = cached_.extract(size);
    return cached ? cached.mapped() : nullptr;
  }

  void* take(size_t size) {
    if (void* cached = take_cached(size)) return cached;
    release_finished();
    if (void* cached = take_cached(size)) return cached;
    std::lock_guard lock(mutex_);
    const OutsideCapture outside;
    void* pointer;
    if (const musaError_t error = musaHostAlloc(&pointer, size, musaHostAllocPortable)) {
      TORCH_CHECK_WITH(OutOfMemoryError, error != musaErrorMemoryAllocation || !musaGetLastError(),
                       "Out of memory: could not pin ", size, " bytes of host memory.\n",
                       "  Remedy: pin less, for example with DataLoader(pin_memory=False).");
      MUSABRIDGE_CHECK(error);
    }
    sizes_[pointer] = size;
    return pointer;
  }

  static void give_back(void* pointer) {
    if (!pointer || is_in_bad_fork()) return;
    PinnedAllocator& self = instance();
    std::lock_guard lock(self.mutex_);
    self.cached_.emplace(self.sizes_.at(pointer), pointer);
  }

  void release_finished() {
    std::list<HeldMemory> finished;  // Dies after the lock, since freeing a storage takes that too.
    std::lock_guard lock(mutex_);
    while (!held_.empty() && retire_if_reached(held_.front().mark)) {
      finished.splice(finished.end(), held_, held_.begin());
    }
  }

  std::mutex mutex_;
  std::unordered_map<void*, size_t> sizes_;
  std::multimap<size_t, void*> cached_;
  std::list<HeldMemory> held_;
};

}  // namespace

at::HostAllocator* pinned_allocator() { return &PinnedAllocator::instance(); }

bool is_pinned(const void* pointer) {
  musaPointerAttributes attributes;
  if (!pointer || !is_initialized()) return false;
  if (musaPointerGetAttributes(&attributes, pointer) == musaSuccess)
    return attributes.type == musaMemoryTypeHost;
  (void)musaGetLastError();  // Some runtimes call ordinary memory an invalid value.
  return false;
}

void hold_until_done(c10::Storage host_memory, c10::Stream stream) {
  if (Graph* graph = Graph::capturing()) return graph->hold(std::move(host_memory));
  PinnedAllocator::instance().hold({mark_end(stream), std::move(host_memory)});
}

}  // namespace musabridge
