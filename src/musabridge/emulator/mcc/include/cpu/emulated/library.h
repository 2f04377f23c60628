// How the emulated libraries compute: as kernels, so in stream order and in graphs too.
#pragma once

#include <musa_emulated_kernels.h>

namespace musa_emulated {

// Queues `body(index)` for each index below `count`.
template <class Body>
musaError_t enqueue(const char* name, musaStream_t stream, size_t count, const Body& body) {
  if (count == 0) return musaSuccess;
  Launch launch(count, 1, 0, stream);
  submit({name, 1, 0, new Body(body),
          [](const void* closure) { Body (*static_cast<const Body*>(closure))(builtins::blockIdx.x); },
          [](void* closure) { delete static_cast<Body*>(closure); }});
  return launch.result;
}

}  // namespace musa_emulated
