"""Runs PyTorch's own OpInfo samples on `musa` and compares the results and gradients with the CPU's."""

import collections
import contextlib
import functools
import random
import re
import warnings
from dataclasses import dataclass, field
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from musabridge.selftest.comparison import difference

# Their values are undefined, so only shapes and dtypes can agree.
UNPREDICTABLE = ("empty", "new_empty", "resize_", "resize_as_")
# Which of several equal elements these pick is unspecified, so their indices are checked through the values.
TIES = ("topk", "kthvalue", "mode", "median", "nanmedian", "sort", "argsort")


@functools.cache
def database():
    # Importing it would freeze torch.backends' flags for the whole process.
    with mock.patch("torch.backends.disable_global_flags"):
        from torch.testing._internal.common_methods_invocations import op_db
    # The CPU cannot run CUDA's jiterator.
    return {op.full_name: op for op in op_db if not op.name.startswith("jiterator")}


def moved_together(values, device, dtype=None):
    """Copies with the same strides, offsets and aliasing, since those are part of a sample."""
    storages = {}

    def move(value):
        if isinstance(value, torch.device | str) and str(value) == "cpu":
            return device
        if not isinstance(value, torch.Tensor):
            return value
        plain = value.detach()
        own_dtype = dtype if dtype and plain.is_floating_point() else plain.dtype
        if plain.layout != torch.strided or plain.is_conj() or plain.is_neg():
            return plain.to(device, own_dtype, copy=True).requires_grad_(value.requires_grad)
        key = plain.untyped_storage()._cdata, plain.dtype
        if key not in storages:
            storages[key] = plain.new_empty(0).set_(plain.untyped_storage()).to(device, own_dtype, copy=True)
        copy = storages[key].as_strided(plain.shape, plain.stride(), plain.storage_offset())
        return copy.detach().requires_grad_(value.requires_grad)

    return tree_map(move, values)


def is_caught_on_the_device(error_pattern):
    """As on CUDA, a bad index is found by the kernel, and ends the process's use of the device."""
    return bool(re.search("out of (DATA )?bounds for dim|out of range in self|DATA bounds", error_pattern))


def picked(x, indices, op, args, kwargs):
    """The elements that an operator's indices point at."""
    position = 1 if op.name in ("topk", "kthvalue") else 0
    dim = kwargs.get("dim", args[position] if len(args) > position else -1)
    return x.gather(dim, indices if indices.dim() == x.dim() else indices.unsqueeze(dim))


@contextlib.contextmanager
def noting_fallbacks(routes, phase):
    """Sets `routes[phase]` to the operators that go to the host meanwhile."""
    from musabridge.backend import _C

    before = _C.fallback_counts()
    yield
    routes[phase] = {name for name, count in _C.fallback_counts().items() if count != before.get(name)}


def evaluate(op, sample, device, dtype=None, gradients=True):
    """The results and then the gradients, and the operators that each phase sent to the host."""
    routes = {}
    first, args, kwargs = moved_together((sample.input, sample.args, sample.kwargs), device, dtype)
    if op.name == "tensor_split":  # Its indices must stay on the host, as with CUDA.
        args = sample.args
    with noting_fallbacks(routes, "forward"):
        results = tree_leaves(op(first, *args, **kwargs))
    has_indices = op.name == "argsort" or len(results) == 2
    if op.name in TIES and has_indices and not kwargs.get("stable"):
        return [*results[:-1], picked(first, results[-1], op, args, kwargs)], routes
    leaves = [each for each in tree_leaves((first, args, kwargs)) if getattr(each, "requires_grad", False)]
    if not (leaves and gradients):
        return results, routes
    outputs = tree_leaves(sample.output_process_fn_grad(results if len(results) != 1 else results[0]))
    outputs = [
        each for each in outputs if getattr(each, "requires_grad", False) and each.layout == torch.strided
    ]
    if not outputs:
        return results, routes
    weights = [(torch.arange(each.numel()) % 7 / 4 - 0.5).view(each.shape).to(each) for each in outputs]
    with noting_fallbacks(routes, "backward"):
        return [*results, *torch.autograd.grad(outputs, leaves, weights, allow_unused=True)], routes


def is_random(op, sample):
    """Whether the CPU draws, so that a fault on the device cannot excuse itself.

    OpInfo reseeds around such calls, so this looks during them.
    """
    draws = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            before = torch.get_rng_state()
            result = function(*args, **(kwargs or {}))
            draws.append(not torch.equal(before, torch.get_rng_state()))
            return result

    with Watch():
        evaluate(op, sample, "cpu", gradients=False)
    return any(draws)


def _is_identical(got, wanted):
    """A shortcut past `difference`, which takes longer than most operators do."""
    is_dense = isinstance(wanted, torch.Tensor) and got.layout == wanted.layout == torch.strided
    return is_dense and wanted.dtype != torch.complex32 and torch.equal(got.detach().cpu(), wanted.detach())


def _has_values(value):
    return value.numel() > 0 if isinstance(value, torch.Tensor) else value is not None


def check_sample(op, sample, dtype):
    """Raises if the device disagrees with the CPU. Otherwise gives the routes, and what the sample showed:

    device    its values agree, and no operator went to the host
    host      its values agree, but the CPU computed some on both sides
    shapes    its values are random, undefined or empty, so only shapes and dtypes agree
    unusable  the CPU cannot run it
    """
    for gradients in True, False:  # Some operators lack a derivative for some arguments.
        with contextlib.suppress(Exception):
            expected, _ = evaluate(op, sample, "cpu", gradients=gradients)
            break
    else:
        return {}, "unusable"
    actual, routes = evaluate(op, sample, "musa", gradients=gradients)
    assert len(actual) == len(expected), sample
    compared = any(map(_has_values, expected)) and not op.name.startswith(UNPREDICTABLE)
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if isinstance(wanted, torch.Tensor):
            # Norms keep float32 statistics for 16-bit input, as CUDA's do and the CPU's do not.
            is_statistic = "_norm" in op.name and index in (1, 2) and got.dtype == torch.float32
            assert (got.shape, got.dtype) == (wanted.shape, got.dtype if is_statistic else wanted.dtype), (
                sample
            )
        if compared and not _is_identical(got, wanted) and (problem := difference(got, wanted, dtype)):
            if is_random(op, sample):  # test_random.py checks the draws.
                compared = False
                continue
            # Where the CPU itself rounds badly, the exact answer decides.
            exact = evaluate(op, sample, "cpu", torch.float64, gradients)[0][index]
            assert not difference(got, exact, dtype), f"result {index} of {sample}\n{problem}"
    if not compared:
        return routes, "shapes"
    # A factory that is given no device runs on the CPU both times.
    has_input = any(isinstance(each, torch.Tensor) for each in tree_leaves((sample.input, sample.args)))
    used_device = has_input or any(getattr(each, "is_musa", False) for each in actual)
    return routes, "device" if used_device and not any(routes.values()) else "host"


@dataclass
class Route:
    """Of one phase, over many samples."""

    host_operators: set[str] = field(default_factory=set)
    ever_on_device: bool = False


@dataclass
class Findings:
    # By what `check_sample` says of them.
    samples: collections.Counter = field(default_factory=collections.Counter)
    routes: dict[str, Route] = field(default_factory=lambda: collections.defaultdict(Route))


@contextlib.contextmanager
def without_stacks():
    """torch walks the stack for each list of samples and each seed, which takes longer than the operators."""
    with mock.patch("inspect.stack", list), mock.patch("traceback.format_stack", list):
        yield


@without_stacks()
def samples(name, dtype, limit=None):
    op = database()[name]
    if dtype not in op.supported_dtypes("cpu"):
        return []
    differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    random.seed(0), torch.manual_seed(0)
    every = list(op.sample_inputs("cpu", dtype, requires_grad=differentiable))
    return every[:: max(1, len(every) // limit)] if limit else every


def check(name, dtype, limit=None):
    """Checks about `limit` samples, each of them contiguous and not."""
    op, findings = database()[name], Findings()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        chosen = samples(name, dtype, limit)
        if not name.startswith(("sparse", "as_strided")):
            chosen += [sample.noncontiguous() for sample in chosen]
        for sample in chosen:
            routes, kind = check_sample(op, sample, dtype)
            findings.samples[kind] += 1
            for phase, operators in routes.items():
                findings.routes[phase].host_operators |= operators
                findings.routes[phase].ever_on_device |= not operators
    return findings
