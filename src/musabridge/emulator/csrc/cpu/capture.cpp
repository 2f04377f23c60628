#include "capture.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <thread>
#include <utility>

namespace musa::emulator {

struct Capture {
  unsigned long long id;
  musaStream_t origin;
  int device;
  musaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  bool spoilt = false;
  std::vector<Work> nodes = {};
  // For each stream that takes part, how many of each stream's nodes it comes after.
  std::map<musaStream_t, std::map<musaStream_t, size_t>> seen = {};
};

namespace {

struct Captures {
  std::mutex mutex;
  std::list<std::shared_ptr<Capture>> all;
  // Spares ordinary launches the lock.
  std::atomic<bool> any = false;
  unsigned long long begun = 0;
}& captures = *new Captures;

thread_local musaStreamCaptureMode thread_mode = musaStreamCaptureModeGlobal;

std::shared_ptr<Capture> capture_of(musaStream_t stream) {
  for (const auto& capture : captures.all) {
    if (capture->seen.contains(stream)) return capture;
  }
  return nullptr;
}

musaError_t spoil(Capture& capture, musaError_t error) {
  capture.spoilt = true;
  return remember(error);
}

musaError_t refuse_if(const std::function<bool(const Capture&)>& concerns) {
  if (!captures.any) return musaSuccess;
  std::lock_guard lock(captures.mutex);
  musaError_t error = musaSuccess;
  for (const auto& capture : captures.all) {
    if (concerns(*capture)) error = spoil(*capture, musaErrorStreamCaptureUnsupported);
  }
  return error;
}

}  // namespace

std::optional<musaError_t> capture_work(musaStream_t stream, Work& work) {
  if (!captures.any) return std::nullopt;
  std::lock_guard lock(captures.mutex);
  const auto capture = capture_of(stream);
  if (!capture) return std::nullopt;
  if (capture->spoilt) return remember(musaErrorStreamCaptureInvalidated);
  capture->nodes.push_back(std::move(work));
  ++capture->seen[stream][stream];
  return musaSuccess;
}

std::optional<CapturedPlace> capture_place(musaStream_t stream) {
  if (!captures.any) return std::nullopt;
  std::lock_guard lock(captures.mutex);
  const auto capture = capture_of(stream);
  return capture ? std::optional(CapturedPlace{capture, capture->seen[stream]}) : std::nullopt;
}

std::optional<musaError_t> capture_wait(musaStream_t stream, const std::optional<CapturedPlace>& place) {
  if (!captures.any && !place) return std::nullopt;
  std::lock_guard lock(captures.mutex);
  const auto own = capture_of(stream), awaited = place ? place->capture.lock() : nullptr;
  if (!own && !place) return std::nullopt;
  if (!awaited) return own ? spoil(*own, musaErrorStreamCaptureIsolation) : remember(musaErrorInvalidValue);
  if (own && own != awaited) return spoil(*own, musaErrorStreamCaptureMerge);
  if (!stream) return spoil(*awaited, musaErrorStreamCaptureImplicit);
  auto& seen = awaited->seen[stream];
  for (const auto& [other, count] : place->seen) seen[other] = std::max(seen[other], count);
  return musaSuccess;
}

musaError_t refuse_if_capturing(musaStream_t stream) {
  return refuse_if([&](const Capture& capture) { return capture.seen.contains(stream); });
}

musaError_t refuse_if_device_is_capturing(int device) {
  return refuse_if([&](const Capture& capture) { return capture.device == device; });
}

musaError_t refuse_if_unsafe() {
  return refuse_if([](const Capture& capture) {
    if (thread_mode == musaStreamCaptureModeRelaxed || capture.mode == musaStreamCaptureModeRelaxed)
      return false;
    return capture.thread == std::this_thread::get_id() ||
           (thread_mode == musaStreamCaptureModeGlobal && capture.mode == musaStreamCaptureModeGlobal);
  });
}

musaError_t begin_capture(musaStream_t stream, int device, musaStreamCaptureMode mode) {
  if (!stream) return remember(musaErrorStreamCaptureUnsupported);
  std::lock_guard lock(captures.mutex);
  if (capture_of(stream)) return remember(musaErrorIllegalState);
  captures.all.push_back(std::make_shared<Capture>(Capture{++captures.begun, stream, device, mode}));
  captures.all.back()->seen[stream];
  captures.any = true;
  return musaSuccess;
}

musaError_t end_capture(musaStream_t stream, std::vector<Work>& nodes) {
  std::lock_guard lock(captures.mutex);
  const auto capture = capture_of(stream);
  if (!capture) return remember(musaErrorIllegalState);
  if (capture->origin != stream) return spoil(*capture, musaErrorStreamCaptureUnmatched);
  captures.all.remove(capture);
  captures.any = !captures.all.empty();
  if (capture->spoilt) return remember(musaErrorStreamCaptureInvalidated);
  for (auto& [other, seen] : capture->seen) {
    if (capture->seen[stream][other] < seen[other]) return remember(musaErrorStreamCaptureUnjoined);
  }
  nodes = std::move(capture->nodes);
  return musaSuccess;
}

}  // namespace musa::emulator

using namespace musa::emulator;

musaError_t musaStreamGetCaptureInfo(musaStream_t stream, musaStreamCaptureStatus* status,
                                     unsigned long long* id) {
  RETURN_IF_FAILED(enter());
  std::lock_guard lock(captures.mutex);
  const auto capture = capture_of(stream);
  *status = !capture          ? musaStreamCaptureStatusNone
            : capture->spoilt ? musaStreamCaptureStatusInvalidated
                              : musaStreamCaptureStatusActive;
  if (capture && id) *id = capture->id;
  return musaSuccess;
}

musaError_t musaThreadExchangeStreamCaptureMode(musaStreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return musaSuccess;
}
