"""Install three unchanged corpus projects under the NVIDIA emulator, and check their results. Needs the GPU.

causal-conv1d must pass a seeded sample of its own tests as it does on plain CUDA. torch-scatter and
spatial-correlation-sampler must match their CPU paths. FOLDER keeps the builds for kernel_speed.py.
"""

import argparse
import filecmp
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

LAUNCHERS = {"cuda": [], "musa": [sys.executable, "-m", "musabridge", "run", "--emulate", "nvidia"]}
BUILDS = [
    ("torch-scatter", "musa"),
    *itertools.product(("causal-conv1d", "spatial-correlation-sampler"), LAUNCHERS),
]
SAMPLED_PER_TEST = 12
# Each of its cases launches ten thousand times.
SAMPLED_ONCE = "test_causal_conv1d_race_condition"
# causal-conv1d asks for nine NVIDIA architectures. The baseline needs only this card's.
NATIVE_NVCC = """#!/bin/sh
for word; do shift; case $word in -gencode|arch=*) ;; *) set -- "$@" "$word";; esac; done
exec nvcc -arch=native "$@"
"""


def install(corpus: Path, folder: Path, project: str, side: str) -> bool:
    source, started = folder / f"{project}-{side}", time.monotonic()
    shutil.copytree(corpus / project, source, dirs_exist_ok=True)
    variables = {"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"}
    variables |= {"PYTORCH_NVCC": str(folder / "native-nvcc")} if side == "cuda" else {}
    if project == "torch-scatter":
        # It builds one file at a time, and its CUDA libraries hold the CPU paths too.
        (folder / "parallel.cfg").write_text("[build_ext]\nparallel = 4\n")
        variables |= {"FORCE_ONLY_CUDA": "1", "DIST_EXTRA_CONFIG": str(folder / "parallel.cfg")}
    pip = ["-m", "pip", "install", "--no-build-isolation", "--no-deps", "--no-index", "--upgrade"]
    words = [*LAUNCHERS[side], sys.executable, *pip, "--target", folder / side, source]
    done = subprocess.run(words, env=os.environ | variables, capture_output=True, text=True)
    files = [path.relative_to(corpus / project) for path in (corpus / project).rglob("*") if path.is_file()]
    changed = filecmp.cmpfiles(corpus / project, source, files, shallow=False)[1]
    seconds = time.monotonic() - started
    changed = [name for name in changed if ".egg-info" not in str(name)]
    print(f"{project} on {side}: exit {done.returncode} in {seconds:.0f} s; changed: {changed}")
    if done.returncode:
        print(*(line[:300] for line in done.stderr.splitlines()[-60:]), sep="\n")
    return not (done.returncode or changed)


def in_child(folder: Path, side: str, *arguments: Any) -> bool:
    path = os.pathsep.join(filter(None, [str(folder / side), os.environ.get("PYTHONPATH")]))
    words = [*LAUNCHERS[side], sys.executable, __file__, "--child", *arguments]
    return subprocess.run(words, env=os.environ | {"PYTHONPATH": path}, cwd=folder).returncode == 0


class Sample:
    """A pytest plugin that keeps the same few cases of every test, and records how they end."""

    def __init__(self) -> None:
        self.outcomes: dict[str, str] = {}

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        tests = [list(cases) for _, cases in itertools.groupby(items, lambda item: item.originalname)]
        pick = random.Random(0).sample
        items.clear()
        for cases in tests:
            items += pick(
                cases, 1 if cases[0].originalname == SAMPLED_ONCE else min(len(cases), SAMPLED_PER_TEST)
            )

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self.outcomes[report.nodeid.rpartition("::")[2]] = report.outcome


def own_tests(tests: str, results: str) -> None:
    import pytest

    sample = Sample()
    pytest.main(
        [tests, "-q", "--tb=line", "-rN", "-p", "no:cacheprovider", "--import-mode=importlib"], [sample]
    )
    Path(results).write_text(json.dumps(sample.outcomes))


def compare_with_cpu(name: str, function: Any, *inputs: Any) -> None:
    """Outputs, and the gradients of the floating inputs."""
    import torch

    results = []
    for device in ("cpu", "cuda"):
        moved = [each.detach().to(device).requires_grad_(each.is_floating_point()) for each in inputs]
        output = function(*moved)
        gradients = torch.autograd.grad(output.square().sum(), [each for each in moved if each.requires_grad])
        results.append([each.detach().cpu() for each in (output, *gradients)])
    assert "musa" in repr(output), "the GPU's result is not on a musa device"
    torch.testing.assert_close(results[1], results[0], rtol=1e-4, atol=1e-4)
    print(f"{name} matches its CPU path")


def cpu_paths() -> None:
    from functools import partial

    import torch
    import torch_scatter
    from spatial_correlation_sampler import spatial_correlation_sample

    torch.manual_seed(0)
    values, index = torch.randn(500, 7, dtype=torch.float64), torch.randint(0, 40, (500,))
    pointers = torch.tensor([0, 3, 3, 120, 499, 500])
    for reduce in ("sum", "mean", "min", "max"):
        for name, function, indices in (
            ("scatter", partial(torch_scatter.scatter, dim=0), index),
            ("segment_coo", torch_scatter.segment_coo, index.sort().values),
            ("segment_csr", torch_scatter.segment_csr, pointers),
        ):
            compare_with_cpu(f"{name} {reduce}", partial(function, reduce=reduce), values, indices)
    images = torch.randn(2, 2, 5, 12, 14, dtype=torch.float64)
    for options in ({"patch_size": 3}, {"kernel_size": 3, "patch_size": 5, "stride": 2, "padding": 1}):
        compare_with_cpu(f"correlation {options}", partial(spatial_correlation_sample, **options), *images)


def compare_own_tests(corpus: Path, folder: Path) -> bool:
    def outcomes(side: str) -> dict[str, str]:
        results = folder / f"{side}.json"
        results.write_text("{}")
        in_child(folder, side, "own_tests", corpus / "causal-conv1d" / "tests", results)
        return dict(json.loads(results.read_text()))

    with ThreadPoolExecutor() as pool:
        cuda, musa = pool.map(outcomes, LAUNCHERS)
    different = [name for name in cuda if cuda[name] != musa.get(name)]
    for name in different:
        print(f"{name}: {cuda[name]} on CUDA, {musa.get(name)} on MUSA")
    passed = [sum(outcome == "passed" for outcome in side.values()) for side in (cuda, musa)]
    print(f"causal-conv1d: of {len(cuda)} sampled tests, {passed[0]} pass on CUDA and {passed[1]} on MUSA")
    return bool(passed[0]) and all(musa.get(name) == "passed" for name in different)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=lambda path: Path(path).resolve())
    parser.add_argument("folder", type=lambda path: Path(path).resolve())
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    (args.folder / "native-nvcc").write_text(NATIVE_NVCC)
    (args.folder / "native-nvcc").chmod(0o755)
    with ThreadPoolExecutor(len(BUILDS)) as pool:
        built = {build: pool.submit(install, args.corpus, args.folder, *build) for build in BUILDS}
        tested = all(built["causal-conv1d", side].result() for side in LAUNCHERS) and compare_own_tests(
            args.corpus, args.folder
        )
        all_built = all(each.result() for each in built.values())
    return 0 if in_child(args.folder, "musa", "cpu_paths") and tested and all_built else 1


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        {"own_tests": own_tests, "cpu_paths": cpu_paths}[sys.argv[2]](*sys.argv[3:])
    else:
        sys.exit(main())
