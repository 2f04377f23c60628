"""What becomes of nvcc's options and of CUDA's libraries. These tables also drive docs/extensions.md."""

import re

_FLUSH = "-fmusa-flush-denormals-to-zero"
# -ffast-math is avoided. Each of its parts affects doubles and host code, while nvcc's fast maths touches
# only floats in device code. Clang's option for approximate functions only defines this macro, so we define
# it directly. No fork of Clang can refuse that.
_FAST_MATH = f"{_FLUSH} -D__CLANG_CUDA_APPROX_TRANSCENDENTALS__"

# In front of every device compilation's flags, so that mcc takes code as nvcc does.
LIKE_NVCC = (
    "-O3",  # nvcc optimises device code unless told otherwise.
    "-fno-strict-aliasing",  # Kernels read memory as any type.
    # Errors in Clang, and at most warnings in nvcc.
    "-Wno-c++11-narrowing",
    "-Wno-address-of-temporary",
    "-Wno-reserved-user-defined-literal",
    "-Wno-invalid-constexpr",
    "-Wno-register",
)

# Each key lists an option's spellings. Each value is mcc's words for it; none where it has no effect.
SWITCHES = {
    "--use_fast_math -use_fast_math --use-fast-math": _FAST_MATH,
    "--generate-line-info -lineinfo": "-gline-tables-only",
    "--device-debug -G": "-g",
    "--expt-relaxed-constexpr -expt-relaxed-constexpr": "",
    "--expt-extended-lambda -expt-extended-lambda --extended-lambda -extended-lambda": "",
    "--forward-unknown-to-host-compiler -forward-unknown-to-host-compiler": "",
    "--forward-unknown-to-host-linker -forward-unknown-to-host-linker": "",
    "--forward-unknown-opts -forward-unknown-opts": "",
    "--allow-unsupported-compiler -allow-unsupported-compiler": "",
    "--Wno-deprecated-gpu-targets -Wno-deprecated-gpu-targets": "",
    "--Wno-deprecated-declarations": "-Wno-deprecated-declarations",
    "--Wext-lambda-captures-this -Wext-lambda-captures-this": "",
    "--Wdefault-stream-launch -Wdefault-stream-launch": "",
    "--extra-device-vectorization -extra-device-vectorization": "",
    "--display-error-number -err-no --no-display-error-number -no-err-no": "",
    "--resource-usage -res-usage --source-in-ptx -src-in-ptx": "",
    "--keep -keep --save-temps -save-temps": "",
    "--dlink-time-opt -dlto --no-compress -no-compress": "",
    "--restrict -restrict --use-local-env -m64 --m64": "",
    "--objdir-as-tempdir -objtemp --dont-use-profile -noprof --no-device-link -nodlink --jobserver": "",
    "--no-host-device-initializer-list -nohdinitlist --no-host-device-move-forward -nohdmoveforward": "",
    "--Wreorder --Wmissing-launch-bounds -Wmissing-launch-bounds --keep-device-functions": "",
    "--no-exceptions -noeh": "-fno-exceptions",
    "--disable-warnings": "-w",
}
# The same for options that take a value, for which `{}` stands. A table maps particular values.
SETTINGS: dict[str, str | dict[str, str]] = {
    "--generate-code -gencode --gpu-architecture -arch --gpu-code -code": "",
    "--ftz -ftz": {"true": _FLUSH, "false": ""},
    "--fmad -fmad": {"true": "", "false": "-ffp-contract=off"},
    "--maxrregcount -maxrregcount": "-mllvm -mtgpu-maxregcnt={}",
    "--default-stream -default-stream": {
        "legacy": "",
        "null": "",
        "per-thread": "-DMUSA_API_PER_THREAD_DEFAULT_STREAM",
    },
    "--prec-div -prec-div --prec-sqrt -prec-sqrt": "",
    "--ptxas-options -Xptxas --nvlink-options -Xnvlink -Xfatbin --fatbin-options -Xcudafe -Xcicc": "",
    "--threads -t --split-compile -split-compile --split-compile-extended": "",
    "--diag-suppress -diag-suppress --diag-warn -diag-warn --diag-error -diag-error --Werror": "",
    "--compress-mode -compress-mode --dopt -dopt --Ofast-compile -Ofc": "",
    "--static-global-template-stub -static-global-template-stub": "",
    "--device-entity-has-hidden-visibility -device-entity-has-hidden-visibility": "",
    "--cudart -cudart --cudadevrt -cudadevrt --keep-dir -keep-dir --machine -m": "",
    "--brief-diagnostics -brief-diag --optimization-info -opt-info --time -time": "",
    "--jump-table-density -jtd --target-directory -target-dir --frandom-seed": "",
    "--ftemplate-depth -ftemplate-depth": "-ftemplate-depth={}",
    "--ftemplate-backtrace-limit -ftemplate-backtrace-limit": "-ftemplate-backtrace-limit={}",
    "-mllvm": "-mllvm {}",
    "-Xclang": "-Xclang {}",
}
# Options that ask for NVIDIA's own formats or for nvcc's inner steps.
REFUSED = (
    "--ptx -ptx --cubin -cubin --fatbin -fatbin --optix-ir -optix-ir --ltoir -ltoir --cuda -cuda "
    "--dryrun -dryrun --run -run --output-directory -odir"
)
# nvcc gives these flags only to g++. mcc would fail on g++'s own flags, and would apply the fast-maths flags
# to kernels too.
HOST_ONLY = re.compile(
    r"-f(?:no-gnu-unique|concepts\S*|abi-version=\d+|no-var-tracking\S*|coroutines)|-Werror|-v"
    r"|-Ofast|-f(?:(?:fast|associative|reciprocal)-math|unsafe-math-optimizations|finite-math-only"
    r"|no-signed-zeros|strict-aliasing)"
)

LIBRARIES = {
    "cudart": "musart",
    "cuda": "musa",
    "cublas": "mublas",
    "cublasLt": "mublasLt",
    "curand": "murand",
    "cufft": "mufft",
    "cusparse": "musparse",
    "cusolver": "musolver",
    "cudnn": "mudnn",
    "nccl": "mccl",
    "nvjpeg": "mtjpeg",
}
# Header-only on MUSA, or part of the runtime.
UNNEEDED_LIBRARIES = ("nvToolsExt", "cudadevrt", "culibos")
TORCH_CUDA_LIBRARIES = ("c10_cuda", "torch_cuda", "torch_cuda_cu", "torch_cuda_cpp")


def musa_library(name: str) -> str | None:
    """What to link in place of `-lname`. None where nothing is needed."""
    stem = re.sub(r"^:lib(\w+)\.(?:a|so[.\d]*)$", r"\1", name).removesuffix("_static")
    return None if stem in UNNEEDED_LIBRARIES else LIBRARIES.get(stem, name)


def is_cuda_library(name: str) -> bool:
    return name in TORCH_CUDA_LIBRARIES or musa_library(name) != name
