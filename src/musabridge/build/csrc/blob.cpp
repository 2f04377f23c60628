#include <ATen/ops/from_blob.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "../include/musabridge/blob.h"
#include "status.h"

MUSABRIDGE_SHIM AtenTensorHandle musabridge::tensor_over(const Blob& blob,
                                                         std::function<void(void*)> deleter) {
  const c10::Device device(static_cast<c10::DeviceType>(blob.device_type), blob.device_index);
  const auto options = at::device(device)
                           .dtype(static_cast<c10::ScalarType>(blob.dtype))
                           .layout(static_cast<c10::Layout>(blob.layout));
  auto maker = at::for_blob(blob.data, {blob.sizes, blob.dimensions});
  maker.strides(at::IntArrayRef(blob.strides, blob.dimensions)).storage_offset(blob.storage_offset);
  maker.options(options).deleter(std::move(deleter));
  // Without an index, torch asks the runtime where the pointer lies. Mapped host memory lies on no device.
  if (device.has_index()) {
    maker.target_device(device);
  } else if (device.is_privateuseone()) {
    maker.target_device(c10::impl::getDeviceGuardImpl(device.type())->getDevice());
  }
  return reinterpret_cast<AtenTensorHandle>(new at::Tensor(maker.make_tensor()));
}
