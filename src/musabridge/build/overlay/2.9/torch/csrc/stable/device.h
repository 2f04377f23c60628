#pragma once

#include <c10/core/Device.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/c/shim.h>
#include <torch/headeronly/core/DeviceType.h>
#include <torch/headeronly/util/Exception.h>

#include <string>

namespace torch::stable {

using accelerator::DeviceIndex;
using headeronly::DeviceType;

class Device {
 public:
  Device(DeviceType type, DeviceIndex index = -1) : type_(type), index_(index) {}
  Device(const std::string& name) : Device(c10::Device(name).type(), c10::Device(name).index()) {}

  DeviceType type() const noexcept { return type_; }
  DeviceIndex index() const noexcept { return index_; }
  bool has_index() const noexcept { return index_ != -1; }
  void set_index(DeviceIndex index) { index_ = index; }

  bool is_cpu() const noexcept { return type_ == DeviceType::CPU; }
  bool is_privateuseone() const noexcept { return type_ == DeviceType::PrivateUse1; }
  // True on MUSA too, for the sake of headers that are not ported.
  bool is_cuda() const noexcept { return type_ == DeviceType::CUDA || is_privateuseone(); }

  bool operator==(const Device& other) const noexcept {
    return type_ == other.type_ && index_ == other.index_;
  }
  bool operator!=(const Device& other) const noexcept { return !(*this == other); }

 private:
  DeviceType type_;
  DeviceIndex index_;
};

}  // namespace torch::stable
