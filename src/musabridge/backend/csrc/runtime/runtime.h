// Between the backend's own files.
#pragma once

#include <ATen/core/CachingHostAllocator.h>  // Only here: torch 2.7's cannot be included twice.
#include <c10/core/Allocator.h>
#include <c10/core/Storage.h>
#include <dlfcn.h>
#include <musabridge/backend.h>

namespace musabridge {

constexpr int kMaxDevices = 64;

// The first use of a device. Throws if there is none, or if this is a forked child of such a process.
void initialize();
bool is_initialized();
bool is_in_bad_fork();
// Resolves -1 and checks the range.
c10::DeviceIndex checked_device(c10::DeviceIndex device);
void set_device(c10::DeviceIndex device);

// Checks a device and selects it for a scope; -1 keeps the current one. c10's guard would ask the runtime for
// the device a second time, at its end.
class OnDevice {
 public:
  explicit OnDevice(c10::DeviceIndex device) : previous_(current_device()) {
    is_changed_ = device != -1 && device != previous_;
    if (is_changed_) set_device(device);
  }
  OnDevice(const OnDevice&) = delete;
  ~OnDevice() {
    if (is_changed_) (void)musaSetDevice(previous_);
  }

 private:
  c10::DeviceIndex previous_;
  bool is_changed_;
};

// Interprets the answer to a stream or event query.
bool is_ready(musaError_t query);

// A place in a stream. Its holder retires it, which saves the event for the next mark, or destroys the event.
struct Mark {
  musaEvent_t event;
  c10::DeviceIndex device;
};
Mark mark_end(c10::Stream stream);
// If the stream has reached the mark, takes back its event and says so.
bool retire_if_reached(Mark mark);

// Whether some graph of this backend is being captured, on any stream.
bool any_capture_underway();

// Lets this thread allocate and query events, which a capture otherwise forbids.
class OutsideCapture {
 public:
  OutsideCapture();
  ~OutsideCapture();

 private:
  bool active_;
  musaStreamCaptureMode mode_ = musaStreamCaptureModeRelaxed;
};

// For a function of the runtime that some SDKs lack. Naming it in code would keep the backend from loading.
template <class... Arguments>
musaError_t call_if_present(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<musaError_t (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name));
  return function ? function(arguments...) : musaErrorNotSupported;
}

at::Generator make_generator(c10::DeviceIndex device);
// The given generator or the default one, as it is now: it keeps this state if the original is given another.
at::Generator share_state(const std::optional<at::Generator>& generator);
// A well-mixed seed, used by no other draw from this generator.
uint64_t next_seed(const std::optional<at::Generator>& generator);

at::HostAllocator* pinned_allocator();
bool is_pinned(const void* pointer);
// Keeps host memory alive until the stream has passed the copy that was just queued on it.
void hold_until_done(c10::Storage host_memory, c10::Stream stream);

void resize_storage(const c10::Storage& storage, size_t bytes);
void register_device();
void register_profiler();

}  // namespace musabridge
