// Checks of values on the device, which stand in for CUDA's device-side assertions.
//
// A check sets a flag on the device and queues its copy to pinned memory, so the host does not wait and a
// graph can hold it. Whoever has waited for an operator's result has therefore waited for its flag too. As on
// CUDA, a failure is final, because results that follow from it are still on the device.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/env.h>

#include "routing/csrc/failures.h"
#include "supplement.h"

namespace musabridge {
namespace {

// Streams that run at once must not share a flag, or one's 0 could land on the other's failure.
constexpr int64_t kFlagsPerDevice = 64;

struct Flags {
  explicit Flags(c10::Device device) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    on_host = at::detail::empty_generic({kFlagsPerDevice},
                                        at::detail::getPrivateUse1Hooks().getPinnedMemoryAllocator(),
                                        c10::DispatchKeySet(c10::DispatchKey::CPU), at::kLong, std::nullopt);
    on_device = on_host.zero_().to(device);
  }

  int64_t place_of(c10::Stream stream) {
    return places.try_emplace(stream.id(), std::ssize(places) % kFlagsPerDevice).first->second;
  }

  // Returns a flag that is set, or 0.
  int64_t read() const {
    const volatile int64_t* flags = on_host.const_data_ptr<int64_t>();
    for (int64_t place = 0; place < std::min(std::ssize(places), kFlagsPerDevice); ++place) {
      if (const int64_t flag = flags[place]) return flag;
    }
    return 0;
  }

  at::Tensor on_host, on_device;
  std::unordered_map<c10::StreamId, int64_t> places;
};

struct Checks {
  // The flags are made outside the lock. Their copy looks for failures, and a dispatch mode would want the
  // GIL.
  Flags& of(c10::Device device) {
    std::unique_lock lock(mutex);
    if (const auto found = devices.find(device.index()); found != devices.end()) return found->second;
    lock.unlock();
    Flags made(device);
    lock.lock();
    return devices.try_emplace(device.index(), std::move(made)).first->second;
  }

  bool has_failed() {
    for (const auto& [device, flags] : devices) {
      if (const int64_t flag = failure.empty() ? flags.read() : 0) failure = codes.decode(flag);
    }
    return !failure.empty();
  }

  std::mutex mutex;
  std::map<c10::DeviceIndex, Flags> devices;
  FailureCodes codes;
  std::string failure;
}& checks = *new Checks;

}  // namespace

void run_check(c10::Device device, std::string_view message, int64_t size, const CheckWork& queue) {
  static const bool blocking = c10::utils::check_env("MUSA_LAUNCH_BLOCKING").value_or(false);
  const c10::DeviceGuard guard(device);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const c10::Stream stream = c10::impl::getDeviceGuardImpl(c10::kPrivateUse1)->getStream(device);
  std::string text = CheckedOperator::current ? CheckedOperator::current->name : "an operator";
  text.append(": ").append(message);

  Flags& flags = checks.of(device);
  std::unique_lock lock(checks.mutex);
  const int64_t code = checks.codes.encode(std::move(text), size), place = flags.place_of(stream);
  lock.unlock();
  const at::Tensor flag = flags.on_device.narrow(0, place, 1);
  queue(flag, code);
  flags.on_host.narrow(0, place, 1).copy_(flag, !blocking || any_capture_underway());
  raise_failed_checks();
}

void raise_failed_checks() {
  std::lock_guard lock(checks.mutex);
  TORCH_CHECK(!checks.has_failed(), checks.failure);
}

void prepare_checks() { checks.of({c10::kPrivateUse1, checked_device(-1)}); }

std::vector<int> devices_in_doubt() {
  std::lock_guard lock(checks.mutex);
  std::vector<int> devices;
  for (const auto& [device, flags] : checks.devices) {
    if (checks.failure.empty() && !flags.places.empty()) devices.push_back(device);
  }
  return devices;
}

void settle_checks_at_exit() {
  std::lock_guard lock(checks.mutex);
  if (checks.failure.empty() && checks.has_failed()) fail_at_exit(checks.failure.c_str());
}

void forget_failed_checks() {
  std::unique_lock lock(checks.mutex);
  const auto forgotten = std::exchange(checks.devices, {});
  checks.failure.clear();
  lock.unlock();
}

}  // namespace musabridge
