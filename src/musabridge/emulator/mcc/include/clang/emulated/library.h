// Clang judges the calls of the emulated libraries, and never runs them.
#pragma once

namespace musa_emulated {

template <class Body>
musaError_t enqueue(const char*, musaStream_t, size_t, const Body&) {
  return musaErrorNotSupported;
}

}  // namespace musa_emulated
