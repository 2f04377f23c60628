// Current and pooled streams, and events that mark a place in one.
#include "runtime.h"

namespace musabridge {
namespace {

thread_local musaStream_t current_streams[kMaxDevices] = {};

// Streams are handed out in turn and never destroyed, so that a c10::Stream cannot dangle.
struct StreamPool {
  std::array<musaStream_t, 32> streams = {};
  size_t taken = 0;
};

struct SpareEvents {
  std::mutex mutex;
  std::vector<musaEvent_t> of_device[kMaxDevices];
}& spare = *new SpareEvents;

musaEvent_t spare_event(c10::DeviceIndex device) {
  std::lock_guard lock(spare.mutex);
  std::vector<musaEvent_t>& events = spare.of_device[device];
  musaEvent_t event;
  if (events.empty()) {
    MUSABRIDGE_CHECK(musaEventCreateWithFlags(&event, musaEventDisableTiming));
  } else {
    event = events.back();
    events.pop_back();
  }
  return event;
}

}  // namespace

c10::Stream current_stream(c10::DeviceIndex device) {
  device = checked_device(device);
  return stream_from(current_streams[device], device);
}

c10::Stream default_stream(c10::DeviceIndex device) { return stream_from(nullptr, checked_device(device)); }

void set_current_stream(c10::Stream stream) {
  TORCH_CHECK(stream.device_type() == kMusa, "Expected a MUSA stream, but got one of ", stream.device());
  current_streams[checked_device(stream.device_index())] = handle_of(stream);
}

c10::Stream pooled_stream(int priority, c10::DeviceIndex device) {
  static std::mutex mutex;
  static std::map<std::pair<c10::DeviceIndex, int>, StreamPool> pools;
  device = checked_device(device);
  const OnDevice selected(device);
  int least, greatest;
  MUSABRIDGE_CHECK(musaDeviceGetStreamPriorityRange(&least, &greatest));
  priority = std::clamp(priority, greatest, least);
  std::lock_guard lock(mutex);
  StreamPool& pool = pools[{device, priority}];
  musaStream_t& stream = pool.streams[pool.taken++ % pool.streams.size()];
  if (!stream) MUSABRIDGE_CHECK(musaStreamCreateWithPriority(&stream, musaStreamNonBlocking, priority));
  return stream_from(stream, device);
}

Mark mark_end(c10::Stream stream) {
  const OnDevice selected(stream.device_index());
  const musaEvent_t event = spare_event(stream.device_index());
  MUSABRIDGE_CHECK(musaEventRecord(event, handle_of(stream)));
  return {event, stream.device_index()};
}

bool retire_if_reached(Mark mark) {
  const OutsideCapture outside;
  if (!is_ready(musaEventQuery(mark.event))) return false;
  std::lock_guard lock(spare.mutex);
  spare.of_device[mark.device].push_back(mark.event);
  return true;
}

bool is_ready(musaError_t query) {
  if (query != musaErrorNotReady) {
    MUSABRIDGE_CHECK(query);
    return true;
  }
  if (musaPeekAtLastError() == musaErrorNotReady) (void)musaGetLastError();
  return false;
}

}  // namespace musabridge
