"""Makes traced code take the branches that it takes when run eagerly."""

import operator
import sys
from collections.abc import Callable
from typing import Any

import torch

from musabridge.core import capabilities
from musabridge.core.legacy_types import LegacyType
from musabridge.patching import Journal, patch
from musabridge.redirect.compiler import generation
from musabridge.redirect.cuda.devices import reported_cuda_version
from musabridge.redirect.forwarding import as_musa, translating
from musabridge.redirect.properties import CudaDeviceProperties
from musabridge.redirect.views import traced_code_sees_cuda

# These calls become constants during tracing. Left in the graph, they would be answered in the view of
# whoever runs it.
_CONSTANT = """
    cuda.is_available cuda.device_count cuda.get_arch_list cuda.get_device_capability cuda.get_device_name
    cuda.get_device_properties cuda.is_bf16_supported backends.cudnn.is_available backends.cudnn.version
    accelerator.is_available is_autocast_enabled get_autocast_dtype get_autocast_gpu_dtype
""".split()
_GUARDED = ("cuda.current_device", "cuda.is_initialized")
_INTERFACE_FUNCTIONS = """
    _set_stream_by_id current_device current_stream device_count get_device_properties is_available
    is_bf16_supported memory_allocated set_device set_stream stream synchronize
""".split()
_BOUND_AT_IMPORT = {
    "_exchange_fn": "_exchange_device",
    "_maybe_exchange_fn": "_maybe_exchange_device",
    "_get_device_index_fn": "_get_device_index",
}


def _variables(name: str) -> Any:
    return sys.modules[f"torch._dynamo.variables.{name}"]


def _constant(value: Any) -> Any:
    return _variables("constant").ConstantVariable.create(value)


def _is_cuda(original: Callable[..., Any], variable: Any, tracer: Any) -> Any:
    if variable.device is None or variable.device.type != "musa":
        return original(variable, tracer)
    return _constant(True)


def _build_variable(
    original: Callable[..., Any], tracer: Any, value: Any, source: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """Makes `torch.version.cuda` a constant.

    A guard would read it in Dynamo's view, and not the traced code's.
    """
    if getattr(source, "member", None) == "cuda" and getattr(source.base, "member", None) == "version":
        return _constant(reported_cuda_version(traced_code_sees_cuda()))
    return original(tracer, value, source, *args, **kwargs)


def _tensor_method(
    original: Callable[..., Any], tensor: Any, tx: Any, name: str, args: Any, kwargs: Any
) -> Any:
    if name == "type" and args and isinstance(kind := getattr(args[0], "value", None), LegacyType):
        args = [_constant(f"torch.cuda.{kind.__name__}"), *args[1:]]  # A graph can hold only the type's name.
    result = original(tensor, tx, name, args, kwargs)
    if name == "type" and isinstance(kind := getattr(result, "value", None), str) and traced_code_sees_cuda():
        return _constant(kind.replace("torch.musa.", "torch.cuda."))
    return result


def _device_type(device: torch.device) -> Any:
    """The device's type as a constant, in the traced code's view. A guard would read it in Dynamo's view."""
    return _constant("cuda" if device.type == "musa" and traced_code_sees_cuda() else device.type)


def _constant_attribute(original: Callable[..., Any], variable: Any, tx: Any, name: str) -> Any:
    is_asked = name == "type" and isinstance(variable.value, torch.device)
    return _device_type(variable.value) if is_asked else original(variable, tx, name)


def _native_attribute(original: Callable[..., Any], variable: Any, tx: Any, obj: Any, *args: Any) -> Any:
    if variable.descriptor is not vars(torch.device)["type"] or not obj.is_python_constant():
        return original(variable, tx, obj, *args)
    return _device_type(obj.as_python_constant())


def _forget_functions() -> None:
    """Dynamo knows torch's functions by identity, and may have looked them up before they were replaced."""
    torch._dynamo.trace_rules.get_torch_obj_rule_map.cache_clear()
    _variables("torch").TorchInGraphFunctionVariable._get_handlers.cache_clear()


@patch("dynamo", after="torch._dynamo")
def _dynamo(journal: Journal) -> None:
    _forget_functions()
    journal.on_undo(_forget_functions)
    journal.wrap(_variables("tensor").TensorVariable, "method_attr_is_cuda", _is_cuda)
    journal.wrap(_variables("tensor").TensorVariable, "call_method", _tensor_method)
    journal.wrap(_variables("base").VariableTracker, "build", _build_variable)
    # Only the oldest and the newest releases of torch put a guard on a device's type.
    if torch.__version__ < "2.9":
        journal.wrap(_variables("constant").ConstantVariable, "var_getattr", _constant_attribute)
    elif torch.__version__ >= "2.14":
        journal.wrap(_variables("functions").GetSetDescriptorVariable, "tp_descr_get_impl", _native_attribute)
    rules = _variables("torch")
    for name in (*_CONSTANT, *_GUARDED):
        query = operator.attrgetter(name)(torch)
        journal.set_item(rules.constant_fold_functions, query, None)
        journal.set_item(
            torch._dynamo.trace_rules.manual_torch_name_rule_map,
            f"torch.{name}",
            rules.TorchInGraphFunctionVariable,
        )
        if name in _GUARDED:
            journal.set_item(rules.constant_fold_functions_need_guards, query, None)
    torch._dynamo.utils.common_constant_types.add(CudaDeviceProperties)
    journal.on_undo(lambda: torch._dynamo.utils.common_constant_types.discard(CudaDeviceProperties))
    selection = getattr(_variables("ctx_manager"), "CUDADeviceVariable", None)
    for attribute, name in _BOUND_AT_IMPORT.items():
        if hasattr(selection, attribute):
            journal.replace(selection, attribute, staticmethod(getattr(torch.cuda, name)))


@patch("FakeTensor", after="torch._subclasses.fake_tensor")
def _fake_tensor(journal: Journal) -> None:
    # A factory call for a fake tensor never reaches the kernels that redirect a real one.
    journal.wrap(torch._subclasses.fake_tensor.FakeTensor, "__new__", translating)


def _move_program(original: Callable[..., Any], ep: Any, location: Any) -> Any:
    if isinstance(location, dict):  # torch looks each device up by its true name.
        location = {as_musa(source): target for source, target in location.items()} | location
    return original(ep, location)


@patch("export.passes", after="torch.export.passes")
def _export_passes(journal: Journal) -> None:
    journal.wrap(sys.modules["torch.export.passes"], "move_to_device_pass", _move_program)


@patch("dynamo.interface", after="torch._dynamo.device_interface")
def _interface(journal: Journal) -> None:
    """How Dynamo handles a device's streams and events."""
    module = sys.modules["torch._dynamo.device_interface"]
    if capabilities.current().has_dynamo_interface or "musa" in module.device_interfaces:
        return
    members = {name: staticmethod(getattr(torch.cuda, name)) for name in _INTERFACE_FUNCTIONS}
    for_inductor: dict[str, Any] = {
        "get_raw_stream": lambda index: torch._C._cuda_getCurrentRawStream(index),
        "exchange_device": torch.cuda._exchange_device,
        "maybe_exchange_device": torch.cuda._maybe_exchange_device,
        "get_compute_capability": lambda device=None: int(
            "{}{}".format(*torch.cuda.get_device_capability(device))
        ),
        "is_triton_capable": lambda device=None: generation.is_ours(),
    }
    members |= {name: staticmethod(function) for name, function in for_inductor.items()}
    members["Worker"] = type("Worker", (), members)  # type: ignore[assignment]
    classes = {name: getattr(torch.cuda, name) for name in ("Event", "Stream", "device")}
    journal.set_item(
        module.device_interfaces, "musa", type("MusaInterface", (module.DeviceInterface,), members | classes)
    )
