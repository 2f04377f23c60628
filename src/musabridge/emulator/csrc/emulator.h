// What the emulated libraries need of the runtime, beyond its public interface.
#pragma once

#include <musa_runtime_api.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <typeinfo>

namespace musa::emulator {

using Work = std::function<void()>;

// Each of the two runtimes defines these.

// Runs `work` in stream order. If it throws, the device is poisoned, as by a failed kernel. Work that a
// graph captures runs at each replay. A trace names it after the function that the lambda is written in: its
// own, or that of the type `named_after`.
musaError_t launch(musaStream_t stream, Work work, const std::type_info* named_after = nullptr);
// The address at which launched work reaches these bytes, or null unless all are on the current device or
// pinned.
void* device_address(const void* pointer, size_t bytes);
// NVIDIA only. What `make` gave when it was first asked in this capture, or null outside a capture. It lives
// as long as the graph or an executable of it.
void* capture_resource(musaStream_t stream,
                       const std::function<std::shared_ptr<void>(unsigned long long capture)>& make);
// CPU only. After a Ctrl-C, a wait on the main thread calls `handlers`, which may end it by throwing.
void on_interrupt(void (*handlers)());

// Both share these (common.cpp).

// Makes every later call fail, as a fault on a GPU does.
musaError_t poison(musaError_t error, const std::string& detail);
musaError_t poisoned();
// Remembers a failure for musaGetLastError.
musaError_t remember(musaError_t error);
// Until this thread's next failure, musaGetErrorString also gives `detail`.
musaError_t remember(musaError_t error, const std::string& detail);
// Runs device work on this thread.
void compute(const Work& work);
bool launch_blocking();
// Whether MUSABRIDGE_EMULATOR_FAULTS asks for a defect that hardware shows only sometimes.
bool fault_injected(std::string_view name);

}  // namespace musa::emulator

// Whether this thread is inside `compute`. On NVIDIA, `cuda` must then keep its own meaning.
extern "C" bool musaEmulatorIsComputing();
// At exit: drops queued work, and keeps running work from outliving the libraries it calls.
extern "C" void musaEmulatorShutdown();
// CPU only. Calls `function` on this thread, with the device's memory open to it as it is to a kernel.
extern "C" void musaEmulatorCallAsKernel(int device, void (*function)());
