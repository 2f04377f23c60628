"""A build's own calls of g++, and links of device code across files."""

import os
import shutil

import pytest
from torch.utils import cpp_extension

from musabridge.build.host_compiler import for_stand_in
from musabridge.core.programs import unwrapped_path

TORCH = [f"-I{folder}" for folder in cpp_extension.include_paths()]
MAIN = """
    #include <stdio.h>
    extern __device__ int offset;
    __device__ int triple(int x);
    __global__ void apply(int* out) { *out = triple(5) + offset; }
    int main() {
      int *device, host = 0;
      cudaMalloc(&device, sizeof host);
      apply<<<1, 1>>>(device);
      cudaMemcpy(&host, device, sizeof host, cudaMemcpyDeviceToHost);
      printf("%d", host);
    }
"""
PART = "__device__ int offset = 2;\n__device__ int triple(int x) { return 3 * x; }"


@pytest.mark.parametrize(
    ("words", "is_ours"),
    [
        ("-c plain.cpp -I{home}/include", True),
        ("-c plain.cpp -isystem /usr/local/cuda-12.1/include", True),
        ("-c asks.cpp TORCH", True),
        ("plain.o -lcudart_static -o app", True),
        ("plain.o {home}/lib64/libcublas.so", True),
        ("-c plain.cpp TORCH", False),
        ("-c asks.cpp", False),
        ("-c asks.cpp TORCH -I{home}/sdk/include", False),
        ("-fsyntax-only asks.cpp TORCH", False),
        ("plain.o -lm libcuda.a -ltorch", False),
        ("--version", False),
    ],
)
def test_only_calls_that_concern_cuda_are_taken_over(project, monkeypatch, words, is_ours):
    project.write(
        {"plain.cpp": "int x;", "asks.cpp": "bool f(auto x) { return x.is_cuda(); }", "plain.o": "-"}
    )
    monkeypatch.chdir(project.root)
    given = [
        each
        for word in words.format(home=project.home).split()
        for each in (TORCH if word == "TORCH" else [word])
    ]
    assert for_stand_in(project.home, ["g++", *given]) == (
        ["--musabridge-host=g++", *given] if is_ours else None
    )


def test_a_makefiles_cpp_files_are_ported(awkward_project):
    program = "#include <cuda_runtime.h>\n#include <stdio.h>\n#define QUOTE(name) #name\n"
    program += 'int main() { printf("%s %d", QUOTE(cudaFree), cudaFree(nullptr)); }'
    rules = "app: a.o\n\t$(CXX) a.o -z now -L/usr/local/cuda/lib64 -lcudart -o app\n"
    rules += "a.o: a.cpp\n\t$(CXX) -MMD -I/usr/local/cuda/include -c a.cpp\n"
    awkward_project.write({"a.cpp": program, "Makefile": rules})
    awkward_project.run("make", CXX=shutil.which("g++", path=unwrapped_path()))
    assert awkward_project.run("./app").stdout == "musaFree 0"


def test_other_calls_reach_the_compiler_as_they_are(project):
    project.write({"bin/g++": '#!/bin/sh\nprintf "[%s]" "$@"; exit 3', "a b.cpp": ""})
    (project.root / "bin" / "g++").chmod(0o755)
    script = "g++ -c 'a b.cpp' '*'; g++ 'a b.cpp' -lm ''; echo $?"
    done = project.run("sh", "-c", script, PATH=f"{project.root}/bin:{os.environ['PATH']}")
    assert done.stdout == "[-c][a b.cpp][*][a b.cpp][-lm][]3\n"


@pytest.mark.parametrize("link", ["nvcc main.o part.o", "g++ main.o dlink.o -L. -lpart -lcudart"])
def test_device_code_links_across_files(project, link):
    project.write({"main.cu": MAIN, "part.cu": PART})
    steps = "nvcc -dc main.cu; nvcc -rdc=true -c part.cu; nvcc -lib part.o -o libpart.a"
    assert (
        project.run("sh", "-ec", f"{steps}; nvcc -dlink main.o part.o -o dlink.o; {link}; ./a.out").stdout
        == "17"
    )


def test_an_mcc_that_cannot_link_device_code_still_builds_files_that_are_complete(project):
    older = f'case "$*" in *-rdc=true*) exit 1;; esac; exec {project.home}/sdk/bin/mcc "$@"'
    project.write({"whole.cu": PART + MAIN, "mcc": older})
    assert project.output("-rdc=true", "whole.cu", PYTORCH_MCC="sh mcc") == ["17"]


def test_torchs_builder_links_device_code(project):
    setup = """
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, CUDAExtension
        flags = {"nvcc": ["-rdc=true"], "cxx": []}
        extension = CUDAExtension("both", ["main.cu", "part.cu"], dlink=True, extra_compile_args=flags)
        setup(name="both", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
    """
    project.write({"main.cu": MAIN, "part.cu": PART, "setup.py": setup})
    # conda's Python links with such a flag.
    project.python("setup.py", "build_ext", "--inplace", MAX_JOBS=1, LDFLAGS="-B /usr/bin")
    code = "import ctypes, sys, torch; ctypes.CDLL(sys.argv[1]).main()"
    assert project.python("-c", code, next(project.root.glob("both*.so"))).stdout == "17"
