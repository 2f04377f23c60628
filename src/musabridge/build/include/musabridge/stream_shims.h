// The C functions that torch_musa has from 2.11 on. Elsewhere, csrc/stream_shims.cpp defines them.
#pragma once

#include <stdint.h>

extern "C" {
int32_t torch_get_current_musa_blas_handle(void** handle);
int32_t torch_set_current_musa_stream(void* stream, int32_t device);
int32_t torch_get_musa_stream_from_pool(bool is_high_priority, int32_t device, void** stream);
int32_t torch_musa_stream_synchronize(void* stream, int32_t device);
// Leaves `message` null on success. The caller frees any other.
int32_t torch_c10_musa_check_msg(int32_t error, const char* file, const char* function, uint32_t line,
                                 bool include_device_assertions, char** message);
void torch_c10_musa_free_error_msg(char* message);
}
