// Changes to torch's Python objects that Python cannot make, or cannot make cheaply. The classes stay.
#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/autograd/python_variable.h>

#include "redirect.h"

namespace musabridge::redirect {
namespace {

c10::Device& device_in(PyObject* self) { return reinterpret_cast<THPDevice*>(self)->device; }

PyTypeObject* as_type(py::handle type) { return reinterpret_cast<PyTypeObject*>(type.ptr()); }

py::object checked(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

getter original_getter(PyTypeObject* type, const char* name) {
  const py::object descriptor = py::handle(reinterpret_cast<PyObject*>(type)).attr(name);
  if (!Py_IS_TYPE(descriptor.ptr(), &PyGetSetDescr_Type))
    throw py::attribute_error(c10::str(name, " is no longer torch's own"));
  return reinterpret_cast<PyGetSetDescrObject*>(descriptor.ptr())->d_getset->get;
}

template <class Slot>
Undo swap_slot(Slot& slot, Slot& original, std::type_identity_t<Slot> replacement) {
  original = std::exchange(slot, replacement);
  return [&] { slot = original; };
}

// "cuda:1" becomes "musa:1"; anything else is returned as it is.
py::object renamed(py::handle argument) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_Check(argument.ptr()) ? PyUnicode_AsUTF8AndSize(argument.ptr(), &size) : "";
  if (!text) PyErr_Clear();
  const std::string_view name(text ? text : "", text ? size : 0);
  if (name != "cuda" && !name.starts_with("cuda:")) return py::reinterpret_borrow<py::object>(argument);
  return py::str("musa" + std::string(name.substr(4)));
}

newfunc original_device_new;

PyObject* device_new(PyTypeObject* type, PyObject* args, PyObject* kwargs) {
  PyObject* self = original_device_new(type, args, kwargs);
  if (self) device_in(self) = redirected(device_in(self));
  return self;
}

// For classes whose constructor takes a device first, or by keyword.
template <int>
struct Constructor {
  static inline newfunc original;

  static PyObject* construct(PyTypeObject* type, PyObject* args, PyObject* kwargs) {
    py::object own_args = py::reinterpret_borrow<py::object>(args),
               own_kwargs = py::reinterpret_borrow<py::object>(kwargs);
    if (PyTuple_GET_SIZE(args) > 0) {
      py::list items(own_args);
      items[0] = renamed(items[0]);
      own_args = py::tuple(items);
    }
    if (PyObject* device = kwargs ? PyDict_GetItemString(kwargs, "device") : nullptr) {
      own_kwargs = own_kwargs.attr("copy")();
      own_kwargs["device"] = renamed(device);
    }
    return original(type, own_args.ptr(), own_kwargs.ptr());
  }

  static Undo install(py::handle type) { return swap_slot(as_type(type)->tp_new, original, construct); }
};

getter original_device_type;

PyObject* device_type(PyObject* self, void* closure) {
  static PyObject *const cuda = PyUnicode_InternFromString("cuda"), *const musa =
                                                                        PyUnicode_InternFromString("musa");
  if (device_in(self).type() != kMusa) return original_device_type(self, closure);
  return Py_NewRef(caller_sees_cuda() ? cuda : musa);
}

reprfunc original_device_str;

PyObject* device_str(PyObject* self) {
  const c10::Device device = device_in(self);
  if (device.type() != kMusa || !caller_sees_cuda()) return original_device_str(self);
  return device.has_index() ? PyUnicode_FromFormat("cuda:%d", int{device.index()})
                            : PyUnicode_FromString("cuda");
}

getter original_is_cuda;

PyObject* is_cuda(PyObject* self, void* closure) {
  PyObject* answer = original_is_cuda(self, closure);
  try {
    if (answer == Py_False && THPVariable_Unpack(self).is_privateuseone())
      Py_SETREF(answer, Py_NewRef(Py_True));
  } catch (const std::exception&) {
    // A subclass that answered for itself, and has no device to ask.
  }
  return answer;
}

PyObject *original_tensor_type, *legacy_tensor_type;

// `x.type(dtype)` names no GPU, and does not pay for a trip through Python.
PyObject* tensor_type(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  c10::SmallVector<PyObject*, 4> all = {self};
  all.append(args, args + count + (keywords ? PyTuple_GET_SIZE(keywords) : 0));
  return PyObject_Vectorcall(count > 0 && THPDtype_Check(args[0]) ? original_tensor_type : legacy_tensor_type,
                             all.data(), count + 1, keywords);
}

// `self` holds a function that takes a device type first, and how many arguments it has without one.
PyObject* call_with_device_type(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  static PyObject* const musa = PyUnicode_InternFromString("musa");
  c10::SmallVector<PyObject*, 4> all(args, args + count + (keywords ? PyTuple_GET_SIZE(keywords) : 0));
  for (PyObject*& argument : all) {
    if (PyUnicode_Check(argument) && PyUnicode_CompareWithASCIIString(argument, "cuda") == 0) argument = musa;
  }
  if (std::ssize(all) == PyLong_AsSsize_t(PyTuple_GET_ITEM(self, 1))) {
    all.insert(all.begin(), musa);
    ++count;
  }
  return PyObject_Vectorcall(PyTuple_GET_ITEM(self, 0), all.data(), count, keywords);
}

// Leaked: a function object refers to its definition for life.
PyMethodDef* fast_method(const std::string& name,
                         PyObject* (*function)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*)) {
  return new PyMethodDef{strdup(name.c_str()),
                         reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function)),
                         METH_FASTCALL | METH_KEYWORDS, nullptr};
}

}  // namespace

void bind_objects(py::module_& module) {
  module.def("redirect_device_constructor",
             [] { return swap_slot(THPDeviceType.tp_new, original_device_new, device_new); });
  module.def("redirect_generator_constructor", Constructor<0>::install);
  module.def("redirect_stream_constructor", Constructor<1>::install);
  module.def("redirect_event_constructor", Constructor<2>::install);
  module.def("redirect_device_str",
             [] { return swap_slot(THPDeviceType.tp_str, original_device_str, device_str); });

  module.def("set_device_attribute", [](const py::str& name, const py::object& value) {
    py::handle(THPDeviceType.tp_dict)[name] = value;
    PyType_Modified(&THPDeviceType);
  });
  module.def("device_type_descriptor", [] {
    static PyGetSetDef definition = {"type", device_type, nullptr, nullptr, nullptr};
    original_device_type = original_getter(&THPDeviceType, "type");
    return checked(PyDescr_NewGetSet(&THPDeviceType, &definition));
  });
  module.def("is_cuda_descriptor", [](py::handle base) {
    static PyGetSetDef definition = {"is_cuda", is_cuda, nullptr, nullptr, nullptr};
    original_is_cuda = original_getter(as_type(base), "is_cuda");
    return checked(PyDescr_NewGetSet(as_type(base), &definition));
  });
  module.def("tensor_type_method", [](py::handle base, py::object for_legacy_types) {
    original_tensor_type = py::object(base.attr("type")).release().ptr();
    legacy_tensor_type = for_legacy_types.release().ptr();
    return checked(PyDescr_NewMethod(as_type(base), fast_method("type", tensor_type)));
  });
  module.def("with_device_type_redirected", [](const py::object& function, int arguments_without_one) {
    return checked(PyCFunction_NewEx(fast_method(py::str(function.attr("__name__")), call_with_device_type),
                                     py::make_tuple(function, arguments_without_one).ptr(),
                                     py::str("torch").ptr()));
  });
}

}  // namespace musabridge::redirect

PYBIND11_MODULE(_musabridge_redirect, module) {
  musabridge::redirect::bind_dispatcher(module);
  musabridge::redirect::bind_views(module);
  musabridge::redirect::bind_objects(module);
  musabridge::redirect::bind_interception(module);
}
