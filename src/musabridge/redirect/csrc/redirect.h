// The redirect's native part. It needs torch's headers alone, and works on any provider of `musa`.
#pragma once

#include <c10/core/Device.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace musabridge::redirect {

namespace py = pybind11;

constexpr c10::DeviceType kMusa = c10::DeviceType::PrivateUse1;

// Every function that changes torch returns the way back.
using Undo = py::cpp_function;

inline c10::Device redirected(c10::Device device) {
  return device.is_cuda() ? c10::Device(kMusa, device.index()) : device;
}

inline std::optional<c10::Device> redirected(std::optional<c10::Device> device) {
  return device ? std::optional(redirected(*device)) : device;
}

// Whether the Python code that is running is CUDA-only.
bool caller_sees_cuda();

void bind_dispatcher(py::module_& module);
void bind_views(py::module_& module);
void bind_objects(py::module_& module);
void bind_interception(py::module_& module);

}  // namespace musabridge::redirect
