// Lets torch's profiler time each operator on the device, with a pair of events.
#include <c10/util/ApproximateClock.h>
#include <torch/csrc/profiler/stubs/base.h>

#include "runtime.h"

namespace musabridge {
namespace {

using torch::profiler::impl::ProfilerVoidEventStub;

struct Timers final : torch::profiler::impl::ProfilerStubs {
  bool enabled() const override { return true; }

  void record(c10::DeviceIndex* device, ProfilerVoidEventStub* slot, int64_t* host_time) const override {
    const c10::Stream stream = current_stream();
    if (device) *device = stream.device_index();
    if (host_time) *host_time = c10::getTime();
    if (any_capture_underway() && is_capturing(stream)) return;
    musaEvent_t event;
    MUSABRIDGE_CHECK(musaEventCreate(&event));
    *slot = std::shared_ptr<void>(event,
                                  [](void* own) { (void)musaEventDestroy(static_cast<musaEvent_t>(own)); });
    MUSABRIDGE_CHECK(musaEventRecord(event, handle_of(stream)));
  }

  // In microseconds. Zero for an operator that was captured, or that changed the device.
  float elapsed(const ProfilerVoidEventStub* start, const ProfilerVoidEventStub* end) const override {
    if (!*start || !*end) return 0;
    const auto first = static_cast<musaEvent_t>(start->get()), last = static_cast<musaEvent_t>(end->get());
    for (musaEvent_t event : {first, last}) MUSABRIDGE_CHECK(musaEventSynchronize(event));
    float milliseconds = 0;
    if (musaEventElapsedTime(&milliseconds, first, last)) (void)musaGetLastError();
    return milliseconds * 1000;
  }

  void synchronize() const override { MUSABRIDGE_CHECK(musaDeviceSynchronize()); }

  void onEachDevice(std::function<void(int)> action) const override {
    for (c10::DeviceIndex device = 0; device < device_count(); ++device) {
      const OnDevice selected(device);
      action(device);
    }
  }

  // For a vendor's profiler, of which the backend uses none.
  void mark(const char*) const override {}
  void rangePush(const char*) const override {}
  void rangePop() const override {}
};

}  // namespace

void register_profiler() { torch::profiler::impl::registerPrivateUse1Methods(new Timers); }

}  // namespace musabridge
