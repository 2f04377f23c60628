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
  // False for the program's own memory, pinned by musaHostRegister.
  bool owned;

  // Null unless the whole range lies inside.
  char* translate(const void* pointer, size_t count) const {
    const size_t offset = static_cast<const char*>(pointer) - address;
    return count <= size - offset ? bytes + offset : nullptr;
  }
};

std::optional<Allocation> find_allocation(const void* pointer);

}  // namespace musa::emulator
