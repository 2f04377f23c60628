#pragma once

#include <torch_musa/csrc/core/MUSAGuard.h>

#include <mutex>

namespace torch::musa {

inline size_t device_count() { return c10::musa::device_count(); }
inline bool is_available() { return device_count() > 0; }

inline void synchronize(int64_t device = -1) {
  const c10::musa::MUSAGuard guard(static_cast<c10::DeviceIndex>(device));
  c10::musa::device_synchronize();
}

inline void seed_device(c10::DeviceIndex device, uint64_t seed) {
  at::Generator generator = musabridge::default_generator(device);
  const std::lock_guard<std::mutex> lock(generator.mutex());
  generator.set_current_seed(seed);
}

inline void manual_seed(uint64_t seed) { seed_device(-1, seed); }

inline void manual_seed_all(uint64_t seed) {
  for (c10::DeviceIndex device = 0; device < c10::musa::device_count(); ++device) seed_device(device, seed);
}

}  // namespace torch::musa
