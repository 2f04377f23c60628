#include "allocations.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <tuple>

#include "capture.h"
#include "strict.h"

namespace musa::emulator {
namespace {

struct Table {
  std::mutex mutex;
  std::map<const char*, Allocation> by_address;
  uint64_t allocations_made = 0;
  std::map<int, int> kernels_by_device;
}& table = *new Table;

const Allocation* containing(const void* pointer) {
  auto after = table.by_address.upper_bound(static_cast<const char*>(pointer));
  if (after == table.by_address.begin()) return nullptr;
  const Allocation& allocation = std::prev(after)->second;
  return pointer < allocation.address + allocation.size ? &allocation : nullptr;
}

char* map_once(size_t size) {
  void* pages =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return pages == MAP_FAILED ? nullptr : static_cast<char*>(pages);
}

musaError_t refuse_strict_mapping() {
  const int cause = errno;
  return remember(
      cause == ENOMEM ? musaErrorMemoryAllocation : musaErrorNotSupported,
      std::string("the emulator's strict mode cannot map device memory twice: ") + std::strerror(cause) +
          ".\n  Remedy: " + (cause == ENOMEM ? "raise `ulimit -v` and vm.max_map_count, or " : "") +
          "set MUSABRIDGE_EMULATOR_STRICT=0.");
}

void protect(int device, int protection) {
  for (const auto& [address, each] : table.by_address) {
    if (each.device == device && each.address != each.bytes) mprotect(each.address, each.size, protection);
  }
}

musaError_t allocate(void** pointer, size_t size, musaMemoryType type) {
  RETURN_IF_FAILED(enter());
  RETURN_IF_FAILED(refuse_if_unsafe());
  *pointer = nullptr;
  if (size == 0) return musaSuccess;
  const bool on_device = type == musaMemoryTypeDevice;
  std::lock_guard lock(table.mutex);
  std::atomic<size_t>& used = usage_of(current_device()).bytes;
  if (on_device && size > memory_per_device() - used) return remember(musaErrorMemoryAllocation);
  char *address, *bytes;
  if (on_device && strict()) {
    std::tie(address, bytes) = map_twice(size);
    if (!address) return refuse_strict_mapping();
  } else {
    address = bytes = map_once(size);
    if (!address) return remember(musaErrorMemoryAllocation);
  }
  if (on_device) {
    used += size;
    madvise(bytes, size, MADV_HUGEPAGE);
    madvise(bytes, size, MADV_DONTFORK);  // Spares forked data loaders a copy of its page tables.
  }
  table.by_address.emplace(address, Allocation{type, current_device(), address, bytes, size,
                                               Allocation::kRuntime, ++table.allocations_made});
  *pointer = address;
  return musaSuccess;
}

musaError_t release(void* pointer, musaMemoryType type, Allocation::Owner owner, musaError_t if_unknown) {
  RETURN_IF_FAILED(enter());
  if (!pointer) return musaSuccess;
  RETURN_IF_FAILED(refuse_if_unsafe());
  drain(-1);
  std::lock_guard lock(table.mutex);
  const auto found = table.by_address.find(static_cast<char*>(pointer));
  if (found == table.by_address.end() || found->second.type != type || found->second.owner != owner) {
    return remember(if_unknown);
  }
  const Allocation allocation = table.by_address.extract(found).mapped();
  if (type == musaMemoryTypeDevice && owner == Allocation::kRuntime) {
    usage_of(allocation.device).bytes -= allocation.size;
    // A forked child, or the file that shares them, would keep the pages alive.
    madvise(allocation.bytes, allocation.size, MADV_REMOVE);
  }
  if (allocation.address != allocation.bytes) munmap(allocation.address, allocation.size);
  if (owner != Allocation::kProgram) munmap(allocation.bytes, allocation.size);
  return musaSuccess;
}

}  // namespace

void add_allocation(const Allocation& allocation) {
  std::lock_guard lock(table.mutex);
  table.by_address.emplace(allocation.address, allocation);
}

std::optional<Allocation> find_allocation(const void* pointer) {
  std::lock_guard lock(table.mutex);
  const Allocation* allocation = containing(pointer);
  return allocation ? std::optional(*allocation) : std::nullopt;
}

bool is_closed_to_host(const void* pointer) {
  // This thread may be the one that holds the lock.
  for (int tries = 0; !table.mutex.try_lock(); usleep(1000)) {
    if (++tries == 100) return false;
  }
  const std::lock_guard lock(table.mutex, std::adopt_lock);
  const Allocation* allocation = containing(pointer);
  return allocation && allocation->address != allocation->bytes;
}

KernelAccess::KernelAccess(int device) : device_(device) {
  if (!strict()) return;
  std::lock_guard lock(table.mutex);
  ++table.kernels_by_device[device];
  protect(device, PROT_READ | PROT_WRITE);
}

KernelAccess::~KernelAccess() {
  if (!strict()) return;
  std::lock_guard lock(table.mutex);
  if (--table.kernels_by_device[device_] == 0) protect(device_, PROT_NONE);
}

int adopt_as_device_memory(const void* pointer, size_t bytes) {
  char* address = static_cast<char*>(const_cast<void*>(pointer));
  const Allocation adopted{musaMemoryTypeDevice, current_device(), address, address, bytes,
                           Allocation::kProgram};
  std::lock_guard lock(table.mutex);
  return table.by_address.emplace(address, adopted).first->second.device;
}

void* device_address(const void* pointer, size_t bytes) {
  const auto allocation = find_allocation(pointer);
  if (!allocation) return nullptr;
  const bool is_reached = allocation->type == musaMemoryTypeHost || allocation->device == current_device();
  return is_reached ? allocation->translate(pointer, bytes) : nullptr;
}

}  // namespace musa::emulator

using namespace musa::emulator;

musaError_t musaMalloc(void** pointer, size_t bytes) {
  return allocate(pointer, bytes, musaMemoryTypeDevice);
}

musaError_t musaFree(void* pointer) {
  return release(pointer, musaMemoryTypeDevice, Allocation::kRuntime, musaErrorInvalidValue);
}

musaError_t musaIpcCloseMemHandle(void* pointer) {
  return release(pointer, musaMemoryTypeDevice, Allocation::kOtherProcess, musaErrorInvalidValue);
}

musaError_t musaHostAlloc(void** pointer, size_t bytes, unsigned int) {
  return allocate(pointer, bytes, musaMemoryTypeHost);
}

musaError_t musaFreeHost(void* pointer) {
  return release(pointer, musaMemoryTypeHost, Allocation::kRuntime, musaErrorInvalidValue);
}

musaError_t musaHostRegister(void* pointer, size_t bytes, unsigned int) {
  RETURN_IF_FAILED(pointer && bytes ? enter() : musaErrorInvalidValue);
  char* address = static_cast<char*>(pointer);
  std::lock_guard lock(table.mutex);
  if (containing(address) || containing(address + bytes - 1)) {
    return remember(musaErrorHostMemoryAlreadyRegistered);
  }
  table.by_address.emplace(address, Allocation{musaMemoryTypeHost, current_device(), address, address, bytes,
                                               Allocation::kProgram});
  return musaSuccess;
}

musaError_t musaHostUnregister(void* pointer) {
  return release(pointer, musaMemoryTypeHost, Allocation::kProgram, musaErrorHostMemoryNotRegistered);
}

musaError_t musaHostGetDevicePointer(void** on_device, void* on_host, unsigned int) {
  RETURN_IF_FAILED(enter());
  const auto found = find_allocation(on_host);
  if (!found || found->type != musaMemoryTypeHost) return remember(musaErrorInvalidValue);
  *on_device = on_host;
  return musaSuccess;
}

void musaEmulatorCallAsKernel(int device, void (*function)()) {
  const KernelAccess access(device);
  function();
}

musaError_t musaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  RETURN_IF_FAILED(enter());
  *total_bytes = memory_per_device();
  *free_bytes = *total_bytes - usage_of(current_device()).bytes;
  return musaSuccess;
}

musaError_t musaPointerGetAttributes(musaPointerAttributes* attributes, const void* pointer) {
  RETURN_IF_FAILED(enter());
  void* address = const_cast<void*>(pointer);
  *attributes = {musaMemoryTypeUnregistered, -2, nullptr, address};
  if (const auto found = find_allocation(pointer)) {
    *attributes = {found->type, found->device, address,
                   found->type == musaMemoryTypeHost ? address : nullptr};
  }
  return musaSuccess;
}
