// Runtime calls that extensions make and the backend does not, in terms of those that it does.
#pragma once

#include <musa_runtime_api.h>

template <class T>
musaError_t musaHostAlloc(T** pointer, size_t bytes, unsigned flags) {
  return musaHostAlloc(reinterpret_cast<void**>(pointer), bytes, flags);
}

template <class T>
musaError_t musaHostGetDevicePointer(T** on_device, void* on_host, unsigned flags) {
  return musaHostGetDevicePointer(reinterpret_cast<void**>(on_device), on_host, flags);
}

// Earlier than the stream needs it, and freed once the device is idle.
template <class T>
musaError_t musaMallocAsync(T** pointer, size_t bytes, musaStream_t) {
  return musaMalloc(pointer, bytes);
}

inline musaError_t musaFreeAsync(void* pointer, musaStream_t) { return musaFree(pointer); }

inline musaError_t musaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                                     size_t width, size_t height, musaMemcpyKind kind,
                                     musaStream_t stream = nullptr) {
  musaError_t error = musaSuccess;
  for (size_t row = 0; row < height && !error; ++row) {
    error = musaMemcpyAsync(static_cast<char*>(to) + row * to_pitch,
                            static_cast<const char*>(from) + row * from_pitch, width, kind, stream);
  }
  return error;
}

inline musaError_t musaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                                size_t height, musaMemcpyKind kind) {
  const musaError_t error = musaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind);
  return error ? error : musaStreamSynchronize(nullptr);
}
