#include "checks.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/env.h>

#include "routing/csrc/failures.h"

namespace musabridge {
namespace {

// A masked Fill may write back what it read, so streams that run at once must not share a flag.
constexpr size_t kFlagsPerDevice = 128, kFlagBytes = kFlagsPerDevice * sizeof(int64_t);

// Outside the allocator, so that they count in no statistic and belong to no graph's pool.
struct Flags {
  Flags() {
    const OutsideCapture outside;
    MUSABRIDGE_CHECK(musaStreamCreateWithPriority(&stream, musaStreamNonBlocking, 0));
    MUSABRIDGE_CHECK(musaMalloc(reinterpret_cast<void**>(&on_device), kFlagBytes));
    MUSABRIDGE_CHECK(musaHostAlloc(reinterpret_cast<void**>(&on_host), kFlagBytes, musaHostAllocPortable));
    clear();
  }

  void clear() const {
    MUSABRIDGE_CHECK(musaMemsetAsync(on_device, 0, kFlagBytes, stream));
    MUSABRIDGE_CHECK(musaStreamSynchronize(stream));
  }

  // Returns a flag that is set, or 0. The flags are read on their own stream, so no other work is waited for.
  int64_t read() const {
    const OutsideCapture outside;
    MUSABRIDGE_CHECK(musaMemcpyAsync(on_host, on_device, kFlagBytes, musaMemcpyDeviceToHost, stream));
    MUSABRIDGE_CHECK(musaStreamSynchronize(stream));
    return *std::max_element(on_host, on_host + kFlagsPerDevice);
  }

  // A graph may be replayed on any stream, so each captured check takes the next flag.
  int64_t* choose(c10::Stream user, bool captured) {
    if (captured) return on_device + taken++ % kFlagsPerDevice;
    const auto [place, is_new] = places.try_emplace(user.id(), taken % kFlagsPerDevice);
    taken += is_new;
    return on_device + place->second;
  }

  musaStream_t stream;
  int64_t *on_device, *on_host;
  std::unordered_map<c10::StreamId, size_t> places;
  size_t taken = 0;
};

struct Checks {
  std::atomic<void (*)()> further_check = nullptr;

  bool may_have_failed() const { return any_captured || !unread.empty() || !failure.empty(); }

  void raise_failure() {
    if (const auto check = further_check.load()) check();
    for (const auto& [device, flags] : devices) {
      if (!may_have_failed() || !failure.empty()) break;
      const OnDevice selected(device);
      if (const int64_t flag = flags.read()) failure = codes.decode(flag);
    }
    if (failure.empty()) return;
    throw c10::AcceleratorError({__func__, __FILE__, uint32_t{__LINE__}}, musaErrorAssert, failure);
  }

  std::mutex mutex;
  std::map<c10::DeviceIndex, Flags> devices;
  FailureCodes codes;
  std::atomic<uint64_t> queued = 0;
  // The value of `queued` at each stream's last check, until the host has waited for that stream.
  std::unordered_map<c10::Stream, uint64_t> unread;
  // A graph can be launched without our knowledge, so from then on every wait reads the flags.
  bool any_captured = false;
  std::string failure;
}& checks = *new Checks;

thread_local const c10::OperatorName* checked_operator = nullptr;

template <class Wait, class Covers>
void wait_and_read(c10::Device device, Wait wait, Covers covers) {
  const uint64_t queued = checks.queued;
  const OnDevice selected(device.index());
  MUSABRIDGE_CHECK(wait());
  std::lock_guard lock(checks.mutex);
  checks.raise_failure();
  std::erase_if(checks.unread, [&](const auto& last) { return last.second <= queued && covers(last.first); });
}

// The devices that have flags. Empty if nothing is left to learn from those flags.
std::vector<c10::DeviceIndex> devices_in_doubt() {
  std::lock_guard lock(checks.mutex);
  std::vector<c10::DeviceIndex> devices;
  for (const auto& [device, flags] : checks.devices) {
    if (checks.may_have_failed()) devices.push_back(device);
  }
  return devices;
}

bool has_failed() {
  std::lock_guard lock(checks.mutex);
  return !checks.failure.empty();
}

}  // namespace

CheckedOperator::CheckedOperator(const c10::OperatorName& name) : is_outermost_(!checked_operator) {
  if (is_outermost_) checked_operator = &name;
}

CheckedOperator::~CheckedOperator() {
  if (is_outermost_) checked_operator = nullptr;
}

bool CheckedOperator::is_underway() { return checked_operator; }

bool CheckedOperator::is_outermost(std::string_view name) {
  return checked_operator && checked_operator->name == name;
}

void run_check(c10::Device device, std::string_view message, int64_t size, const CheckWork& queue) {
  static const bool blocking = c10::utils::check_env("MUSA_LAUNCH_BLOCKING").value_or(false);
  const OnDevice selected(device.index());
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const c10::Stream stream = current_stream(device.index());
  const bool captured = any_capture_underway() && is_capturing(stream);
  std::string text = checked_operator ? checked_operator->name : "an operator";
  text.append(": ").append(message);

  std::unique_lock lock(checks.mutex);
  const int64_t value = checks.codes.encode(std::move(text), size);
  int64_t* flag = checks.devices[stream.device_index()].choose(stream, captured);
  lock.unlock();
  queue(at::for_blob(flag, {1})
            .options(at::device(device).dtype(at::kLong))
            .target_device(device)
            .make_tensor(),
        value);

  lock.lock();
  checks.any_captured |= captured;
  if (!captured) checks.unread[stream] = ++checks.queued;
  lock.unlock();
  if (blocking && !captured) synchronize_stream(stream);
}

void raise_failed_checks() {
  std::lock_guard lock(checks.mutex);
  checks.raise_failure();
}

void synchronize_stream(c10::Stream stream) {
  wait_and_read(
      stream.device(), [&] { return musaStreamSynchronize(handle_of(stream)); },
      [&](c10::Stream other) { return other == stream; });
}

void synchronize_device(c10::DeviceIndex device) {
  wait_and_read({kMusa, device}, musaDeviceSynchronize,
                [&](c10::Stream stream) { return stream.device_index() == device; });
}

void await_checks(c10::Stream stream) {
  if (checks.further_check || !devices_in_doubt().empty()) synchronize_stream(stream);
}

void check_after_waits(void (*check)()) { checks.further_check = check; }

void settle_checks_at_exit() {
  if (!is_initialized() || any_capture_underway() || has_failed()) return;
  try {
    for (c10::DeviceIndex device : devices_in_doubt()) synchronize_device(device);
  } catch (const c10::AcceleratorError& error) {
    if (!has_failed()) return;  // The runtime's own errors last, so the program may have handled this one.
    fail_at_exit(error.what_without_backtrace());
  }
}

void forget_failed_checks() {
  std::lock_guard lock(checks.mutex);
  for (const auto& [device, flags] : checks.devices) {
    const OnDevice selected(device);
    MUSABRIDGE_CHECK(musaDeviceSynchronize());
    flags.clear();
  }
  checks.failure.clear();
  checks.unread.clear();
}

}  // namespace musabridge
