// Which of the two views a piece of Python code gets, decided by the `__name__` of its module.
#include "redirect.h"

namespace musabridge::redirect {
namespace {

// From a module's name to its answer. It fills itself through `__missing__`.
PyObject* answers = nullptr;

bool sees_cuda(PyObject* globals) {
  static PyObject* const key = PyUnicode_InternFromString("__name__");
  // With no Python frame, the caller is torch's C++.
  if (!globals || !answers) return false;
  PyObject* name = PyDict_GetItem(globals, key);
  if (!name || !PyUnicode_Check(name)) name = Py_None;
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
  module.def("sees_cuda", [](const py::dict& globals) { return sees_cuda(globals.ptr()); });
}

}  // namespace musabridge::redirect
