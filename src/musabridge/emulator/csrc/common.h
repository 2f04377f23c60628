// Between common.cpp and the two runtimes.
#pragma once

#include "emulator.h"

#define RETURN_IF_FAILED(call)                                                  \
  do {                                                                          \
    if (musaError_t failure = (call)) return musa::emulator::remember(failure); \
  } while (false)

namespace musa::emulator {

// A variable that says neither yes nor no leaves the default.
bool flag(const char* variable, bool otherwise = false);
// Counts graph executables in, or with -1 out. One too many is a fault, as with the real driver.
musaError_t count_executables(int change);
// A failure that did not pass through this library, such as that of a kernel launch.
musaError_t platform_error(bool clear);

}  // namespace musa::emulator
