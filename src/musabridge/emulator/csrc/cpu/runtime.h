// Between the files of the CPU runtime.
#pragma once

#include "cards.h"
#include "queue.h"
#include "tracing.h"

namespace musa::emulator {

// A row of core/cards.py.
struct Card {
  const char* name;
  int major, minor, warp_size;
  size_t shared_kib, most_shared_kib;
};

// Not null once `enter` has succeeded.
const Card* played_card();
// Begins a call that needs a context. From the first one on, the device mask is fixed.
musaError_t enter();
int visible_devices();
int current_device();
Usage& usage_of(int device);

musaError_t launch(musaStream_t stream, Work work, const Activity& activity);
// If this thread's next step is to wait for the stream, Ctrl-C cannot end that wait before `work` has run:
// the caller would free memory that is still in use.
musaError_t launch_on_host_memory(musaStream_t stream, Work work, const Activity& activity);
// Waits for every stream of the device, or with -1 of all devices.
void drain(int device);
// Completes the peer copies that the fault `late_peer_copy` holds back.
void land_peer_copies(int device);

// During a trace, reports this call and lets the activities inside the work report themselves.
Work traced(Work work, Activity::Kind kind, int device, uint32_t stream);
// As `run_on_device`, and reports the activity if its launch was traced.
void run_as(const Activity& activity, const Work& work);

}  // namespace musa::emulator
