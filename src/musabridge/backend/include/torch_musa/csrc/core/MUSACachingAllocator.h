#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <torch_musa/csrc/core/MUSAGuard.h>

namespace c10::musa::MUSACachingAllocator {

inline DeviceAllocator* get() { return getDeviceAllocator(kMUSA); }
inline void* raw_alloc(size_t bytes) { return get()->raw_allocate(bytes); }
inline void raw_delete(void* pointer) { get()->raw_deallocate(pointer); }
inline void emptyCache() { get()->emptyCache(); }
inline void resetPeakStats(DeviceIndex device) { get()->resetPeakStats(device); }
inline void resetAccumulatedStats(DeviceIndex device) { get()->resetAccumulatedStats(device); }
inline void recordStream(const DataPtr& data, MUSAStream stream) {
  get()->recordStream(data, stream.unwrap());
}
inline CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex device) {
  return get()->getDeviceStats(device);
}

inline void* raw_alloc_with_stream(size_t bytes, musaStream_t stream) {
  const MUSAStreamGuard guard(getStreamFromExternal(stream, current_device()).unwrap());
  return raw_alloc(bytes);
}

}  // namespace c10::musa::MUSACachingAllocator
