// torch's C interface, and the MUSA functions that torch_musa adds to it.
#pragma once
#pragma GCC system_header

#include_next <torch/csrc/inductor/aoti_torch/c/shim.h>

using MUSAGuardHandle = struct MUSAGuardOpaque*;
using MUSAStreamGuardHandle = struct MUSAStreamGuardOpaque*;

extern "C" {
AOTITorchError aoti_torch_create_musa_guard(int32_t device, MUSAGuardHandle* guard);
AOTITorchError aoti_torch_musa_guard_set_index(MUSAGuardHandle guard, int32_t device);
AOTITorchError aoti_torch_delete_musa_guard(MUSAGuardHandle guard);
AOTITorchError aoti_torch_create_musa_stream_guard(void* stream, int32_t device,
                                                   MUSAStreamGuardHandle* guard);
AOTITorchError aoti_torch_delete_musa_stream_guard(MUSAStreamGuardHandle guard);
AOTITorchError aoti_torch_get_current_musa_stream(int32_t device, void** stream);
AOTITorchError aoti_torch_musa_caching_allocator_raw_alloc(uint64_t bytes, void** pointer);
AOTITorchError aoti_torch_musa_caching_allocator_raw_delete(void* pointer);
}

#include <musabridge/stream_shims.h>
