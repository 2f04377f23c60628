#pragma once
#pragma GCC system_header

#include "../../../../../include/musabridge/blob.h"

#include_next <torch/csrc/stable/ops.h>

#define MUSABRIDGE_STABLE_OVERLAY 210

namespace torch::stable {

template <class Deleter, class = std::enable_if_t<std::is_invocable_v<Deleter, void*>>>
Tensor from_blob(void* data, headeronly::IntHeaderOnlyArrayRef sizes,
                 headeronly::IntHeaderOnlyArrayRef strides, Device device, headeronly::ScalarType dtype,
                 Deleter deleter, int64_t storage_offset = 0,
                 headeronly::Layout layout = headeronly::Layout::Strided) {
  return Tensor(
      musabridge::wrap_blob(data, sizes, strides, device, dtype, std::move(deleter), storage_offset, layout));
}

}  // namespace torch::stable
