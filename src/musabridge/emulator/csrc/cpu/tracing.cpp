#include "runtime.h"

namespace musa::emulator {
namespace {

// Of the work that this thread is running, if that was queued during a trace.
thread_local const Origin* running_origin = nullptr;

}  // namespace

std::atomic<Tracer*> active_tracer = nullptr;

Work traced(Work work, Activity::Kind kind, int device, uint32_t stream) {
  Tracer* tracer = active_tracer;
  if (!tracer) return work;
  const Origin origin = {tracer->queued(kind), stream, device};
  return [work = std::move(work), origin] {
    running_origin = &origin;
    work();
    running_origin = nullptr;
  };
}

void run_as(const Activity& activity, const Work& work) {
  Tracer* tracer = running_origin && activity.kind != Activity::kGraph ? active_tracer.load() : nullptr;
  const uint64_t start = tracer ? tracer->now() : 0;
  run_on_device(work);
  if (tracer) tracer->ran(activity, *running_origin, start);
}

}  // namespace musa::emulator
