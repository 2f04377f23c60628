// Sends a few calls of one of torch's built-in functions to Python. The function stays the same object, by
// which Dynamo, TorchScript and the default device know it, and its other calls stay as quick.
#include <torch/csrc/autograd/python_variable.h>

#include "redirect.h"

namespace musabridge::redirect {
namespace {

using Condition = bool (*)(PyObject* args, PyObject* kwargs);

PyObject* first_argument(PyObject* args, PyObject* kwargs) {
  if (PyTuple_GET_SIZE(args) > 0) return PyTuple_GET_ITEM(args, 0);
  for (const char* name : {"data", "obj", "input"}) {
    if (PyObject* found = kwargs ? PyDict_GetItemString(kwargs, name) : nullptr) return found;
  }
  return Py_None;
}

bool takes_cuda_array(PyObject* args, PyObject* kwargs) {
  static PyObject* const name = PyUnicode_InternFromString("__cuda_array_interface__");
  PyObject* data = first_argument(args, kwargs);
  return !PyList_CheckExact(data) && !THPVariable_Check(data) && PyObject_HasAttr(data, name);
}

bool takes_half_on_gpu(PyObject* args, PyObject* kwargs) {
  PyObject* data = first_argument(args, kwargs);
  if (!THPVariable_Check(data)) return false;
  const at::Tensor& tensor = THPVariable_Unpack(data);
  return c10::toRealValueType(tensor.scalar_type()) == at::kHalf && tensor.is_privateuseone();
}

bool names_cuda(PyObject*, PyObject* kwargs) {
  PyObject* device = kwargs ? PyDict_GetItemString(kwargs, "device") : nullptr;
  return device && PyUnicode_Check(device) && py::handle(device).cast<std::string_view>().starts_with("cuda");
}

const std::map<std::string, Condition> kConditions = {{"takes_cuda_array", takes_cuda_array},
                                                      {"takes_half_on_gpu", takes_half_on_gpu},
                                                      {"names_cuda", names_cuda}};

struct Interception {
  PyCFunction original = nullptr;
  Condition applies = nullptr;
  PyObject* handler = nullptr;
  bool is_method = false, is_in_use = false;
};
constexpr size_t kMostInterceptions = 32;
std::array<Interception, kMostInterceptions> interceptions;

template <class To, class From>
To function_cast(From function) {
  return reinterpret_cast<To>(reinterpret_cast<void*>(function));
}

PyObject* call(const Interception& own, PyObject* self, PyObject* args, PyObject* kwargs) {
  try {
    if (own.applies(args, kwargs)) {
      py::list all(py::reinterpret_borrow<py::tuple>(args));
      if (own.is_method) all.insert(0, py::handle(self));
      return PyObject_Call(own.handler, py::tuple(all).ptr(), kwargs);
    }
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
  return function_cast<PyCFunctionWithKeywords>(own.original)(self, args, kwargs);
}

// A C function is not told which object it was called through, so each needs an entry of its own.
template <size_t place>
PyObject* entry(PyObject* self, PyObject* args, PyObject* kwargs) {
  return call(interceptions[place], self, args, kwargs);
}

template <size_t... places>
PyCFunction entry_at(size_t place, std::index_sequence<places...>) {
  return function_cast<PyCFunction>(std::array{entry<places>...}.at(place));
}

Undo intercept(py::handle function, const std::string& condition, py::object handler) {
  const bool is_method = Py_IS_TYPE(function.ptr(), &PyMethodDescr_Type);
  PyMethodDef* definition = nullptr;
  if (is_method) definition = reinterpret_cast<PyMethodDescrObject*>(function.ptr())->d_method;
  if (PyCFunction_Check(function.ptr()))
    definition = reinterpret_cast<PyCFunctionObject*>(function.ptr())->m_ml;
  if (!definition || (definition->ml_flags & ~METH_STATIC) != (METH_VARARGS | METH_KEYWORDS))
    throw py::type_error(c10::str(std::string(py::repr(function)), " is no longer torch's own"));

  size_t place = 0;
  while (interceptions.at(place).is_in_use) ++place;
  Interception& own = interceptions[place];
  own = {definition->ml_meth, kConditions.at(condition), handler.release().ptr(), is_method, true};
  definition->ml_meth = entry_at(place, std::make_index_sequence<kMostInterceptions>());
  return [definition, &own] {
    definition->ml_meth = own.original;
    own.is_in_use = false;
    Py_CLEAR(own.handler);
  };
}

}  // namespace

void bind_interception(py::module_& module) { module.def("intercept", intercept); }

}  // namespace musabridge::redirect
