// What MUPTI has seen of the GPUs.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

namespace musabridge {

// Times are nanoseconds since 1970, as the profiler's are.
struct Span {
  int64_t start, end;
};

struct DeviceWork {
  enum Kind { kKernel, kCopy, kFill } kind;
  std::string name;
  Span span;
  uint32_t device, stream;
  // The number of the call that queued it.
  uint32_t call;
  // Names, and values in JSON.
  std::vector<std::pair<const char*, std::string>> details = {};
};

struct Call {
  std::string name;
  Span span = {};
  uint32_t thread = 0;
  // The profiler's numbers for the innermost operator and `record_function` around it, or zero.
  uint64_t ranges[2] = {};
};

enum Range { kOperator, kAnnotation };

struct Recording {
  std::deque<DeviceWork> work;
  std::map<uint32_t, Call> calls;
};

// A failure is kept for `musabridge_tracer_error`, since Kineto would swallow an exception.
void start_recording();
Recording stop_recording();
void enter_range(Range range, uint64_t id);
void leave_range(Range range);

}  // namespace musabridge
