// The table of device and pinned memory.
#pragma once

#include <optional>

#include "runtime.h"

namespace musa::emulator {

struct Allocation {
  musaMemoryType type;
  int device;
  // What the program holds.
  char* address;
  // Where the bytes are. In strict mode a device address is inaccessible, and this differs from it.
  char* bytes;
  size_t size;
  // The program's own memory is such as musaHostRegister pins.
  enum Owner { kRuntime, kProgram, kOtherProcess } owner;
  // Tells apart those that have had the same address.
  uint64_t serial = 0;

  // Null unless the whole range lies inside.
  char* translate(const void* pointer, size_t count) const {
    const size_t offset = static_cast<const char*>(pointer) - address;
    return count <= size - offset ? bytes + offset : nullptr;
  }
};

void add_allocation(const Allocation& allocation);
std::optional<Allocation> find_allocation(const void* pointer);
// Whether strict mode guards this address. For a signal handler.
bool is_closed_to_host(const void* pointer);
// For a kernel's variables. Returns the device that adopted these bytes first.
int adopt_as_device_memory(const void* pointer, size_t bytes);

// Kernels follow the addresses that the program holds, so strict mode opens those while one runs.
class KernelAccess {
 public:
  explicit KernelAccess(int device);
  KernelAccess(const KernelAccess&) = delete;
  ~KernelAccess();

 private:
  int device_;
};

}  // namespace musa::emulator
