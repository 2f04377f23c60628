// The supplement as Python sees it.
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "routing/csrc/bindings.h"
#include "supplement.h"

PYBIND11_MODULE(_musabridge_supplement, module) {
  using namespace musabridge;
  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  py::register_local_exception_translator(
      [](std::exception_ptr error) { torch::translate_exception_to_python(error); });
  bind_router(module);
  py::class_<Kernels>(module, "Kernels", py::module_local())
      .def(py::init())
      .def("route_the_rest", &Kernels::route_the_rest)
      .def("route_other_types",
           [](Kernels& kernels, const std::string& names, const std::vector<std::string>& dtypes,
              const std::string& needed_flag) {
             std::vector<at::ScalarType> types;
             for (const std::string& name : dtypes) types.push_back(c10::getStringToDtypeMap().at(name));
             return route_other_types(kernels, names, types, needed_flag);
           })
      .def("check_indices", check_indices)
      .def("replace_autocast", &Kernels::replace_autocast)
      .def("remove", &Kernels::remove);
  module.def("set_capture_query", set_capture_query);
  module.def("raise_failed_checks", raise_failed_checks);
  module.def("prepare_checks", prepare_checks, WithoutGil());
  module.def("devices_in_doubt", devices_in_doubt);
  module.def("forget_failed_checks", forget_failed_checks);
  module.def("settle_checks_at_exit", settle_checks_at_exit);
}
