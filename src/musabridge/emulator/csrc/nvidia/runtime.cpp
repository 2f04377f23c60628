// The MUSA runtime, forwarded to CUDA's.
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

#include "forwarding.h"

namespace musa::emulator {

// CUDA reads its mask at the first call, so MUSA's is handed over just before that.
musaError_t enter() {
  [[maybe_unused]] static const bool is_handed_over = [] {
    const char* mask = std::getenv("MUSA_VISIBLE_DEVICES");
    return mask && setenv("CUDA_VISIBLE_DEVICES", mask, 1) == 0;
  }();
  return remember(poisoned());
}

musaError_t after_launch(musaStream_t stream) {
  musaStreamCaptureStatus status;
  const bool waits = launch_blocking() && !musaStreamIsCapturing(stream, &status) && !status;
  return waits ? musaStreamSynchronize(stream) : remember(poisoned());
}

namespace {

// By their ends. Asking CUDA about each operand would cost more than its operator's launch.
struct Allocation {
  const char* begin;
  int device;
};
auto& allocations = *new std::map<const char*, Allocation>;
std::mutex allocations_mutex;

musaError_t read_properties(musaDeviceProp& properties, int device) {
  cudaDeviceProp real;
  RETURN_IF_FAILED(translate(cudaGetDeviceProperties(&real, device)));
  int value;
#define READ(name, number, field)                                                                           \
  RETURN_IF_FAILED(translate(cudaDeviceGetAttribute(&value, static_cast<cudaDeviceAttr>(number), device))); \
  properties.field = value;
  MUSA_EMULATOR_ATTRIBUTES(READ)
#undef READ
  std::snprintf(properties.name, sizeof properties.name, "Emulated MUSA GPU (%.200s)", real.name);
  properties.totalGlobalMem = real.totalGlobalMem;
  properties.major = 3;  // An MTT S5000's architecture, mp_31.
  properties.minor = 1;
  return musaSuccess;
}

}  // namespace

musaError_t launch(musaStream_t stream, Work work, const std::type_info*) {
  RETURN_IF_FAILED(enter());
  // An earlier call's error stays the program's to fetch. Left with CUDA, ATen would take it for its
  // kernel's.
  remember(platform_error(true));
  compute(work);
  return after_launch(stream);
}

// Not `devicePointer`, which is null in a thread that has yet to use its context.
void* device_address(const void* pointer, size_t) {
  int device;
  if (cudaGetDevice(&device)) return nullptr;
  {
    std::lock_guard lock(allocations_mutex);
    const auto found = allocations.upper_bound(static_cast<const char*>(pointer));
    if (found != allocations.end() && found->second.begin <= pointer)
      return found->second.device == device ? const_cast<void*>(pointer) : nullptr;
  }
  cudaPointerAttributes attributes;
  if (cudaPointerGetAttributes(&attributes, pointer)) return nullptr;
  if (attributes.type == cudaMemoryTypeHost) return attributes.devicePointer;
  return attributes.type == cudaMemoryTypeDevice && attributes.device == device ? const_cast<void*>(pointer)
                                                                                : nullptr;
}

musaError_t platform_error(bool clear) {
  return static_cast<musaError_t>(clear ? cudaGetLastError() : cudaPeekAtLastError());
}

}  // namespace musa::emulator

using namespace musa::emulator;

// clang-format off
FORWARD(GetDeviceCount, (int* count), (count))
FORWARD(GetDevice, (int* device), (device))
FORWARD(SetDevice, (int device), (device))
FORWARD(DeviceGetStreamPriorityRange, (int* least, int* greatest), (least, greatest))
FORWARD(DeviceCanAccessPeer, (int* can_access, int device, int peer), (can_access, device, peer))
FORWARD(DeviceSynchronize, (), ())
FORWARD(HostAlloc, (void** pointer, size_t bytes, unsigned int flags), (pointer, bytes, flags))
FORWARD(FreeHost, (void* pointer), (pointer))
FORWARD(HostRegister, (void* pointer, size_t bytes, unsigned int flags), (pointer, bytes, flags))
FORWARD(HostUnregister, (void* pointer), (pointer))
FORWARD(HostGetDevicePointer, (void** on_device, void* on_host, unsigned int flags), (on_device, on_host, flags))
FORWARD(MemGetInfo, (size_t* free_bytes, size_t* total_bytes), (free_bytes, total_bytes))
FORWARD(StreamCreateWithPriority, (musaStream_t* stream, unsigned int flags, int priority), (stream, flags, priority))
FORWARD(StreamGetPriority, (musaStream_t stream, int* priority), (stream, priority))
FORWARD(StreamDestroy, (musaStream_t stream), (stream))
FORWARD(StreamQuery, (musaStream_t stream), (stream))
FORWARD(StreamSynchronize, (musaStream_t stream), (stream))
FORWARD(StreamWaitEvent, (musaStream_t stream, musaEvent_t event, unsigned int flags), (stream, event, flags))
FORWARD(EventCreateWithFlags, (musaEvent_t* event, unsigned int flags), (event, flags))
FORWARD(EventDestroy, (musaEvent_t event), (event))
FORWARD(EventRecord, (musaEvent_t event, musaStream_t stream), (event, stream))
FORWARD(EventQuery, (musaEvent_t event), (event))
FORWARD(EventSynchronize, (musaEvent_t event), (event))
FORWARD(EventElapsedTime, (float* milliseconds, musaEvent_t start, musaEvent_t end), (milliseconds, start, end))
FORWARD(IpcGetMemHandle, (musaIpcMemHandle_t* handle, void* pointer), (reinterpret_cast<cudaIpcMemHandle_t*>(handle), pointer))
FORWARD(IpcOpenMemHandle, (void** pointer, musaIpcMemHandle_t handle, unsigned int flags),
        (pointer, std::bit_cast<cudaIpcMemHandle_t>(handle), flags))
FORWARD(IpcCloseMemHandle, (void* pointer), (pointer))
FORWARD(IpcGetEventHandle, (musaIpcEventHandle_t* handle, musaEvent_t event), (reinterpret_cast<cudaIpcEventHandle_t*>(handle), event))
FORWARD(IpcOpenEventHandle, (musaEvent_t* event, musaIpcEventHandle_t handle), (event, std::bit_cast<cudaIpcEventHandle_t>(handle)))
FORWARD_LAUNCH(MemcpyAsync, (void* to, const void* from, size_t bytes, musaMemcpyKind kind, musaStream_t stream),
               (to, from, bytes, static_cast<cudaMemcpyKind>(kind), stream))
FORWARD_LAUNCH(MemcpyPeerAsync,
               (void* to, int to_device, const void* from, int from_device, size_t bytes, musaStream_t stream),
               (to, to_device, from, from_device, bytes, stream))
FORWARD_LAUNCH(MemsetAsync, (void* to, int byte, size_t bytes, musaStream_t stream), (to, byte, bytes, stream))
FORWARD_LAUNCH(LaunchHostFunc, (musaStream_t stream, musaHostFn_t function, void* data), (stream, function, data))
// clang-format on

musaError_t musaMalloc(void** pointer, size_t bytes) {
  int device;
  RETURN_IF_FAILED(musaGetDevice(&device));
  RETURN_IF_FAILED(translate(cudaMalloc(pointer, bytes)));
  std::lock_guard lock(allocations_mutex);
  if (const char* begin = static_cast<char*>(*pointer)) allocations[begin + bytes] = {begin, device};
  return musaSuccess;
}

musaError_t musaFree(void* pointer) {
  RETURN_IF_FAILED(enter());
  {
    std::lock_guard lock(allocations_mutex);
    const auto found = allocations.upper_bound(static_cast<char*>(pointer));
    if (found != allocations.end() && found->second.begin == pointer) allocations.erase(found);
  }
  return translate(cudaFree(pointer));
}

// Kept, because CUDA takes about a millisecond to answer and kernels' launchers ask every time.
musaError_t musaGetDeviceProperties(musaDeviceProp* properties, int device) {
  static std::mutex mutex;
  static std::map<int, musaDeviceProp> known;
  RETURN_IF_FAILED(enter());
  std::lock_guard lock(mutex);
  if (!known.count(device)) {
    RETURN_IF_FAILED(read_properties(*properties, device));
    known[device] = *properties;
  }
  *properties = known[device];
  return musaSuccess;
}

musaError_t musaPointerGetAttributes(musaPointerAttributes* attributes, const void* pointer) {
  RETURN_IF_FAILED(enter());
  cudaPointerAttributes real;
  RETURN_IF_FAILED(translate(cudaPointerGetAttributes(&real, pointer)));
  *attributes = {static_cast<musaMemoryType>(real.type), real.device, real.devicePointer, real.hostPointer};
  return musaSuccess;
}

void musaEmulatorShutdown() {}  // CUDA's driver disposes of queued work.
