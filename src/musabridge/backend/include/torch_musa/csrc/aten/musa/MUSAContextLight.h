#pragma once

#include <c10/core/Allocator.h>
#include <torch_musa/csrc/aten/musa/Exceptions.h>
#include <torch_musa/csrc/core/MUSAStream.h>

#include <map>

#if __has_include(<mublas.h>)
#include <mublas.h>
#endif

namespace at::musa {

inline int64_t getNumGPUs() { return device_count(); }
inline bool is_available() { return device_count() > 0; }
inline Allocator* getMUSADeviceAllocator() { return c10::GetAllocator(kMUSA); }

// Not const, because callers keep it in a plain pointer.
inline musaDeviceProp* getDeviceProperties(DeviceIndex device) {
  return const_cast<musaDeviceProp*>(&musabridge::device_properties(device));
}

inline musaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(-1); }
inline int warp_size() { return getCurrentDeviceProperties()->warpSize; }

inline int getMUSAArch() {
  const musaDeviceProp* properties = getCurrentDeviceProperties();
  return properties->major * 100 + properties->minor * 10;
}

inline bool canDeviceAccessPeer(DeviceIndex device, DeviceIndex peer) {
  int can_access = 0;
  C10_MUSA_CHECK(musaDeviceCanAccessPeer(&can_access, device, peer));
  return can_access != 0;
}

#if __has_include(<mublas.h>)
// One for each thread and device, on the current stream. Never destroyed: the driver may be gone by then.
inline mublasHandle_t getCurrentMUSABlasHandle() {
  thread_local std::map<DeviceIndex, mublasHandle_t> handles;
  mublasHandle_t& handle = handles[current_device()];
  if (!handle) TORCH_MUSABLAS_CHECK(mublasCreate(&handle));
  TORCH_MUSABLAS_CHECK(mublasSetStream(handle, getCurrentMUSAStream()));
  return handle;
}
#endif

}  // namespace at::musa
