#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>

#include "group.h"

namespace musabridge::mccl {
namespace {

// torch sends a sparse tensor to a group only from the CPU and CUDA.
void as_if_dense(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), stack);
}

}  // namespace
}  // namespace musabridge::mccl

TORCH_LIBRARY_IMPL(c10d, SparsePrivateUse1, library) {
  library.impl("allreduce_", torch::CppFunction::makeFromBoxedFunction<&musabridge::mccl::as_if_dense>());
}

PYBIND11_MODULE(_musabridge_mccl, module) {
  using namespace musabridge::mccl;
  using WithoutGil = py::call_guard<py::gil_scoped_release>;

  py::class_<Settings>(module, "Settings")
      .def(py::init<int, bool, bool, bool, bool>(), py::arg("usual_device"), py::arg("is_high_priority"),
           py::arg("waits_block_host"), py::arg("refuses_nan"), py::arg("ends_process"));
  py::class_<Group, c10d::Backend, c10::intrusive_ptr<Group>>(module, "ProcessGroupMCCL")
      .def(py::init<c10::intrusive_ptr<c10d::Store>, int, int, milliseconds, std::string, Settings>())
      .def_property_readonly("options", &Group::getBackendOptions)
      .def("_set_default_timeout", &Group::setTimeout)
      .def("get_error", &Group::getError);
  module.def("finish_at_exit", finish_at_exit, WithoutGil());
}
