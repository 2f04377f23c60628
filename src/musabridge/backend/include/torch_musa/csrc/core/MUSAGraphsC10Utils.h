#pragma once

#include <torch_musa/csrc/core/MUSAStream.h>

namespace c10::musa {

enum class CaptureStatus { None, Active, Invalidated };

// The backend has no graphs, so nothing is ever being captured.
inline CaptureStatus currentStreamCaptureStatusMayInitCtx() { return CaptureStatus::None; }

}  // namespace c10::musa
