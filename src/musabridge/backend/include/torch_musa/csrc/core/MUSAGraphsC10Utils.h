#pragma once

#include <torch_musa/csrc/core/MUSAStream.h>

namespace c10::musa {

enum class CaptureStatus { None, Active, Invalidated };

inline CaptureStatus currentStreamCaptureStatusMayInitCtx() {
  return musabridge::is_capturing(musabridge::current_stream()) ? CaptureStatus::Active : CaptureStatus::None;
}

}  // namespace c10::musa
