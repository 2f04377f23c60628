// Between the files of the NVIDIA runtime. Handles, flags and error numbers are the same on both sides.
#pragma once

#include <cuda_runtime_api.h>

#include "../common.h"

namespace musa::emulator {

inline musaError_t translate(cudaError_t error) { return remember(static_cast<musaError_t>(error)); }
musaError_t enter();
musaError_t after_launch(musaStream_t stream);

}  // namespace musa::emulator

#define FORWARD(name, parameters, arguments) \
  musaError_t musa##name parameters {        \
    RETURN_IF_FAILED(enter());               \
    return translate(cuda##name arguments);  \
  }

#define FORWARD_LAUNCH(name, parameters, arguments)    \
  musaError_t musa##name parameters {                  \
    RETURN_IF_FAILED(enter());                         \
    RETURN_IF_FAILED(translate(cuda##name arguments)); \
    return after_launch(stream);                       \
  }
