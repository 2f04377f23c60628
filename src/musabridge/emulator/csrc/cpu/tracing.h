// What the device's work is, for the emulated MUPTI.
#pragma once

#include <atomic>
#include <cstdint>

#include "../emulator.h"

namespace musa::emulator {

struct Activity {
  // A graph's nodes are activities of their own.
  enum Kind { kKernel, kLibraryKernel, kCopy, kFill, kGraph } kind;
  // Of a library's kernel, the mangled type of its work.
  const char* name = nullptr;
  size_t bytes = 0;
  musaMemcpyKind direction = musaMemcpyDefault;
  unsigned grid[3] = {1, 1, 1}, block[3] = {1, 1, 1};
};

// The call that queued some work.
struct Origin {
  uint32_t correlation, stream;
  int device;
};

struct Tracer {
  // On the thread that queues the work. Returns the number of the call.
  virtual uint32_t queued(Activity::Kind kind) = 0;
  // On the stream's thread.
  virtual void ran(const Activity& activity, const Origin& origin, uint64_t start) = 0;
  virtual uint64_t now() const = 0;
};

// Null unless a trace is under way. It is never destroyed.
extern std::atomic<Tracer*> active_tracer;

}  // namespace musa::emulator
