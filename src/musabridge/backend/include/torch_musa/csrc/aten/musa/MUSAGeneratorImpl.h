#pragma once

#include <ATen/Context.h>
#include <ATen/musa/PhiloxMusaState.h>
#include <torch_musa/csrc/core/MUSAFunctions.h>

#include <utility>

namespace at {

// A view of the backend's generator, for get_generator_or_default. It must never gain a data member.
struct MUSAGeneratorImpl : c10::GeneratorImpl {
  static DeviceType device_type() { return c10::musa::kMUSA; }

  // The caller holds `mutex_`. Philox gives four numbers at a time.
  std::pair<uint64_t, uint64_t> philox_engine_inputs(uint64_t increment) {
    TORCH_CHECK(!musabridge::is_capturing(musabridge::current_stream()),
                "A graph would repeat these random numbers.\n  Remedy: use philox_cuda_state().");
    const uint64_t offset = get_offset();
    set_offset(offset + (increment + 3) / 4 * 4);
    return {current_seed(), offset};
  }

  PhiloxMusaState philox_musa_state(uint64_t increment) {
    if (musabridge::is_capturing(musabridge::current_stream())) {
      int64_t* state = musabridge::advance_generator_at_replay(Generator(graphsafe_get_state()), increment);
      return PhiloxMusaState(state, state + 1, 0);
    }
    const auto [seed, offset] = philox_engine_inputs(increment);
    return PhiloxMusaState(seed, offset);
  }
};

namespace musa::detail {

inline const Generator& getDefaultMUSAGenerator(DeviceIndex device = -1) {
  return musabridge::default_generator(device);
}

}  // namespace musa::detail
}  // namespace at
