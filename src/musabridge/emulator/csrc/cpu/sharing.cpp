#include "sharing.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cstring>
#include <filesystem>
#include <map>
#include <random>
#include <thread>
#include <utility>

#include "strict.h"

namespace musa::emulator {
namespace {

constexpr size_t kRegionAlignment = 64 << 10;  // A multiple of every page size in use.

struct Exports {
  std::mutex mutex;
  uint64_t token = uint64_t{std::random_device()()} << 32 | std::random_device()();
  int file = -1;
  off_t end = 0;
  // By the serial number of the allocation.
  std::map<uint64_t, Region> regions;
}& exports = *new Exports;

std::string shared_file_name(uint64_t token) { return "musa-shared-" + std::to_string(token); }

musaError_t refuse_sharing(const char* step) {
  return remember(musaErrorMapBufferObjectFailed, std::string(step) + ": " + std::strerror(errno));
}

// The caller holds the lock.
musaError_t reserve(size_t size, Region& region) {
  if (exports.file < 0) exports.file = memfd_create(shared_file_name(exports.token).c_str(), MFD_CLOEXEC);
  const off_t end = exports.end + (size + kRegionAlignment - 1) / kRegionAlignment * kRegionAlignment;
  if (exports.file < 0 || ftruncate(exports.file, end)) return refuse_sharing("making a file in memory");
  region = {getpid(), exports.file, exports.token, std::exchange(exports.end, end), size};
  return musaSuccess;
}

// At `address` if that is given. Null on failure.
char* map_region(const Region& region, int protection, char* address = nullptr) {
  const std::string path = "/proc/" + std::to_string(region.process) + "/fd/" + std::to_string(region.file);
  std::error_code error;
  if (!std::filesystem::read_symlink(path, error)
           .string()
           .starts_with("/memfd:" + shared_file_name(region.token)))
    return errno = error ? error.value() : ENOENT, nullptr;
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return nullptr;
  void* pages =
      mmap(address, region.size, protection, MAP_SHARED | (address ? MAP_FIXED : 0), file, region.offset);
  close(file);
  if (pages == MAP_FAILED) return nullptr;
  for (int advice : {MADV_DONTFORK, MADV_DONTDUMP}) madvise(pages, region.size, advice);
  return static_cast<char*>(pages);
}

// The addresses stay as they are.
musaError_t move_into(const Region& region, const Allocation& allocation) {
  const PausedDevices paused;
  for (size_t done = 0; done < region.size;) {
    const ssize_t count =
        pwrite(region.file, allocation.bytes + done, region.size - done, region.offset + done);
    if (count < 0) return refuse_sharing("copying memory to share it");
    done += count;
  }
  if (map_region(region, PROT_READ | PROT_WRITE, allocation.bytes) &&
      (allocation.address == allocation.bytes || map_region(region, PROT_NONE, allocation.address))) {
    return musaSuccess;
  }
  return poison(musaErrorMapBufferObjectFailed, std::strerror(errno));
}

template <class Handle>
Handle as_handle(const Region& region) {
  static_assert(sizeof region <= sizeof(Handle));
  Handle handle = {};
  std::memcpy(&handle, &region, sizeof region);
  return handle;
}

template <class Handle>
musaError_t as_region(const Handle& handle, Region& region) {
  RETURN_IF_FAILED(enter());
  std::memcpy(&region, &handle, sizeof region);
  if (region.token == exports.token)
    return remember(musaErrorInvalidResourceHandle, "a process cannot open a handle of its own");
  return musaSuccess;
}

bool is_running(pid_t process) {
  std::error_code has_ended;  // Even if nobody has collected its status.
  (void)std::filesystem::read_symlink("/proc/" + std::to_string(process) + "/exe", has_ended);
  return !has_ended;
}

}  // namespace

musaError_t SharedEvent::map(const Region& region, std::shared_ptr<SharedEvent>& event) {
  char* bytes = map_region(region, PROT_READ | PROT_WRITE);
  if (!bytes) return refuse_sharing("opening the event of a process that may have ended");
  event = std::make_shared<SharedEvent>();
  event->region_ = region;
  event->state_ = reinterpret_cast<State*>(bytes);
  return musaSuccess;
}

musaError_t SharedEvent::create(std::shared_ptr<SharedEvent>& event) {
  std::lock_guard lock(exports.mutex);
  Region region;
  if (const musaError_t error = reserve(sizeof(State), region)) return error;
  return map(region, event);
}

musaError_t SharedEvent::open(const musaIpcEventHandle_t& handle, std::shared_ptr<SharedEvent>& event) {
  Region region;
  if (const musaError_t error = as_region(handle, region)) return error;
  return map(region, event);
}

SharedEvent::~SharedEvent() {
  watcher_->close();
  munmap(state_, region_.size);
}

musaIpcEventHandle_t SharedEvent::handle() const { return as_handle<musaIpcEventHandle_t>(region_); }

Work SharedEvent::record() {
  state_->recorder = getpid();
  return [self = shared_from_this(), count = ++state_->recorded] {
    if (device_work_stopped() || poisoned()) return;  // The work before it has been dropped.
    std::atomic<uint64_t>& completed = self->state_->completed;
    for (uint64_t seen = completed; seen < count && !completed.compare_exchange_weak(seen, count);) continue;
  };
}

Position SharedEvent::position() {
  const uint64_t count = state_->recorded;
  if (state_->completed >= count) return {};
  std::lock_guard lock(mutex_);
  if (count <= watched_) return watcher_->end();
  watched_ = count;
  return watcher_->push([self = shared_from_this(), count, recorder = state_->recorder.load()] {
    while (self->state_->completed < count && is_running(recorder))
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    if (self->state_->completed < count)
      poison(musaErrorLaunchFailure, "the process that recorded an event ended before its work was done");
  });
}

}  // namespace musa::emulator

using namespace musa::emulator;

musaError_t musaIpcGetMemHandle(musaIpcMemHandle_t* handle, void* pointer) {
  RETURN_IF_FAILED(enter());
  const auto allocation = find_allocation(pointer);
  if (!allocation || allocation->type != musaMemoryTypeDevice || allocation->owner != Allocation::kRuntime)
    return remember(musaErrorInvalidValue);
  std::lock_guard lock(exports.mutex);
  if (!exports.regions.contains(allocation->serial)) {
    Region region;
    if (const musaError_t error = reserve(allocation->size, region)) return error;
    if (const musaError_t error = move_into(region, *allocation)) return error;
    exports.regions[allocation->serial] = region;
  }
  *handle = as_handle<musaIpcMemHandle_t>(exports.regions[allocation->serial]);
  return musaSuccess;
}

musaError_t musaIpcOpenMemHandle(void** pointer, musaIpcMemHandle_t handle, unsigned int) {
  Region region;
  if (const musaError_t error = as_region(handle, region)) return error;
  char* bytes = map_region(region, PROT_READ | PROT_WRITE);
  char* address = bytes && strict() ? map_region(region, PROT_NONE) : bytes;
  if (!address) return refuse_sharing("opening the memory of a process that may have ended");
  add_allocation(
      {musaMemoryTypeDevice, current_device(), address, bytes, region.size, Allocation::kOtherProcess});
  *pointer = address;
  return musaSuccess;
}
