// Stream capture, with CUDA's rules for what spoils one. A stream is known here by its handle.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "runtime.h"

namespace musa::emulator {

struct Capture;

// What an event stands for when a capturing stream records it.
struct CapturedPlace {
  std::weak_ptr<Capture> capture;
  // How many of each stream's nodes come before it.
  std::map<musaStream_t, size_t> seen;
};

// Nothing unless the stream is capturing. Then, the result of adding the work to its graph.
std::optional<musaError_t> capture_work(musaStream_t stream, Work& work);
std::optional<CapturedPlace> capture_place(musaStream_t stream);
// Nothing unless the stream is capturing or the place is in a capture, which the stream then joins.
std::optional<musaError_t> capture_wait(musaStream_t stream, const std::optional<CapturedPlace>& place);

// Each of these is an error that spoils the captures concerned, if there are any.
musaError_t refuse_if_capturing(musaStream_t stream);
musaError_t refuse_if_device_is_capturing(int device);
// For calls that act at once where a graph would need them at replay, such as allocations.
musaError_t refuse_if_unsafe();

musaError_t begin_capture(musaStream_t stream, int device, musaStreamCaptureMode mode);
// The work in the order of its launches, which respects every wait.
musaError_t end_capture(musaStream_t stream, std::vector<Work>& nodes);

}  // namespace musa::emulator
