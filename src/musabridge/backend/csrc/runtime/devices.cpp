// Initialisation, errors and the current device.
#include <ATen/Context.h>
#include <pthread.h>

#include "runtime.h"

namespace musabridge {
namespace {

std::atomic<bool> forked = false;
// Fixed at initialisation, as the runtime's mask is.
std::atomic<c10::DeviceIndex> initialized_devices = 0;

constexpr char kForkRemedy[] =
    "Cannot re-initialize MUSA in forked subprocess: the parent had already used the GPU.\n"
    "  Remedy: use multiprocessing's 'spawn' start method, or fork before the first use of the GPU.";

const char* remedy(musaError_t error) {
  switch (error) {
    case musaErrorNoDevice:
      return "check CUDA_VISIBLE_DEVICES and MUSA_VISIBLE_DEVICES, then run `musabridge doctor`.";
    case musaErrorInsufficientDriver:
      return "install a GPU driver that matches the SDK, then run `musabridge doctor`.";
    case musaErrorInitializationError:
      return "if this process was forked, use multiprocessing's 'spawn' start method.";
    case musaErrorAssert:
    case musaErrorIllegalAddress:
    case musaErrorLaunchFailure:
      return "earlier work failed; run with MUSA_LAUNCH_BLOCKING=1 to find the call that queued it.";
    case musaErrorStreamCaptureUnsupported:
    case musaErrorStreamCaptureInvalidated:
    case musaErrorCapturedEvent:
      return "do not make the host wait for the GPU while a graph is being captured.";
    case musaErrorStreamCaptureUnjoined:
      return "make the capturing stream wait for the other before the capture ends.";
    default:
      return nullptr;
  }
}

}  // namespace

void fail(musaError_t error, c10::SourceLocation where) {
  TORCH_CHECK(!forked, kForkRemedy);
  std::string message = c10::str("MUSA error: ", musaGetErrorString(error));
  if (const char* advice = remedy(error)) message += c10::str("\n  Remedy: ", advice);
  (void)musaGetLastError();  // Reported here, so not again by the next launch check.
  throw c10::AcceleratorError(where, error, message);
}

void initialize() {
  TORCH_CHECK(!forked, kForkRemedy);
  if (initialized_devices) return;
  int count = 0;
  MUSABRIDGE_CHECK(musaGetDeviceCount(&count));
  MUSABRIDGE_CHECK(count ? musaSuccess : musaErrorNoDevice);
  if (initialized_devices.exchange(static_cast<c10::DeviceIndex>(std::min(count, kMaxDevices)))) return;
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  at::globalContext().lazyInitDevice(kMusa);  // Until then torch calls no memory pinned.
}

bool is_initialized() { return initialized_devices && !forked; }

bool is_in_bad_fork() { return forked; }

c10::DeviceIndex device_count() noexcept {
  if (initialized_devices) return initialized_devices;
  int count = 0;
  if (musaGetDeviceCount(&count) == musaSuccess)
    return static_cast<c10::DeviceIndex>(std::min(count, kMaxDevices));
  (void)musaGetLastError();
  return 0;
}

c10::DeviceIndex current_device() {
  initialize();
  int device;
  MUSABRIDGE_CHECK(musaGetDevice(&device));
  return static_cast<c10::DeviceIndex>(device);
}

c10::DeviceIndex checked_device(c10::DeviceIndex device) {
  if (device == -1) return current_device();
  initialize();
  TORCH_CHECK(device >= 0 && device < initialized_devices, "MUSA error: invalid device ordinal ", int{device},
              ": this process sees ", int{initialized_devices}, " GPU(s).\n",
              "  Remedy: use an index below that, or widen CUDA_VISIBLE_DEVICES.");
  return device;
}

void set_device(c10::DeviceIndex device) {
  // Even if it is the current one: that is what gives a new thread its context.
  MUSABRIDGE_CHECK(musaSetDevice(checked_device(device)));
}

const musaDeviceProp& device_properties(c10::DeviceIndex device) {
  static std::mutex mutex;
  static std::unique_ptr<musaDeviceProp> known[kMaxDevices];
  device = checked_device(device);
  std::lock_guard lock(mutex);
  if (!known[device]) {
    auto properties = std::make_unique<musaDeviceProp>();
    MUSABRIDGE_CHECK(musaGetDeviceProperties(properties.get(), device));
    known[device] = std::move(properties);
  }
  return *known[device];
}

}  // namespace musabridge
