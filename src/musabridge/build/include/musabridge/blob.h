// from_blob with a deleter, which torch's C interface has only from 2.11 on.
#pragma once

#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <cstddef>
#include <functional>
#include <memory>

namespace musabridge {

struct Blob {
  void* data;
  size_t dimensions;
  const int64_t *sizes, *strides;
  int64_t storage_offset;
  int device_type, device_index, dtype, layout;
};

AtenTensorHandle tensor_over(const Blob& blob, std::function<void(void*)> deleter);

template <class Ints, class Device, class ScalarType, class Deleter, class Layout>
AtenTensorHandle wrap_blob(void* data, Ints sizes, Ints strides, Device device, ScalarType dtype,
                           Deleter deleter, int64_t storage_offset, Layout layout) {
  const Blob blob = {data,
                     sizes.size(),
                     sizes.data(),
                     strides.data(),
                     storage_offset,
                     static_cast<int>(device.type()),
                     device.index(),
                     static_cast<int>(dtype),
                     static_cast<int>(layout)};
  // Shared, because std::function copies and a deleter may only move.
  return tensor_over(
      blob, [shared = std::make_shared<Deleter>(std::move(deleter))](void* freed) { (*shared)(freed); });
}

}  // namespace musabridge
