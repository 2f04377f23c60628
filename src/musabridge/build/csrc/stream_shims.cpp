// Written against torch_musa's C++ names, so that it serves torch_musa before 2.11 and our backend alike.
#include <torch_musa/csrc/aten/musa/MUSAContextLight.h>
#include <torch_musa/csrc/core/MUSAStream.h>

#include <cstdlib>
#include <cstring>

#include "../include/musabridge/stream_shims.h"
#include "status.h"

MUSABRIDGE_SHIM AOTITorchError torch_get_current_musa_blas_handle([[maybe_unused]] void** handle) {
#if __has_include(<mublas.h>)
  return musabridge::status_of([&] { *handle = at::musa::getCurrentMUSABlasHandle(); });
#else
  return musabridge::status_of(
      [] { TORCH_CHECK(false, "This MUSA SDK has no muBLAS, so there is no handle for it"); });
#endif
}

MUSABRIDGE_SHIM AOTITorchError torch_set_current_musa_stream(void* stream, int32_t device) {
  return musabridge::status_of([&] {
    c10::musa::setCurrentMUSAStream(
        c10::musa::getStreamFromExternal(static_cast<musaStream_t>(stream), device));
  });
}

MUSABRIDGE_SHIM AOTITorchError torch_get_musa_stream_from_pool(bool is_high_priority, int32_t device,
                                                               void** stream) {
  return musabridge::status_of(
      [&] { *stream = c10::musa::getStreamFromPool(is_high_priority, device).stream(); });
}

MUSABRIDGE_SHIM AOTITorchError torch_musa_stream_synchronize(void* stream, int32_t device) {
  return musabridge::status_of(
      [&] { c10::musa::getStreamFromExternal(static_cast<musaStream_t>(stream), device).synchronize(); });
}

MUSABRIDGE_SHIM AOTITorchError torch_c10_musa_check_msg(int32_t error, const char* file, const char* function,
                                                        uint32_t line, bool, char** message) {
  *message = nullptr;
  return musabridge::status_of([&] {
    if (error == musaSuccess) return;
    (void)musaGetLastError();  // Or the next launch would be blamed too.
    const char* cause = musaGetErrorString(static_cast<musaError_t>(error));
    *message = strdup(c10::str("MUSA error: ", cause, " (", function, " at ", file, ":", line, ")").c_str());
  });
}

MUSABRIDGE_SHIM void torch_c10_musa_free_error_msg(char* message) { std::free(message); }
