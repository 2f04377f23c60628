#pragma once

#include <torch/csrc/stable/device.h>
#include <torch/headeronly/core/Layout.h>
#include <torch/headeronly/core/MemoryFormat.h>
#include <torch/headeronly/core/ScalarType.h>
#include <torch/headeronly/util/HeaderOnlyArrayRef.h>
#include <torch/headeronly/util/shim_utils.h>

#include <memory>

namespace torch::stable {

using headeronly::IntHeaderOnlyArrayRef;
using headeronly::Layout;
using headeronly::ScalarType;

namespace detail {
void set_requires_grad(AtenTensorHandle tensor, bool requires_grad);
}

class Tensor {
 public:
  Tensor() : Tensor(undefined()) {}
  // Takes the handle over.
  explicit Tensor(AtenTensorHandle handle) : handle_(handle, aoti_torch_delete_tensor_object) {}

  AtenTensorHandle get() const { return handle_.get(); }
  bool defined() const { return ask(aoti_torch_is_defined); }

  void* data_ptr() const { return ask(aoti_torch_get_data_ptr); }
  void* mutable_data_ptr() const { return data_ptr(); }
  const void* const_data_ptr() const { return data_ptr(); }

  template <class T>
  T* mutable_data_ptr() const {
    const ScalarType wanted = headeronly::CppTypeToScalarType<std::remove_cv_t<T>>::value;
    STD_TORCH_CHECK(scalar_type() == wanted, "expected scalar type ", c10::toString(wanted), " but found ",
                    c10::toString(scalar_type()));
    return static_cast<T*>(data_ptr());
  }

  template <class T>
  const T* const_data_ptr() const {
    return mutable_data_ptr<T>();
  }

  int64_t dim() const { return ask(aoti_torch_get_dim); }
  int64_t numel() const { return ask(aoti_torch_get_numel); }
  int64_t storage_offset() const { return ask(aoti_torch_get_storage_offset); }
  IntHeaderOnlyArrayRef sizes() const { return {ask(aoti_torch_get_sizes), static_cast<size_t>(dim())}; }
  IntHeaderOnlyArrayRef strides() const { return {ask(aoti_torch_get_strides), static_cast<size_t>(dim())}; }
  int64_t size(int64_t dimension) const { return ask(aoti_torch_get_size, dimension); }
  int64_t stride(int64_t dimension) const { return ask(aoti_torch_get_stride, dimension); }
  bool is_contiguous() const { return ask(aoti_torch_is_contiguous); }

  // The overlay is compiled against the torch that it runs on, so the shims' numbers are c10's.
  ScalarType scalar_type() const { return static_cast<ScalarType>(ask(aoti_torch_get_dtype)); }
  Layout layout() const { return static_cast<Layout>(ask(aoti_torch_get_layout)); }
  size_t element_size() const { return c10::elementSize(scalar_type()); }

  Device device() const {
    return {static_cast<DeviceType>(ask(aoti_torch_get_device_type)), get_device_index()};
  }
  DeviceIndex get_device_index() const { return ask(aoti_torch_get_device_index); }
  int8_t get_device() const { return static_cast<int8_t>(get_device_index()); }
  bool is_cpu() const { return device().is_cpu(); }
  bool is_cuda() const { return device().is_cuda(); }
  bool is_privateuseone() const { return device().is_privateuseone(); }

  const Tensor& set_requires_grad(bool requires_grad) const {
    detail::set_requires_grad(get(), requires_grad);
    return *this;
  }

 private:
  static AtenTensorHandle undefined() {
    AtenTensorHandle handle = nullptr;
    TORCH_ERROR_CODE_CHECK(aoti_torch_new_uninitialized_tensor(&handle));
    return handle;
  }

  template <class Answer>
  Answer ask(AOTITorchError (*shim)(AtenTensorHandle, Answer*)) const {
    Answer answer{};
    TORCH_ERROR_CODE_CHECK(shim(get(), &answer));
    return answer;
  }

  int64_t ask(AOTITorchError (*shim)(AtenTensorHandle, int64_t, int64_t*), int64_t dimension) const {
    int64_t answer = 0;
    TORCH_ERROR_CODE_CHECK(shim(get(), dimension, &answer));
    return answer;
  }

  std::shared_ptr<AtenTensorOpaque> handle_;
};

}  // namespace torch::stable

#include <torch/csrc/stable/stableivalue_conversions.h>
