"""The CPU emulator's mcc, on the CUDA programs in kernels/."""

import functools
import re
from pathlib import Path

import pytest
from support import cli, cpu_emulator_only, execute

from musabridge.core.provider import Provider
from musabridge.cuda_home import extensions
from musabridge.selftest import libraries

pytestmark = cpu_emulator_only
PROGRAMS = Path(__file__).with_name("kernels")


def cases(program):
    """The name of each, and the comment above it."""
    found = re.findall(
        r"^(?:// (.*)\n)?CASE\((\w+)\)", (PROGRAMS / f"{program}.cu").read_text(), re.MULTILINE
    )
    return {name: comment for comment, name in found}


def nvcc(*words, **options):
    home = extensions.cuda_home(Provider("emulator", emulator="cpu"))
    return execute([home / "bin" / "nvcc", *words], **options)


@pytest.fixture(scope="module")
def run_case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")

    @functools.cache
    def build(program):
        nvcc(PROGRAMS / f"{program}.cu", f"-I{libraries.FOLDER}", "-lcuda", "-o", folder / program)
        return folder / program

    return lambda program, case, **variables: execute(
        [build(program), case], MUSABRIDGE_EMULATOR_STRICT=1, **variables
    )


@pytest.mark.parametrize(
    ("program", "case"),
    [(program, case) for program in ("language", "warps", "cub", "numbers") for case in cases(program)],
)
def test_kernels_compute_what_cuda_defines(run_case, program, case):
    assert run_case(program, case).stdout == "no error\n"


@pytest.mark.parametrize("case", cases("failures"))
def test_failures_are_reported_with_the_kernels_name(run_case, case):
    printed = run_case("failures", case, MUSABRIDGE_EMULATOR_TIMEOUT=1).stdout
    assert re.search(cases("failures")[case], printed), printed


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("#include <mma.h>", "lacks tensor cores"),
        ("#include <cub/device/device_spmv.cuh>", "lacks this part of cub"),
        ("__global__ void k(cudaTextureObject_t t) {}", "lacks textures"),
        ("__managed__ int x;", "k.cu:2: error: the CPU emulator has no __managed__"),
        (
            "__global__ void k() { k<<<1, 1>>>(); }",
            "k.cu:2: error: the CPU emulator has no dynamic parallelism",
        ),
        ("void f() { k<<<1, 1>>(); }", "k.cu:2: error: this is not a kernel launch"),
        ("auto f(void* k) { return cudaLaunchKernel(k, 1, 1, nullptr); }", "kept in a void pointer"),
        ('__global__ void k() { asm("wgmma.fence.sync.aligned;"); }', "k.cu:2: error: inline PTX has no"),
        (
            "#ifdef __CUDA_ARCH__\nint n = 1;\n#else\nint n = 2;\n#endif\nint f() { return n; }",
            "k.cu:7: error: `n` depends on __CUDA_ARCH__",
        ),
        (
            "__global__ void k() {\n#if __CUDA_ARCH__\nint x;\n#endif\n}\nvoid f() { k<<<1,\n1>>>(); no; }",
            r"k.cu:8:\d+: error: .no. was not declared",
        ),
    ],
)
def test_what_is_lacking_is_a_compile_error_that_names_it(tmp_path, source, message):
    (tmp_path / "k.cu").write_text(f"\n{source}\n")
    errors = nvcc("-c", tmp_path / "k.cu", "-o", tmp_path / "k.o", status=1).stderr
    assert re.search(message, errors) and "Traceback" not in errors, errors


def test_an_extension_with_atens_device_headers(tmp_path):
    printed = cli("run", "--emulate", "cpu", "--strict", PROGRAMS / "aten.py", TORCH_EXTENSIONS_DIR=tmp_path)
    assert re.search(r"assert triggered: kernel sum_both_ways: \S*aten.cu:\d+: Assertion", printed.stdout)
