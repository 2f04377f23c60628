// Between the files of the Python module.
#pragma once

#include <pybind11/pybind11.h>

namespace musabridge {

namespace py = pybind11;
using namespace py::literals;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

void bind_history(py::module_& module);
void bind_sharing(py::module_& module);

}  // namespace musabridge
