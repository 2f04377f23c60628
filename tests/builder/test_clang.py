"""Clang 14, on which mcc is built, judges ported code and the flags that mcc would get."""

import json
import re
import shlex
import shutil

import pytest
from port import ptx_examples
from support import ROOT, cli, execute

from musabridge import kernels
from musabridge.build import remedies
from musabridge.emulator.mcc import on_clang
from musabridge.kernels import families
from musabridge.port import INCLUDE_DIR, card
from musabridge.selftest import libraries

# nvcc compiles all of this.
LIKE_NVCC = """
    #include <cuda_bf16.h>
    #include <cuda_fp8.h>
    #include <cuda/std/type_traits>
    #include <cinttypes>
    #include <memory>
    #include <span>
    struct Pool { std::pair<unsigned long long, long> id = {0, 0}; virtual Pool& operator=(int); };
    struct Segment { std::pair<long, long> id = {0, 0}; std::shared_ptr<int> context; };
    constexpr __nv_bfloat16 tiny() { return __nv_bfloat16_raw{.x = 11996}; }
    namespace { __device__ inline void unused() { asm("wgmma.fence.sync.aligned;"); } }

    extern "C" __global__ void lenient(float* x, long n, half2* out) {
      register int sizes[] = {n, std::max({1, 2, 3})};
      static constexpr __nv_bfloat16 epsilon = tiny();
      extern __shared__ alignas(16) char dynamic[];
      half2 sum;
      sum = {};
      *out = sum;
      x[0] = *(float*)&make_float2(sizes[0], float(epsilon)) + min(short(n), short(2));
      x[1] = __nv_cvt_float_to_fp8(x[1], __NV_SATFINITE, __NV_E4M3);
      printf("%"PRId64, n);
    }
    extern "C" __global__ void fast(float* x, double* y) { *x = sinf(*x), *y /= 3.0; }
    extern "C" __global__ void punned(float* x, int* bits, float* out) { *x = 1, *bits = 0, *out = *x; }

    static_assert(std::is_same_v<decltype(max(1, 2.f)), float>);
    int blocks(std::span<long> n, float x) { return min(n[0], 65535L) + max(1, 2) + isnan(x); }
    void launch() { fast << <1, 1 >> > (nullptr, nullptr); }
    using namespace std;
    int with_the_standard_ones(int n) { return max(n, 2) + min(n, 2, greater<int>()); }
"""


def kernel(assembly, name):
    return assembly.partition(f".entry {name}(")[2].partition(".entry")[0]


@pytest.fixture
def judge(project):
    def compile(source, *flags):
        project.write({"k.cu": source})
        project.nvcc("-c", "k.cu", *flags, PYTORCH_MCC=shlex.join(on_clang.command()))
        return (project.root / "k.o").read_text()

    return compile


def test_what_nvcc_accepts_compiles_and_keeps_its_meaning(judge):
    assembly = judge(LIKE_NVCC, "-std=c++20", "--use_fast_math", "-Xcompiler", "-ffast-math,-Wall,-Werror")
    assert "sin.approx.ftz.f32" in kernel(assembly, "fast") and "div.rn.f64" in kernel(assembly, "fast")
    assert "ld.global.f32" in kernel(assembly, "punned")


def test_fast_math_leaves_host_code_exact(project):
    main = 'int main(int n, char**) { volatile double x = n * 5; printf("%a %a", x / 3.0, 5 / 3.0); }'
    project.write({"k.cu": f"#include <cstdio>\n{main}"})
    computed, exact = project.output("k.cu", "--use_fast_math")
    assert computed == exact


def test_every_portable_form_of_ptx_compiles(judge):
    run = "__global__ void k(int n, u64* x) { __shared__ u64 tile[64]; *x = forms(n, x, x + 4, tile); }"
    assert "fma.rn" in judge(ptx_examples.PRELUDE + ptx_examples.function("forms", translated=False) + run)


def test_check_compiles_and_reports_by_line(project):
    project.write(
        {
            "inner/fine.cu": '#include "sizes.h"\n__global__ void k(int* x) { *x = SIZE; }',
            "sizes.h": "#define SIZE FROM_A_FLAG",
            "binding.cu": "\nvoid f(int (&x)[2]) { auto [a, b] = x; [&] { return a; }(); }",
            "my ptx.cu": '__global__ void k() {\n\nasm("wgmma.fence.sync.aligned;"); }',
        }
    )
    done = cli("check", "--compile", "--json", project.root, status=1, NVCC_APPEND_FLAGS="-DFROM_A_FLAG=1")
    report = json.loads(done.stdout)
    found = {
        (each["path"].rpartition("/")[2], each["line"], each["kind"]): each for each in report["findings"]
    }
    assert list(found) == [("my ptx.cu", 3, "ptx"), ("binding.cu", 2, "compile")]
    assert "name = name" in found["binding.cu", 2, "compile"]["remedy"]
    assert report["compiled"] == {"files": 3, "compiler": "Clang 14"}


def test_refused_ptx_stops_clang_at_its_line(project):
    project.write({"k.cu": '__global__ void k() {\nasm("wgmma.fence.sync.aligned;"); }'})
    message = project.refusal("-c", "k.cu", PYTORCH_MCC=shlex.join(on_clang.command()))
    assert re.search(r"k\.cu:2:\d+: error: call to no_portable_ptx_wgmma", message)


def test_asm_from_a_macro_stops_clang_only_in_a_kernel(project, judge):
    host = '#define TEXT "nop"\nint f() asm(TEXT);\nvoid wait() { asm volatile(TEXT ::: "memory"); }\n'
    judge(host)
    project.write({"k.cu": host + "__global__ void k() { asm(TEXT); }"})
    message = project.refusal("-c", "k.cu", PYTORCH_MCC=shlex.join(on_clang.command()))
    assert re.search(r"k\.cu:4:\d+: error: call to no_portable_ptx_from_a_macro", message)


def test_check_says_what_it_lacks(tmp_path):
    assert "clang-14" in cli("check", "--compile", tmp_path, status=2, PATH=tmp_path).stderr
    offline = {"MUSABRIDGE_CACHE_DIR": tmp_path / "cache", "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path}
    assert "PIP_FIND_LINKS" in cli("check", "--compile", tmp_path, status=2, **offline).stderr


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ("fatal error: error in backend: Cannot select: t9: v2bf16 = insert_vector_elt", "Convert to float"),
        ("mcc: error: clang frontend command failed with exit code 139", "crashed"),
        ("k.cu:1:2: error: use of undeclared identifier 'musaThreadExchangeStreamCaptureMode'", "capture"),
        ("mcc: error: linker command failed with exit code 1 (use -v)", None),
    ],
)
def test_known_failures_of_mcc_get_a_remedy(error, remedy):
    first, _, added = remedies.added_to(f"{error}\n").partition("\n")
    assert first == error and (remedy in added if remedy else not added)


# These programs try the CPU emulator on all that nvcc 13 takes, and on a few things that it does not.
KNOWN_ERRORS = {
    "failures.cu": "call to global function 'idle' not configured",
    "groups.cu": "invoke_one_broadcast|block_tile_memory",  # The judge's headers are older than these.
    "language.cu": "no matching function for call to 'twice'",
    "numbers.cu": "__ushort_as_|__hlt2_mask|operator '=' is ambiguous",
}


def own_kernels():
    folders = ("src/musabridge/selftest", "tests/emulator/kernels", "tests/builder/sources", "examples")
    files = [path for folder in folders for path in sorted((ROOT / folder).rglob("*.cu"))]
    cases = (ROOT / "src/musabridge/selftest/cases/kernels.txt").read_text()
    texts = dict(re.findall(r"extension\(\"(\w+)\", r'''(.*?)'''", cases, re.DOTALL))
    texts["helpers"] = "".join(f"#define {name} {value}\n" for name, value in card.definitions().items())
    texts["helpers"] += "".join(f"#include <musabridge/{each.name}>\n" for each in INCLUDE_DIR.glob("*/*.h"))
    return [
        *(pytest.param(path, id=path.name) for path in files if "build" not in path.relative_to(ROOT).parts),
        *(pytest.param(text, id=name) for name, text in texts.items()),
    ]


@pytest.mark.clang
@pytest.mark.parametrize("source", own_kernels())
def test_our_own_kernels_compile(project, source):
    if isinstance(source, str):
        project.write({"k.cu": source})
    else:
        for each in (source, libraries.FOLDER / "cases.h"):
            shutil.copy(each, project.root)
    flags = "-DUSE_CUDA -U__CUDA_NO_HALF_OPERATORS__ -U__CUDA_NO_HALF2_OPERATORS__ "
    flags += "-U__CUDA_NO_HALF_CONVERSIONS__ -U__CUDA_NO_BFLOAT16_CONVERSIONS__"
    if getattr(source, "name", None) == "aten.cu":  # As under nvcc, c10::Half needs those operators off.
        flags = "-DUSE_CUDA"
    known = KNOWN_ERRORS.get(getattr(source, "name", None))
    options = {"status": int(bool(known)), "NVCC_APPEND_FLAGS": flags}
    report = json.loads(
        cli("check", "--compile", "--json", "--arch", "mp_31", project.root, **options).stdout
    )
    errors = [each["message"] for each in report["findings"] if each["severity"] == "error"]
    assert [error for error in errors if not re.search(known, error)] == []


def family_names():
    kernels.import_all()
    return [
        pytest.param(name, marks=[] if name in ("indexing", "optimizers") else [pytest.mark.clang])
        for name in families.FAMILIES
    ]


@pytest.mark.parametrize("name", family_names())
def test_our_operators_kernels_compile(name, tmp_path):
    (source := tmp_path / "family.mu").write_text(families.FAMILIES[name].source())
    flags = [*families.FLAGS, "--offload-arch=mp_31", "-I", families.SOURCES, "-o", tmp_path / "family.o"]
    execute([*on_clang.command(), *flags, "-c", "-x", "musa", source])
