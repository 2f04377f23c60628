// Records of the NVIDIA GPU's work, translated from CUPTI's. torch's profiler uses the same CUPTI.
#include <cupti.h>

#include <chrono>
#include <cstdlib>
#include <mutex>
#include <set>
#include <string>

#include "records.h"

namespace musa::emulator {
namespace {

// By MUpti_ActivityKind.
constexpr CUpti_ActivityKind kKinds[] = {CUPTI_ACTIVITY_KIND_MEMCPY,
                                         CUPTI_ACTIVITY_KIND_MEMSET,
                                         CUPTI_ACTIVITY_KIND_KERNEL,
                                         CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                         CUPTI_ACTIVITY_KIND_DRIVER,
                                         CUPTI_ACTIVITY_KIND_RUNTIME,
                                         CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION};

MUptiResult result_of(CUptiResult result) {
  return result == CUPTI_SUCCESS ? MUPTI_SUCCESS : MUPTI_ERROR_UNKNOWN;
}

CUpti_ExternalCorrelationKind external_kind(MUpti_ExternalCorrelationKind kind) {
  return CUpti_ExternalCorrelationKind(CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0 + int{kind});
}

struct Moment {
  uint64_t nanoseconds = std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
#ifdef __x86_64__
  uint64_t ticks = __builtin_ia32_rdtsc();
#else
  uint64_t ticks = nanoseconds;
#endif
};

struct Translation {
  std::mutex mutex;
  Moment start;
  std::set<uint8_t*> own_buffers;
  std::set<std::string> names;
}& translation = *new Translation;

// torch may have told CUPTI to count the processor's ticks instead of nanoseconds.
uint64_t as_nanoseconds(uint64_t stamp, const Moment& now) {
  const Moment& start = translation.start;
  const auto since_start = static_cast<int64_t>(stamp - start.ticks);
  if (!stamp || std::abs(static_cast<int64_t>(stamp - start.nanoseconds)) <= std::abs(since_start))
    return stamp;
  const double rate = double(now.nanoseconds - start.nanoseconds) / double(now.ticks - start.ticks);
  return start.nanoseconds + static_cast<int64_t>(since_start * rate);
}

uint8_t direction_of(uint8_t kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOH:
      return MUPTI_ACTIVITY_MEMCPY_KIND_HTOH;
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
      return MUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
      return MUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
    default:
      return MUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
  }
}

// Later versions of CUPTI's records only add fields.
void translate(const CUpti_Activity* any, const Moment& now) {
  const auto time = [&](uint64_t stamp) { return as_nanoseconds(stamp, now); };
  if (any->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    const auto& each = *reinterpret_cast<const CUpti_ActivityKernel9*>(any);
    const char* name = translation.names.emplace(each.name ? each.name : "").first->c_str();
    add_record({.kernel = {MUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, time(each.start), time(each.end),
                           each.deviceId, each.streamId, each.correlationId, each.gridX, each.gridY,
                           each.gridZ, each.blockX, each.blockY, each.blockZ, name}});
  } else if (any->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    const auto& each = *reinterpret_cast<const CUpti_ActivityMemcpy5*>(any);
    add_record({.copy = {MUPTI_ACTIVITY_KIND_MEMCPY, time(each.start), time(each.end), each.deviceId,
                         each.streamId, each.correlationId, each.bytes, direction_of(each.copyKind)}});
  } else if (any->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    const auto& each = *reinterpret_cast<const CUpti_ActivityMemset4*>(any);
    add_record({.fill = {MUPTI_ACTIVITY_KIND_MEMSET, time(each.start), time(each.end), each.deviceId,
                         each.streamId, each.correlationId, each.bytes}});
  } else if (any->kind == CUPTI_ACTIVITY_KIND_RUNTIME || any->kind == CUPTI_ACTIVITY_KIND_DRIVER) {
    const auto& each = *reinterpret_cast<const CUpti_ActivityAPI*>(any);
    const auto kind =
        any->kind == CUPTI_ACTIVITY_KIND_DRIVER ? MUPTI_ACTIVITY_KIND_DRIVER : MUPTI_ACTIVITY_KIND_RUNTIME;
    add_record(
        {.call = {kind, time(each.start), time(each.end), each.cbid, each.threadId, each.correlationId}});
  } else if (any->kind == CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) {
    const auto& each = *reinterpret_cast<const CUpti_ActivityExternalCorrelation*>(any);
    for (auto kind : {MUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0, MUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM1}) {
      if (each.externalKind == external_kind(kind))
        add_record({.correlation = {MUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION, kind, each.externalId,
                                    each.correlationId}});
    }
  }
}

void give_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *size = 4 << 20, *most_records = 0;
  *buffer = static_cast<uint8_t*>(std::calloc(1, *size));
  std::lock_guard lock(translation.mutex);
  translation.own_buffers.insert(*buffer);
}

void read_buffer(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t valid_size) {
  std::lock_guard lock(translation.mutex);
  const Moment now;
  CUpti_Activity* record = nullptr;
  while (valid_size && cuptiActivityGetNextRecord(buffer, valid_size, &record) == CUPTI_SUCCESS)
    translate(record, now);
  if (translation.own_buffers.erase(buffer)) std::free(buffer);
}

}  // namespace

MUptiResult begin_recording() {
  (void)collect_records();  // torch gets its buffers back, if it has given any.
  translation.start = {};
  return result_of(cuptiActivityRegisterCallbacks(give_buffer, read_buffer));
}

MUptiResult collect_records() { return result_of(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED)); }

}  // namespace musa::emulator

using namespace musa::emulator;

MUptiResult muptiActivityEnable(MUpti_ActivityKind kind) {
  return result_of(cuptiActivityEnable(kKinds[kind]));
}

MUptiResult muptiActivityDisable(MUpti_ActivityKind kind) {
  return result_of(cuptiActivityDisable(kKinds[kind]));
}

MUptiResult muptiActivityPushExternalCorrelationId(MUpti_ExternalCorrelationKind kind, uint64_t id) {
  return result_of(cuptiActivityPushExternalCorrelationId(external_kind(kind), id));
}

MUptiResult muptiActivityPopExternalCorrelationId(MUpti_ExternalCorrelationKind kind, uint64_t* last) {
  return result_of(cuptiActivityPopExternalCorrelationId(external_kind(kind), last));
}

MUptiResult muptiGetTimestamp(uint64_t* timestamp) {
  *timestamp = Moment().nanoseconds;
  return MUPTI_SUCCESS;
}

MUptiResult muptiGetCallbackName(MUpti_CallbackDomain domain, uint32_t cbid, const char** name) {
  const auto real =
      domain == MUPTI_CB_DOMAIN_DRIVER_API ? CUPTI_CB_DOMAIN_DRIVER_API : CUPTI_CB_DOMAIN_RUNTIME_API;
  return result_of(cuptiGetCallbackName(real, cbid, name));
}
