import itertools

import pytest
import torch
from support import lasting_library, needs_torch
from torch.library import Library

_numbers = itertools.count()


@pytest.fixture
def lib(musa):
    library = lasting_library(f"space{next(_numbers)}")
    library.define("f(Tensor x) -> Tensor")
    library.name = f"{library.ns}::f"
    library.call = lambda device="cuda": getattr(torch.ops, library.ns).f(torch.ones(1, device=device)).item()
    return library


def plus(number):
    return lambda x: x + number


def in_constructor(lib):
    lib.kept = Library(lib.ns, "IMPL", "CUDA")
    lib.kept.impl("f", plus(1))


@pytest.mark.parametrize(
    "register",
    [
        lambda lib: lib.impl("f", plus(1), "CUDA"),
        lambda lib: lib.impl(getattr(torch.ops, lib.ns).f.default, plus(1), dispatch_key="CUDA"),
        lambda lib: lib.impl("f", plus(1), "AutogradCUDA"),
        lambda lib: torch.library.impl(lib.name, "cuda", plus(1)),
        lambda lib: torch.library.impl(lib.name, ("cuda", "xpu"))(plus(1)),
        lambda lib: torch.library.impl(lib, "f", "CUDA")(plus(1)),
        lambda lib: torch.library.register_kernel(lib.name, "cuda", plus(1)),
        in_constructor,
    ],
)
def test_every_form_reaches_gpu_tensors_and_only_those(lib, register):
    lib.impl("f", plus(10), "CPU")
    register(lib)
    assert (lib.call(), lib.call("cpu")) == (2, 11)


@pytest.mark.parametrize("keys", [*itertools.permutations(["CUDA", "PrivateUse1"])])
def test_a_kernel_for_musa_wins_in_either_order(lib, keys):
    for key in keys:
        lib.impl("f", plus(1 if key == "CUDA" else 2), key)
    assert lib.call() == 3


def test_registering_twice_is_still_an_error(lib):
    lib.impl("f", plus(1), "CUDA")
    assert torch._C._dispatch_has_kernel_for_dispatch_key(lib.name, "CUDA")
    with pytest.raises(RuntimeError, match="already a kernel"):
        lib.impl("f", plus(2), "CUDA", **({"allow_override": False} if torch.__version__ >= "2.8" else {}))


@needs_torch("2.9", "get_kernel")
def test_an_aten_kernel_can_be_replaced_and_called(musa):
    original = torch.library.get_kernel("aten::neg", "CUDA")
    with torch.library._scoped_library("aten", "IMPL") as aten:
        aten.impl("neg", lambda keys, x: original.call_boxed(keys, x) * 2, "CUDA", with_keyset=True)
        assert torch.ones(1).cuda().neg().item() == -2
    assert torch.ones(1).cuda().neg().item() == -1


@pytest.mark.parametrize("devices", [*itertools.permutations(["cuda", "musa"])])
def test_custom_op_prefers_its_kernel_for_musa(lib, devices):
    @torch.library.custom_op(f"{lib.ns}::g", mutates_args=())
    def g(x: torch.Tensor) -> torch.Tensor:
        return x + 0

    for device in devices:
        g.register_kernel(device)(plus(1 if device == "cuda" else 2))
    assert g(torch.ones(1).cuda()).item() == 3


def test_custom_op_with_autograd_autocast_and_a_switch(lib):
    @torch.library.custom_op(f"{lib.ns}::g", mutates_args=())
    def g(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    g.register_kernel("cuda")(lambda x: x * 3)
    g.register_autograd(lambda context, gradient: gradient * 3)
    torch.library.register_autocast(g, "cuda", torch.float16)
    x = torch.ones(1, device="cuda", requires_grad=True)
    with torch.autocast("cuda"):
        y = g(x)
    y.backward()
    assert (y.dtype, y.item(), x.grad.item()) == (torch.float16, 3, 3)
    with g.set_kernel_enabled("cuda", False):
        assert g(x).item() == 2


def test_autocast_for_a_plain_operator(lib):
    lib.impl("f", plus(1), "CUDA")
    torch.library.register_autocast(lib.name, "cuda", torch.bfloat16)
    with torch.autocast("cuda"):
        assert getattr(torch.ops, lib.ns).f(torch.ones(1).cuda()).dtype == torch.bfloat16


def test_a_kernel_for_cudas_autocast_can_call_its_own_operator(lib):
    def in_half(x):
        with torch._C._ExcludeDispatchKeyGuard(torch.DispatchKeySet(torch.DispatchKey.AutocastCUDA)):
            return getattr(torch.ops, lib.ns).f(x.half())

    lib.impl("f", plus(1), "CUDA")
    lib.impl("f", in_half, "AutocastCUDA")
    with torch.autocast("cuda"):
        assert getattr(torch.ops, lib.ns).f(torch.ones(1).cuda()).dtype == torch.float16


def test_a_custom_factory(lib):
    @torch.library.custom_op(f"{lib.ns}::g", mutates_args=(), device_types="cuda")
    def g(device: torch.device) -> torch.Tensor:
        return torch.ones(1, device=device)

    assert g(torch.device("cuda")).is_cuda and g("cuda").is_cuda


def test_a_later_kernel_for_cuda_leaves_the_cpus_alone(lib):
    @torch.library.custom_op(f"{lib.ns}::g", mutates_args=(), device_types=["cuda", "cpu"])
    def g(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    g.register_kernel("cuda", plus(2))
    assert (g(torch.zeros(1)).item(), g(torch.zeros(1).cuda()).item()) == (1, 2)


@pytest.mark.parametrize("keys", [["CUDA"], *itertools.permutations(["CUDA", "PrivateUse1"])])
def test_the_python_dispatcher(lib, keys):
    lib.impl("f", plus(10), "CompositeExplicitAutograd")
    for key in keys:
        getattr(torch.ops, lib.ns).f.default.py_impl(getattr(torch.DispatchKey, key))(
            plus(1 if key == "CUDA" else 2)
        )
    with torch._dispatch.python.enable_python_dispatcher():
        assert (lib.call(), lib.call("cpu")) == (len(keys) + 1, 11)
