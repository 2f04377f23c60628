#include "recording.h"

#include <cxxabi.h>
#include <mupti.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <utility>

// Torch-FL allows for an MUPTI without it.
#pragma weak muptiGetCallbackName

namespace musabridge {
namespace {

// Libraries may launch through the driver, and only a recorded call is tied to its operator.
constexpr MUpti_ActivityKind kKinds[] = {MUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                         MUPTI_ACTIVITY_KIND_MEMCPY,
                                         MUPTI_ACTIVITY_KIND_MEMSET,
                                         MUPTI_ACTIVITY_KIND_RUNTIME,
                                         MUPTI_ACTIVITY_KIND_DRIVER,
                                         MUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION};
// By Range.
constexpr MUpti_ExternalCorrelationKind kRangeKinds[] = {MUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0,
                                                         MUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM1};
// MUPTI numbers both calls and streams from 1 up.
constexpr uint32_t kFirstSleep = 1u << 30, kSleepStream = 0;

// The same moment on MUPTI's clock and on the profiler's.
struct Moment {
  int64_t own, profilers;
};

struct Sleep {
  uint32_t device;
  Call call;
  std::atomic<int64_t> marks[2] = {};
};

struct State {
  std::mutex mutex;
  std::atomic<bool> is_started = false, is_enabled = false;
  Moment start = {};
  Recording recording;
  // Never shrinks, since a stream may reach one after the trace has ended.
  std::deque<Sleep> sleeps;
  size_t first_sleep = 0;
  std::string error;
}& state = *new State;

thread_local std::vector<uint64_t> open_ranges[2];

int64_t profilers_time() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

void check(MUptiResult result, const char* function) {
  if (result == MUPTI_SUCCESS) return;
  std::lock_guard lock(state.mutex);
  if (state.error.empty()) state.error = function + (" gave error " + std::to_string(result));
}

Moment moment_now() {
  uint64_t own = 0;
  check(muptiGetTimestamp(&own), "muptiGetTimestamp");  // The first call may be slow.
  const int64_t before = profilers_time();
  check(muptiGetTimestamp(&own), "muptiGetTimestamp");
  return {static_cast<int64_t>(own), before + (profilers_time() - before) / 2};
}

void set_enabled(bool enabled) {
  if (state.is_enabled.exchange(enabled) == enabled) return;
  for (MUpti_ActivityKind kind : kKinds) {
    enabled ? check(muptiActivityEnable(kind), "muptiActivityEnable")
            : check(muptiActivityDisable(kind), "muptiActivityDisable");
  }
}

std::string demangled(const char* name) {
  if (!name || !std::string_view(name).starts_with("_Z")) return name ? name : "kernel";
  const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(name, nullptr, nullptr, nullptr),
                                                     std::free);
  return plain ? plain.get() : name;
}

std::string as_list(int64_t x, int64_t y, int64_t z) {
  return "[" + std::to_string(x) + ", " + std::to_string(y) + ", " + std::to_string(z) + "]";
}

const char* copy_name(int kind) {
  switch (kind) {
#define NAME(suffix, direction)             \
  case MUPTI_ACTIVITY_MEMCPY_KIND_##suffix: \
    return "Memcpy " #direction
    NAME(HTOD, HtoD);
    NAME(DTOH, DtoH);
    NAME(DTOD, DtoD);
    NAME(HTOH, HtoH);
    NAME(PTOP, PtoP);
#undef NAME
  }
  return "Memcpy";
}

std::string call_name(const MUpti_ActivityAPI& call) {
  const auto domain =
      call.kind == MUPTI_ACTIVITY_KIND_DRIVER ? MUPTI_CB_DOMAIN_DRIVER_API : MUPTI_CB_DOMAIN_RUNTIME_API;
  const char* name = nullptr;
  if (!&muptiGetCallbackName || muptiGetCallbackName(domain, call.cbid, &name) != MUPTI_SUCCESS || !name)
    return "call of the runtime";
  const std::string_view versioned = name;
  return std::string(versioned.substr(0, versioned.find("_v")));
}

template <class Record>
Span span_of(const Record& record) {
  return {static_cast<int64_t>(record.start), static_cast<int64_t>(record.end)};
}

template <class Record>
DeviceWork& add_work(const Record& record, DeviceWork::Kind kind, std::string name) {
  return state.recording.work.emplace_back(DeviceWork{kind, std::move(name), span_of(record), record.deviceId,
                                                      record.streamId, record.correlationId});
}

void read_record(const MUpti_Activity* any) {
  if (any->kind == MUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL || any->kind == MUPTI_ACTIVITY_KIND_KERNEL) {
    const auto& kernel = *reinterpret_cast<const MUpti_ActivityKernel6*>(any);
    add_work(kernel, DeviceWork::kKernel, demangled(kernel.name)).details = {
        {"grid", as_list(kernel.gridX, kernel.gridY, kernel.gridZ)},
        {"block", as_list(kernel.blockX, kernel.blockY, kernel.blockZ)}};
  } else if (any->kind == MUPTI_ACTIVITY_KIND_MEMCPY) {
    const auto& copy = *reinterpret_cast<const MUpti_ActivityMemcpy4*>(any);
    add_work(copy, DeviceWork::kCopy, copy_name(copy.copyKind)).details = {
        {"bytes", std::to_string(copy.bytes)}};
  } else if (any->kind == MUPTI_ACTIVITY_KIND_MEMSET) {
    const auto& fill = *reinterpret_cast<const MUpti_ActivityMemset3*>(any);
    add_work(fill, DeviceWork::kFill, "Memset").details = {{"bytes", std::to_string(fill.bytes)}};
  } else if (any->kind == MUPTI_ACTIVITY_KIND_RUNTIME || any->kind == MUPTI_ACTIVITY_KIND_DRIVER) {
    const auto& record = *reinterpret_cast<const MUpti_ActivityAPI*>(any);
    Call& call = state.recording.calls[record.correlationId];
    // The driver's call may have the number of the runtime's that made it.
    if (call.name.empty() || any->kind == MUPTI_ACTIVITY_KIND_RUNTIME)
      call.name = call_name(record), call.span = span_of(record), call.thread = record.threadId;
  } else if (any->kind == MUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) {
    const auto& tie = *reinterpret_cast<const MUpti_ActivityExternalCorrelation*>(any);
    for (Range range : {kOperator, kAnnotation}) {
      if (tie.externalKind == kRangeKinds[range])
        state.recording.calls[tie.correlationId].ranges[range] = tie.externalId;
    }
  }
}

void new_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *size = 4 << 20, *most_records = 0;
  *buffer = new uint8_t[*size];
}

void take_buffer(MUcontext, uint32_t, uint8_t* buffer, size_t, size_t valid_size) {
  const std::unique_ptr<uint8_t[]> owned(buffer);
  std::lock_guard lock(state.mutex);
  MUpti_Activity* record = nullptr;
  while (valid_size && muptiActivityGetNextRecord(buffer, valid_size, &record) == MUPTI_SUCCESS && record)
    read_record(record);
}

// Two readings allow for a clock with another origin and rate.
void convert_times(Recording& recording, Moment start, Moment end) {
  const long double rate =
      end.own > start.own ? static_cast<long double>(end.profilers - start.profilers) / (end.own - start.own)
                          : 1;
  const auto convert = [&](Span& span) {
    for (int64_t* time : {&span.start, &span.end})
      *time = start.profilers + static_cast<int64_t>((*time - start.own) * rate);
  };
  for (DeviceWork& work : recording.work) convert(work.span);
  for (auto& [number, call] : recording.calls) convert(call.span);
}

}  // namespace

void start_recording() {
  check(muptiActivityRegisterCallbacks(new_buffer, take_buffer), "muptiActivityRegisterCallbacks");
  state.start = moment_now();
  set_enabled(true);
  state.is_started = true;
}

Recording stop_recording() {
  state.is_started = false;
  set_enabled(false);
  check(muptiActivityFlushAll(MUPTI_ACTIVITY_FLAG_FLUSH_FORCED), "muptiActivityFlushAll");
  const Moment end = moment_now();
  std::lock_guard lock(state.mutex);
  Recording recording = std::exchange(state.recording, {});
  // A forced flush also gives the records of unfinished work, which have no times.
  std::erase_if(recording.work,
                [](const DeviceWork& work) { return !work.span.start || work.span.end < work.span.start; });
  convert_times(recording, state.start, end);
  for (; state.first_sleep < state.sleeps.size(); ++state.first_sleep) {
    const Sleep& sleep = state.sleeps[state.first_sleep];
    if (!sleep.marks[1]) continue;
    const uint32_t number = kFirstSleep + state.first_sleep;
    recording.calls[number] = sleep.call;
    recording.work.push_back(
        {DeviceWork::kKernel, "sleep", {sleep.marks[0], sleep.marks[1]}, sleep.device, kSleepStream, number});
  }
  return recording;
}

void enter_range(Range range, uint64_t id) {
  open_ranges[range].push_back(id);
  (void)muptiActivityPushExternalCorrelationId(kRangeKinds[range], id);
}

// A range may have begun before the trace, or on another thread.
void leave_range(Range range) {
  if (open_ranges[range].empty()) return;
  open_ranges[range].pop_back();
  uint64_t last;
  (void)muptiActivityPopExternalCorrelationId(kRangeKinds[range], &last);
}

}  // namespace musabridge

using namespace musabridge;

// The first failure since the last call, or an empty text.
extern "C" const char* musabridge_tracer_error() {
  thread_local std::string error;
  std::lock_guard lock(state.mutex);
  return (error = std::exchange(state.error, "")).c_str();
}

extern "C" void musabridge_toggle_tracer(int enabled) {
  if (state.is_started) set_enabled(enabled);
}

// For the backend's `_sleep`, which is a kernel on CUDA. Null unless a trace is under way.
extern "C" void* musabridge_new_sleep_row(int device) {
  if (!state.is_enabled) return nullptr;
  std::lock_guard lock(state.mutex);
  Sleep& sleep = state.sleeps.emplace_back();
  sleep.device = device;
  for (Range range : {kOperator, kAnnotation})
    sleep.call.ranges[range] = open_ranges[range].empty() ? 0 : open_ranges[range].back();
  return &sleep;
}

// The stream calls it twice: before the sleep, and after.
extern "C" void musabridge_mark_sleep_row(void* row) {
  auto& marks = static_cast<Sleep*>(row)->marks;
  marks[marks[0] != 0] = profilers_time();
}
