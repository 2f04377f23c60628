// The C functions that every torch_musa has, for our backend.
#include <torch_musa/csrc/core/MUSACachingAllocator.h>
#include <torch_musa/csrc/core/MUSAGuard.h>

#include "status.h"

using musabridge::status_of;

struct MUSAGuardOpaque : c10::musa::MUSAGuard {
  using MUSAGuard::MUSAGuard;
};

struct MUSAStreamGuardOpaque : c10::musa::MUSAStreamGuard {
  using MUSAStreamGuard::MUSAStreamGuard;
};

AOTITorchError aoti_torch_create_musa_guard(int32_t device, MUSAGuardHandle* guard) {
  return status_of([&] { *guard = new MUSAGuardOpaque(static_cast<c10::DeviceIndex>(device)); });
}

AOTITorchError aoti_torch_musa_guard_set_index(MUSAGuardHandle guard, int32_t device) {
  return status_of([&] { guard->set_index(device); });
}

AOTITorchError aoti_torch_delete_musa_guard(MUSAGuardHandle guard) {
  return status_of([&] { delete guard; });
}

AOTITorchError aoti_torch_create_musa_stream_guard(void* stream, int32_t device,
                                                   MUSAStreamGuardHandle* guard) {
  return status_of([&] {
    *guard = new MUSAStreamGuardOpaque(
        c10::musa::getStreamFromExternal(static_cast<musaStream_t>(stream), device));
  });
}

AOTITorchError aoti_torch_delete_musa_stream_guard(MUSAStreamGuardHandle guard) {
  return status_of([&] { delete guard; });
}

AOTITorchError aoti_torch_get_current_musa_stream(int32_t device, void** stream) {
  return status_of([&] { *stream = c10::musa::getCurrentMUSAStream(device).stream(); });
}

AOTITorchError aoti_torch_musa_caching_allocator_raw_alloc(uint64_t bytes, void** pointer) {
  return status_of([&] { *pointer = bytes ? c10::musa::MUSACachingAllocator::raw_alloc(bytes) : nullptr; });
}

AOTITorchError aoti_torch_musa_caching_allocator_raw_delete(void* pointer) {
  return status_of([&] {
    if (pointer) c10::musa::MUSACachingAllocator::raw_delete(pointer);
  });
}
