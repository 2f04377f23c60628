// Which of the two views a piece of Python code gets, decided by the name of its module.
#include "redirect.h"

namespace musabridge::redirect {
namespace {

// Maps a module's name to whether it sees CUDA. The dictionary fills itself through `__missing__`.
PyObject* answers = nullptr;

// A module that is run with -m, or run again by multiprocessing, has its own name only in its spec.
py::object module_name(PyObject* globals) {
  static PyObject* const name_key = PyUnicode_InternFromString("__name__");
  static PyObject* const spec_key = PyUnicode_InternFromString("__spec__");
  static PyObject* const main = PyUnicode_InternFromString("__main__");
  PyObject* name = PyDict_GetItem(globals, name_key);
  if (!name || !PyUnicode_Check(name)) return py::none();
  if (name != main && PyUnicode_CompareWithASCIIString(name, "__main__") &&
      PyUnicode_CompareWithASCIIString(name, "__mp_main__"))
    return py::reinterpret_borrow<py::object>(name);
  PyObject* spec = PyDict_GetItem(globals, spec_key);
  if (!spec || spec == Py_None) return py::reinterpret_borrow<py::object>(main);
  return py::getattr(spec, "name", main);
}

bool sees_cuda(PyObject* globals) {
  // With no Python frame, the caller is torch's C++.
  if (!globals || !answers) return false;
  const py::object module = module_name(globals);
  PyObject* name = module.ptr();
  if (PyObject* known = PyDict_GetItem(answers, name)) return known == Py_True;
  const auto answer = py::reinterpret_steal<py::object>(PyObject_GetItem(answers, name));
  if (!answer) PyErr_WriteUnraisable(answers);
  return answer.ptr() == Py_True;
}

}  // namespace

bool caller_sees_cuda() { return sees_cuda(PyEval_GetGlobals()); }

void bind_views(py::module_& module) {
  module.def("set_views", [](std::optional<py::dict> by_module) {
    Py_XSETREF(answers, by_module ? by_module->release().ptr() : nullptr);
  });
  module.def("module_name", [](const py::dict& globals) { return module_name(globals.ptr()); });
  module.def("sees_cuda", [](const py::dict& globals) { return sees_cuda(globals.ptr()); });
}

}  // namespace musabridge::redirect
