#pragma once

#include <c10/util/Exception.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <cstdio>

// Weak, because a custom build gets a copy in every object through stable_box.h.
#define MUSABRIDGE_SHIM __attribute__((weak))

namespace musabridge {

// No exception may cross a C function. Its message is printed, as torch's own shims do.
template <class Body>
AOTITorchError status_of(Body body) noexcept {
  try {
    body();
    return AOTI_TORCH_SUCCESS;
  } catch (const c10::Error& error) {
    std::fprintf(stderr, "musabridge: %s\n", error.what_without_backtrace());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "musabridge: %s\n", error.what());
  }
  return AOTI_TORCH_FAILURE;
}

}  // namespace musabridge
