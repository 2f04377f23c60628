// Streams and events.
#include <algorithm>
#include <chrono>
#include <map>
#include <vector>

#include "capture.h"
#include "sharing.h"

namespace musa::emulator {
namespace {

using Clock = std::chrono::steady_clock;
constexpr int kLeastPriority = 0, kGreatestPriority = -1;

std::atomic<uint32_t> streams_made = 0;

struct Stream {
  int device;
  // Whether it takes turns with the device's default stream.
  bool blocking;
  int priority;
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  uint32_t number = ++streams_made;
};

struct Event {
  int device;
  bool timed;
  Position position = {};
  std::shared_ptr<Clock::time_point> time = nullptr;
  std::optional<CapturedPlace> captured = std::nullopt;
  std::shared_ptr<SharedEvent> shared = nullptr;
};

// Handles are looked up, never followed, so that a stale one is an error. Leaked, since workers
// outlive static destructors.
struct Handles {
  std::mutex mutex;
  std::map<int, std::shared_ptr<Stream>> default_streams;
  std::map<musaStream_t, std::shared_ptr<Stream>> streams;
  std::map<musaEvent_t, std::unique_ptr<Event>> events;
  // Destroyed streams whose work a device synchronisation must still wait for.
  std::vector<std::shared_ptr<Stream>> retired;
}& handles = *new Handles;

// Where the work that this thread queued last ends, and whether that work uses the host's memory.
thread_local Position last_queued;
thread_local bool last_uses_host_memory = false;

std::shared_ptr<Stream> default_stream(int device) {
  auto& stream = handles.default_streams[device];
  if (!stream) stream = std::make_shared<Stream>(Stream{device, false, kLeastPriority});
  return stream;
}

musaError_t find(musaStream_t handle, std::shared_ptr<Stream>& stream) {
  RETURN_IF_FAILED(enter());
  std::lock_guard lock(handles.mutex);
  const auto found = handles.streams.find(handle);
  if (handle && found == handles.streams.end()) return musaErrorInvalidResourceHandle;
  stream = handle ? found->second : default_stream(current_device());
  return musaSuccess;
}

musaError_t find(musaEvent_t handle, Event& event) {
  RETURN_IF_FAILED(enter());
  std::lock_guard lock(handles.mutex);
  const auto found = handles.events.find(handle);
  if (found == handles.events.end()) return musaErrorInvalidResourceHandle;
  event = *found->second;
  if (event.shared) event.position = event.shared->position();
  return musaSuccess;
}

musaError_t add_event(musaEvent_t* handle, bool timed, std::shared_ptr<SharedEvent> shared) {
  auto event = std::make_unique<Event>(Event{.device = current_device(), .timed = timed, .shared = shared});
  *handle = reinterpret_cast<musaEvent_t>(event.get());
  std::lock_guard lock(handles.mutex);
  handles.events[*handle] = std::move(event);
  return musaSuccess;
}

// For the host to ask about.
musaError_t find_uncaptured(musaEvent_t handle, Event& event) {
  RETURN_IF_FAILED(find(handle, event));
  return event.captured ? musaErrorCapturedEvent : refuse_if_unsafe();
}

void wait_in(Stream& stream, const Position& position) {
  if (!position.reached()) stream.queue->push([position] { position.wait(); });
}

// Adds work after whatever the default stream's implicit synchronisation puts before it.
Position enqueue(Stream& stream, Work work) {
  std::vector<Position> earlier;
  {
    std::lock_guard lock(handles.mutex);
    const auto default_one = default_stream(stream.device);
    if (stream.blocking) earlier.push_back(default_one->queue->end());
    if (&stream == default_one.get()) {
      for (const auto& [handle, other] : handles.streams) {
        if (other->blocking && other->device == stream.device) earlier.push_back(other->queue->end());
      }
    }
  }
  for (const Position& position : earlier) wait_in(stream, position);
  const Position position = stream.queue->push(std::move(work));
  last_queued = position, last_uses_host_memory = false;
  if (launch_blocking()) position.wait();
  return position;
}

}  // namespace

musaError_t launch(musaStream_t handle, Work work, const std::type_info* named_after) {
  const Activity activity = {Activity::kLibraryKernel,
                             (named_after ? *named_after : work.target_type()).name()};
  return launch(handle, std::move(work), activity);
}

musaError_t launch(musaStream_t handle, Work work, const Activity& activity) {
  std::shared_ptr<Stream> stream;
  RETURN_IF_FAILED(find(handle, stream));
  Work guarded = [work = std::move(work), activity, &usage = usage_of(stream->device)] {
    ++usage.busy_streams;
    run_as(activity, work);
    --usage.busy_streams;
  };
  if (const auto captured = capture_work(handle, guarded)) return *captured;
  enqueue(*stream, traced(std::move(guarded), activity.kind, stream->device, stream->number));
  return remember(launch_blocking() ? poisoned() : musaSuccess);
}

musaError_t launch_on_host_memory(musaStream_t handle, Work work, const Activity& activity) {
  RETURN_IF_FAILED(launch(handle, std::move(work), activity));
  last_uses_host_memory = true;
  return musaSuccess;
}

void drain(int device) {
  std::vector<Position> ends;
  {
    std::lock_guard lock(handles.mutex);
    const auto add = [&](const std::shared_ptr<Stream>& stream) {
      if (device < 0 || stream->device == device) ends.push_back(stream->queue->end());
    };
    for (const auto& [index, stream] : handles.default_streams) add(stream);
    for (const auto& [handle, stream] : handles.streams) add(stream);
    std::for_each(handles.retired.begin(), handles.retired.end(), add);
  }
  for (const Position& end : ends) end.wait_interruptibly();
}

}  // namespace musa::emulator

using namespace musa::emulator;

musaError_t musaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = kLeastPriority;
  if (greatest) *greatest = kGreatestPriority;
  return remember(enter());
}

musaError_t musaStreamCreateWithPriority(musaStream_t* handle, unsigned int flags, int priority) {
  RETURN_IF_FAILED(enter());
  auto stream = std::make_shared<Stream>(Stream{current_device(), !(flags & musaStreamNonBlocking),
                                                std::clamp(priority, kGreatestPriority, kLeastPriority)});
  *handle = reinterpret_cast<musaStream_t>(stream.get());
  std::lock_guard lock(handles.mutex);
  handles.streams[*handle] = std::move(stream);
  return musaSuccess;
}

musaError_t musaStreamGetPriority(musaStream_t handle, int* priority) {
  std::shared_ptr<Stream> stream;
  RETURN_IF_FAILED(find(handle, stream));
  *priority = stream->priority;
  return musaSuccess;
}

musaError_t musaStreamDestroy(musaStream_t handle) {
  std::shared_ptr<Stream> stream;
  RETURN_IF_FAILED(handle ? find(handle, stream) : musaErrorInvalidResourceHandle);
  stream->queue->close();
  std::lock_guard lock(handles.mutex);
  handles.streams.erase(handle);
  handles.retired.push_back(stream);
  std::erase_if(handles.retired, [](const auto& retired) { return retired->queue->end().reached(); });
  return musaSuccess;
}

musaError_t musaStreamQuery(musaStream_t handle) {
  std::shared_ptr<Stream> stream;
  RETURN_IF_FAILED(find(handle, stream));
  RETURN_IF_FAILED(refuse_if_capturing(handle));
  return stream->queue->end().reached() ? remember(poisoned()) : musaErrorNotReady;
}

musaError_t musaStreamSynchronize(musaStream_t handle) {
  std::shared_ptr<Stream> stream;
  RETURN_IF_FAILED(find(handle, stream));
  RETURN_IF_FAILED(refuse_if_capturing(handle));
  if (last_uses_host_memory && last_queued.queue == stream->queue) last_queued.wait();
  stream->queue->end().wait_interruptibly();
  return remember(poisoned());
}

musaError_t musaStreamWaitEvent(musaStream_t handle, musaEvent_t event_handle, unsigned int) {
  std::shared_ptr<Stream> stream;
  Event event;
  RETURN_IF_FAILED(find(handle, stream));
  RETURN_IF_FAILED(find(event_handle, event));
  if (!event.time && !event.captured && !event.shared) return musaSuccess;  // Never recorded.
  if (const auto captured = capture_wait(handle, event.captured)) return *captured;
  wait_in(*stream, event.position);
  return musaSuccess;
}

musaError_t musaLaunchHostFunc(musaStream_t handle, musaHostFn_t function, void* user_data) {
  std::shared_ptr<Stream> stream;
  RETURN_IF_FAILED(find(handle, stream));
  Work call = [=] {
    if (!device_work_stopped()) function(user_data);
  };
  if (const auto captured = capture_work(handle, call)) return *captured;
  enqueue(*stream, std::move(call));
  return musaSuccess;
}

musaError_t musaStreamBeginCapture(musaStream_t handle, musaStreamCaptureMode mode) {
  std::shared_ptr<Stream> stream;
  RETURN_IF_FAILED(find(handle, stream));
  return begin_capture(handle, stream->device, mode);
}

musaError_t musaEventCreateWithFlags(musaEvent_t* handle, unsigned int flags) {
  RETURN_IF_FAILED(enter());
  const bool timed = !(flags & musaEventDisableTiming);
  std::shared_ptr<SharedEvent> shared;
  if (flags & musaEventInterprocess) {
    if (timed) return remember(musaErrorInvalidValue, "an event that processes share cannot be timed");
    if (const musaError_t error = SharedEvent::create(shared)) return error;
  }
  return add_event(handle, timed, shared);
}

musaError_t musaIpcGetEventHandle(musaIpcEventHandle_t* exported, musaEvent_t handle) {
  Event event;
  RETURN_IF_FAILED(find(handle, event));
  if (!event.shared) return remember(musaErrorInvalidResourceHandle);
  *exported = event.shared->handle();
  return musaSuccess;
}

musaError_t musaIpcOpenEventHandle(musaEvent_t* handle, musaIpcEventHandle_t exported) {
  std::shared_ptr<SharedEvent> shared;
  if (const musaError_t error = SharedEvent::open(exported, shared)) return error;
  return add_event(handle, false, shared);
}

musaError_t musaEventDestroy(musaEvent_t handle) {
  RETURN_IF_FAILED(enter());
  std::lock_guard lock(handles.mutex);
  return remember(handles.events.erase(handle) ? musaSuccess : musaErrorInvalidResourceHandle);
}

musaError_t musaEventRecord(musaEvent_t handle, musaStream_t stream_handle) {
  std::shared_ptr<Stream> stream;
  Event event;
  RETURN_IF_FAILED(find(stream_handle, stream));
  RETURN_IF_FAILED(find(handle, event));
  if (event.device != stream->device) return remember(musaErrorInvalidResourceHandle);
  event.time = std::make_shared<Clock::time_point>(Clock::now());
  event.position = stream->queue->end();
  event.captured = capture_place(stream_handle);
  if (event.shared && !event.captured) {
    const Work complete = event.shared->record();
    event.position.reached() ? complete() : (void)enqueue(*stream, complete);
  } else if (!event.captured && !event.position.reached()) {
    event.position = enqueue(*stream, [time = event.time] { *time = Clock::now(); });
  }
  std::lock_guard lock(handles.mutex);
  if (const auto found = handles.events.find(handle); found != handles.events.end()) *found->second = event;
  return musaSuccess;
}

musaError_t musaEventQuery(musaEvent_t handle) {
  Event event;
  RETURN_IF_FAILED(find_uncaptured(handle, event));
  return event.position.reached() ? musaSuccess : musaErrorNotReady;
}

musaError_t musaEventSynchronize(musaEvent_t handle) {
  Event event;
  RETURN_IF_FAILED(find_uncaptured(handle, event));
  event.position.wait_interruptibly();
  return remember(poisoned());
}

musaError_t musaEventElapsedTime(float* milliseconds, musaEvent_t start_handle, musaEvent_t end_handle) {
  Event start, end;
  RETURN_IF_FAILED(find_uncaptured(start_handle, start));
  RETURN_IF_FAILED(find_uncaptured(end_handle, end));
  if (!start.timed || !end.timed || !start.time || !end.time) return remember(musaErrorInvalidResourceHandle);
  if (!start.position.reached() || !end.position.reached()) return musaErrorNotReady;
  *milliseconds = std::chrono::duration<float, std::milli>(*end.time - *start.time).count();
  return musaSuccess;
}
