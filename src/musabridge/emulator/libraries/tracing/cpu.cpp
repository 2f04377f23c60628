// Records of the CPU runtime's work. A library's call is one kernel, named after the function.
#include <cxxabi.h>
#include <unistd.h>

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "../../csrc/cpu/tracing.h"
#include "records.h"

namespace musa::emulator {
namespace {

// By Activity::Kind.
constexpr const char* kCalls[] = {"musaLaunchKernel", "musaLaunchKernel", "musaMemcpyAsync",
                                  "musaMemsetAsync", "musaGraphLaunch"};

std::atomic<unsigned> enabled_kinds = 0;
thread_local std::map<MUpti_ExternalCorrelationKind, std::vector<uint64_t>> external_ids;

void add_if_enabled(const Record& record) {
  if (enabled_kinds & 1u << record.any.kind) add_record(record);
}

// From the type of a lambda, the function that it is written in.
const char* function_around(const char* mangled) {
  static std::mutex mutex;
  static auto& names = *new std::map<std::string, std::string>;
  std::lock_guard lock(mutex);
  std::string& name = names[mangled];
  if (name.empty()) {
    const std::unique_ptr<char, void (*)(void*)> plain(
        abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), free);
    name = plain ? plain.get() : mangled;
    constexpr std::string_view kUnnamed = "(anonymous namespace)::";
    for (size_t place; (place = name.find(kUnnamed)) != name.npos;) name.erase(place, kUnnamed.size());
    name = name.substr(0, name.find('('));
  }
  return name.c_str();
}

struct Recorder final : Tracer {
  // Not the profiler's clock, so that a client has to convert, as it must on a card.
  uint64_t now() const override {
    return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
  }

  uint32_t queued(Activity::Kind kind) override {
    const uint64_t start = now();
    const uint32_t call = ++calls;
    for (const auto& [external_kind, ids] : external_ids) {
      if (!ids.empty())
        add_if_enabled(
            {.correlation = {MUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION, external_kind, ids.back(), call}});
    }
    add_if_enabled({.call = {MUPTI_ACTIVITY_KIND_RUNTIME, start, now(), kind, uint32_t(gettid()), call}});
    return call;
  }

  void ran(const Activity& activity, const Origin& origin, uint64_t start) override {
    const uint64_t end = now();
    const auto [call, stream, index] = origin;
    const uint32_t device = index;
    if (activity.kind == Activity::kCopy) {
      const uint8_t direction = activity.direction;  // The two kinds have the same numbers.
      add_if_enabled({.copy = {MUPTI_ACTIVITY_KIND_MEMCPY, start, end, device, stream, call, activity.bytes,
                               direction}});
    } else if (activity.kind == Activity::kFill) {
      add_if_enabled(
          {.fill = {MUPTI_ACTIVITY_KIND_MEMSET, start, end, device, stream, call, activity.bytes}});
    } else {
      const auto &grid = activity.grid, &block = activity.block;
      const char* name = activity.kind == Activity::kKernel ? activity.name : function_around(activity.name);
      add_if_enabled(
          {.kernel = {MUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, start, end, device, stream, call, int(grid[0]),
                      int(grid[1]), int(grid[2]), int(block[0]), int(block[1]), int(block[2]), name}});
    }
  }

  std::atomic<uint32_t> calls = 0;
}& recorder = *new Recorder;

}  // namespace

MUptiResult begin_recording() { return MUPTI_SUCCESS; }
MUptiResult collect_records() { return MUPTI_SUCCESS; }

}  // namespace musa::emulator

using namespace musa::emulator;

MUptiResult muptiActivityEnable(MUpti_ActivityKind kind) {
  enabled_kinds |= 1u << kind;
  active_tracer = &recorder;
  return MUPTI_SUCCESS;
}

MUptiResult muptiActivityDisable(MUpti_ActivityKind kind) {
  if (!(enabled_kinds &= ~(1u << kind))) active_tracer = nullptr;
  return MUPTI_SUCCESS;
}

MUptiResult muptiActivityPushExternalCorrelationId(MUpti_ExternalCorrelationKind kind, uint64_t id) {
  external_ids[kind].push_back(id);
  return MUPTI_SUCCESS;
}

MUptiResult muptiActivityPopExternalCorrelationId(MUpti_ExternalCorrelationKind kind, uint64_t* last) {
  std::vector<uint64_t>& ids = external_ids[kind];
  if (ids.empty()) return MUPTI_ERROR_UNKNOWN;
  if (last) *last = ids.back();
  ids.pop_back();
  return MUPTI_SUCCESS;
}

MUptiResult muptiGetTimestamp(uint64_t* timestamp) {
  *timestamp = recorder.now();
  return MUPTI_SUCCESS;
}

MUptiResult muptiGetCallbackName(MUpti_CallbackDomain, uint32_t cbid, const char** name) {
  if (cbid >= std::size(kCalls)) return MUPTI_ERROR_INVALID_PARAMETER;
  *name = kCalls[cbid];
  return MUPTI_SUCCESS;
}
