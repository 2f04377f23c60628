// The times in DistributedDataParallel's statistics. torch warns on a device that has no timer.
#include <c10/core/Event.h>

#include <map>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "csrc/runtime/runtime.h"

namespace musabridge::mccl {
namespace {

class StepTimer final : public c10d::Timer {
 public:
  explicit StepTimer(c10::Device device) : device_(device) {}

  void record(Event moment) override {
    Timer::record(moment);
    events_.erase(moment);
    if (any_capture_underway()) return;  // A captured event has no time.
    c10::Event event(kMusa, c10::EventFlag::BACKEND_DEFAULT);
    event.record(current_stream(device_.index()));
    events_.emplace(moment, std::move(event));
  }

  // DDP asks at the start of the next step, and only for its first ten steps and each hundredth.
  std::optional<int64_t> measureDifference(Event start, Event end) override {
    if (any_capture_underway() || !events_.contains(start) || !events_.contains(end)) return std::nullopt;
    const c10::Event &first = events_.at(start), &last = events_.at(end);
    first.synchronize();
    last.synchronize();
    const auto nanoseconds = static_cast<int64_t>(first.elapsedTime(last) * 1e6);
    return nanoseconds < 0 ? std::nullopt : std::optional(nanoseconds);  // A step may have no backward pass.
  }

 private:
  const c10::Device device_;
  std::map<Event, c10::Event> events_;
};

}  // namespace
}  // namespace musabridge::mccl

namespace c10d {
C10_REGISTER_TYPED_CLASS(TimerRegistry, c10::kPrivateUse1, musabridge::mccl::StepTimer)
}
