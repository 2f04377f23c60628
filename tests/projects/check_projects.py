"""Install unchanged corpus projects under an emulator, and check that they match their CPU paths.

On NVIDIA, those of results.py must also match their builds for plain CUDA, and causal-conv1d must instead
pass a seeded sample of its own tests as it does there. FOLDER keeps the builds for kernel_speed.py.
"""

import argparse
import contextlib
import filecmp
import itertools
import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from collections import ChainMap
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

HERE = Path(__file__).absolute()
RUN = [sys.executable, "-m", "musabridge", "run", "--emulate"]
# The sides: plain CUDA, the NVIDIA emulator and the CPU emulator.
LAUNCHERS = {"cuda": [], "musa": [*RUN, "nvidia"], "cpu": [*RUN, "cpu", "--strict"]}
ON_NVIDIA = ("cuda", "musa")
# The sides that each is built for on NVIDIA, and the function that compares it with its CPU path.
PROJECTS = {
    "causal-conv1d": (ON_NVIDIA, "convolution_paths"),
    "torch-scatter": (("musa",), "scatter_paths"),
    "spatial-correlation-sampler": (ON_NVIDIA, "correlation_paths"),
    **dict.fromkeys(
        ("torch-cluster", "torch-spline-conv", "nerfacc", "torchsort", "lightgbm"), (ON_NVIDIA, None)
    ),
}
# These build one file at a time, and their CUDA libraries hold the CPU paths too.
SEVERAL_LIBRARIES = ("torch-scatter", "torch-cluster", "torch-spline-conv")
JOBS = int(os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0)))
SAMPLED_PER_TEST = 24
# Each of its cases launches ten thousand times.
SAMPLED_ONCE = "test_causal_conv1d_race_condition"
# causal-conv1d asks for nine NVIDIA architectures. The baseline needs only this card's.
NATIVE_NVCC = """#!/bin/sh
for word; do shift; case $word in -gencode|arch=*|--generate-code=*) ;; *) set -- "$@" "$word";; esac; done
exec nvcc -arch=native "$@"
"""
# One file of causal-conv1d holds 1,080 kernels. This spreads them over the cores, on both sides alike.
VARIABLES = {"CAUSAL_CONV1D_FORCE_BUILD": "TRUE", "NVCC_APPEND_FLAGS": "--split-compile=0"}


def install(corpus: Path, folder: Path, project: str, side: str) -> bool:
    source, started = folder / f"{project}-{side}", time.monotonic()
    shutil.copytree(corpus / project, source, dirs_exist_ok=True)
    variables = VARIABLES | ({"PYTORCH_NVCC": str(folder / "native-nvcc")} if side == "cuda" else {})
    if project in SEVERAL_LIBRARIES:
        variables |= {"FORCE_ONLY_CUDA": "1", "DIST_EXTRA_CONFIG": str(folder / "parallel.cfg")}
    if project == "lightgbm":
        # Its list of architectures begins with one that CUDA 13 has dropped.
        native = f" -DCMAKE_CUDA_COMPILER={folder / 'native-nvcc'}" * (side == "cuda")
        variables |= {"CMAKE_ARGS": f"-DUSE_CUDA=ON{native}", "CMAKE_BUILD_PARALLEL_LEVEL": str(JOBS)}
    pip = ["-m", "pip", "install", "--no-build-isolation", "--no-deps", "--no-index", "--upgrade"]
    words = [*LAUNCHERS[side], sys.executable, *pip, "--target", folder / side, source]
    done = subprocess.run(words, env=os.environ | variables, capture_output=True, text=True)
    files = [path.relative_to(corpus / project) for path in (corpus / project).rglob("*") if path.is_file()]
    changed = filecmp.cmpfiles(corpus / project, source, files, shallow=False)[1]
    seconds = time.monotonic() - started
    changed = [name for name in changed if ".egg-info" not in str(name)]
    print(f"{project} on {side}: exit {done.returncode} in {seconds:.0f} s; changed: {changed}")
    if done.returncode:
        lines = done.stderr.splitlines()
        print(
            *(line[:300] for line in [each for each in lines if " error" in each][:20] + lines[-20:]),
            sep="\n",
        )
    return not (done.returncode or changed)


def in_child(folder: Path, side: str, *arguments: Any, script: tuple[Any, ...] = (HERE, "--child")) -> bool:
    """Its output is printed in one piece, since children run side by side."""
    path = os.pathsep.join(filter(None, [str(folder / side), os.environ.get("PYTHONPATH")]))
    words = [*LAUNCHERS[side], sys.executable, *script, *arguments]
    done = subprocess.run(
        words, env=os.environ | {"PYTHONPATH": path}, cwd=folder, capture_output=True, text=True
    )
    print(done.stdout + (done.stderr[-2000:] if done.returncode else ""), end="")
    return done.returncode == 0


class Sample:
    """A pytest plugin that keeps the same few cases of a test, and records how they end."""

    def __init__(self) -> None:
        self.outcomes: dict[str, str] = {}

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        count = 1 if items and items[0].originalname == SAMPLED_ONCE else SAMPLED_PER_TEST
        items[:] = random.Random(0).sample(items, min(len(items), count))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            cause = f": {report.longrepr.reprcrash.message[:200]}" if report.failed else ""
            self.outcomes[report.nodeid.rpartition("::")[2]] = report.outcome + cause


def own_test(test: str, results: str) -> None:
    import pytest

    sample = Sample()
    with contextlib.redirect_stdout(sys.stderr):
        status = pytest.main([test, "-q", "-p", "no:cacheprovider", "--import-mode=importlib"], [sample])
    Path(results).write_text(json.dumps(sample.outcomes))
    sys.exit(0 if status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) else 1)


def compare_with_cpu(name: str, function: Any, *inputs: Any, tolerance: float = 1e-4) -> None:
    """Outputs, and the gradients of the floating inputs."""
    import torch

    results = []
    for device in ("cpu", "cuda"):
        moved = [each.detach().to(device).requires_grad_(each.is_floating_point()) for each in inputs]
        output = function(*moved)
        gradients = torch.autograd.grad(output.square().sum(), [each for each in moved if each.requires_grad])
        results.append([each.detach().cpu() for each in (output, *gradients)])
    assert "musa" in repr(output), "the GPU's result is not on a musa device"
    torch.testing.assert_close(
        results[1], results[0], rtol=tolerance, atol=tolerance, msg=lambda text: f"{name}: {text}"
    )


def scatter_paths() -> None:
    import torch
    import torch_scatter

    torch.manual_seed(0)
    index, pointers = torch.randint(0, 40, (500,)), torch.tensor([0, 3, 3, 120, 499, 500])
    operations = (
        ("scatter", partial(torch_scatter.scatter, dim=0), index),
        ("segment_coo", torch_scatter.segment_coo, index.sort().values),
        ("segment_csr", torch_scatter.segment_csr, pointers),
    )
    # Vectors and matrices have kernels of their own.
    values = [
        torch.randn(500, *width, dtype=dtype)
        for width in ((), (7,))
        for dtype in (torch.float32, torch.float64)
    ]
    cases = list(itertools.product(operations, ("sum", "mean", "min", "max"), values))
    for (name, function, indices), reduce, each in cases:
        compare_with_cpu(f"{name} {reduce}", partial(function, reduce=reduce), each, indices)
    print(f"torch-scatter: {len(cases)} cases match the CPU's outputs and gradients")


def correlation_paths() -> None:
    import torch
    from spatial_correlation_sampler import spatial_correlation_sample

    torch.manual_seed(0)
    settings = ({"patch_size": 3}, {"kernel_size": 3, "patch_size": 5, "stride": 2, "padding": 1})
    cases = list(itertools.product(settings, (torch.float32, torch.float64)))
    for options, dtype in cases:
        images = torch.randn(2, 2, 5, 12, 14, dtype=dtype) / 4
        compare_with_cpu(f"correlation {options}", partial(spatial_correlation_sample, **options), *images)
    print(f"spatial-correlation-sampler: {len(cases)} cases match the CPU's outputs and gradients")


def convolution_paths() -> None:
    import torch
    from causal_conv1d import causal_conv1d_interface as conv

    def convolve(x: Any, *parameters: Any, dtype: Any, **options: Any) -> Any:
        function = conv.causal_conv1d_fn if x.is_cuda else conv.causal_conv1d_ref
        return function(x.to(dtype), *parameters, **options).float()

    torch.manual_seed(0)
    tolerances = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}
    # 151 is no multiple of a vector's length, and 1200 takes a block several rounds.
    cases = list(itertools.product(tolerances, (2, 3, 4), (151, 1200), (False, True), (None, "silu")))
    for dtype, width, length, channels_last, activation in cases:
        x = torch.randn(2, length, 72).mT if channels_last else torch.randn(2, 72, length)
        inputs = x / 4, torch.randn(72, width) / 4, torch.randn(72) / 16
        name = f"convolution {dtype} {width=} {length=} {channels_last=} {activation=}"
        compare_with_cpu(
            name, partial(convolve, dtype=dtype, activation=activation), *inputs, tolerance=tolerances[dtype]
        )
    x, state, weight = torch.randn(2, 72, 3), torch.randn(2, 72, 5), torch.randn(72, 4)
    on_gpu = state.cuda()
    stepped = conv.causal_conv1d_update(x.cuda(), on_gpu, weight.cuda(), activation="silu")
    expected = conv.causal_conv1d_update_ref(x, state, weight, activation="silu")
    torch.testing.assert_close((stepped.cpu(), on_gpu.cpu()), (expected, state))
    print(f"causal-conv1d: {len(cases)} cases and an update match its reference's outputs and gradients")


def compare_own_tests(corpus: Path, folder: Path) -> bool:
    """Each test has its own process, so that a fault on the device spoils no other."""
    tests = [
        f"{file}::{name}"
        for file in sorted((corpus / "causal-conv1d" / "tests").glob("test_*.py"))
        for name in re.findall(r"^def (test_\w+)", file.read_text(), re.MULTILINE)
    ]

    def outcomes(side: str, test: str) -> dict[str, str]:
        results = folder / f"{side}-{test.rpartition('::')[2]}.json"
        finished = in_child(folder, side, "own_test", test, results)
        return dict(json.loads(results.read_text())) if finished else {test: "failed: it did not finish"}

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = {side: pool.map(partial(outcomes, side), tests) for side in ON_NVIDIA}
        cuda, musa = (ChainMap(*each) for each in runs.values())
    lost = [name for name in cuda if cuda[name] == "passed" != musa.get(name)]
    for name in sorted({*cuda, *musa}):
        if cuda.get(name) != musa.get(name) or cuda[name].startswith("failed"):
            print(f"{name}\n  on CUDA: {cuda.get(name)}\n  on MUSA: {musa.get(name)}")
    passed = [sum(outcome == "passed" for outcome in side.values()) for side in (cuda, musa)]
    print(f"causal-conv1d: of {len(cuda)} sampled tests, {passed[0]} pass on CUDA and {passed[1]} on MUSA")
    return bool(passed[0]) and not lost


def compare_results(folder: Path, project: str, sides: tuple[str, ...]) -> bool:
    import torch

    files = {side: folder / f"{project}-{side}.pt" for side in sides}
    script = (HERE.with_name("results.py"), project)
    if not all([in_child(folder, side, file, script=script) for side, file in files.items()]):  # noqa: C419
        return False
    if sides == ON_NVIDIA:
        cuda, musa = map(torch.load, files.values())
        torch.testing.assert_close(musa, cuda, rtol=1e-5, atol=1e-5)
        print(f"{project}: {len(musa)} cases give plain CUDA's results")
    return True


def check(corpus: Path, folder: Path, emulator: str, project: str) -> bool:
    sides, child = PROJECTS[project]
    sides = sides if emulator == "nvidia" else ("cpu",)
    with ThreadPoolExecutor() as pool:
        if not all(list(pool.map(partial(install, corpus, folder, project), sides))):
            return False
    if project == "causal-conv1d" and emulator == "nvidia":
        return compare_own_tests(corpus, folder)
    return in_child(folder, sides[-1], child) if child else compare_results(folder, project, sides)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=lambda path: Path(path).resolve())
    parser.add_argument("folder", type=lambda path: Path(path).resolve())
    parser.add_argument("--only", nargs="+", choices=PROJECTS, default=list(PROJECTS), metavar="PROJECT")
    parser.add_argument("--without", nargs="+", choices=PROJECTS, default=[], metavar="PROJECT")
    parser.add_argument("--emulate", choices=("nvidia", "cpu"), default="nvidia")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    args.folder.mkdir(parents=True, exist_ok=True)
    (args.folder / "parallel.cfg").write_text(f"[build_ext]\nparallel = {min(JOBS, 4)}\n")
    (args.folder / "native-nvcc").write_text(NATIVE_NVCC)
    (args.folder / "native-nvcc").chmod(0o755)
    # Each build runs several compilers of its own.
    with ThreadPoolExecutor(max(1, JOBS // 4)) as pool:
        chosen = [project for project in args.only if project not in args.without]
        results = list(pool.map(partial(check, args.corpus, args.folder, args.emulate), chosen))
    return 0 if all(results) else 1


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        children = (own_test, scatter_paths, correlation_paths, convolution_paths)
        {child.__name__: child for child in children}[sys.argv[2]](*sys.argv[3:])
    else:
        sys.exit(main())
