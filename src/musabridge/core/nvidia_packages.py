"""Packages that run only on NVIDIA's cards, what to use on MUSA, and how to tell a binary built for NVIDIA.

A package whose kernels are plain CUDA is not listed: built from source under musabridge, it runs on MUSA.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib.metadata import Distribution
from pathlib import Path

from packaging.utils import canonicalize_name

from musabridge.core.errors import MusabridgeError, blaming


@dataclass(frozen=True)
class NvidiaPackage:
    name: str
    # Patterns for the canonical names of its distributions.
    distributions: tuple[str, ...]
    # What programs import. Each stands for its submodules too.
    modules: tuple[str, ...]
    # A sentence: the MUSA alternative, where an open source shows one, or else what to do.
    remedy: str
    # musabridge supplies the modules, so a program runs without the distribution.
    has_stand_in: bool = False
    # The alternative has the same modules, so a program's imports stay as they are.
    has_port: bool = False
    # Nothing imports it, so it only takes up room.
    is_idle: bool = False


def _package(name: str, distributions: str, modules: str, remedy: str, **kinds: bool) -> NvidiaPackage:
    return NvidiaPackage(name, tuple(distributions.split()), tuple(modules.split()), remedy, **kinds)


def _port(name: str, distributions: str, modules: str, repository: str) -> NvidiaPackage:
    remedy = f"Install Moore Threads' port in its place: github.com/MooreThreads/{repository}."
    return _package(name, distributions, modules, remedy, has_port=True)


_SUPPLIED = "Leave it out: musabridge supplies this module."
_ATTENTION = "Call torch.nn.functional.scaled_dot_product_attention."
_NO_PORT = "No MUSA build is known."
_FOR_S5000 = "mate, for the S5000"
_TOOLKIT = """cublas* cuda-* cudnn* cufft* cufile* curand* cusolver* cusparse* nccl* npp* nvfatbin* nvjitlink*
    nvjpeg* nvshmem* nvtx* nvvm*"""

# Each repository's README says what it replaces.
PACKAGES = (
    _package("pynvml", "nvidia-ml-py nvidia-ml-py3 pynvml", "pynvml", _SUPPLIED, has_stand_in=True),
    _package("FlashAttention", "flash-attn", "flash_attn", _SUPPLIED, has_stand_in=True),
    _port("FlashAttention 3", "flash-attn-3", "flash_attn_3 flash_attn_interface", _FOR_S5000),
    _package("FlashAttention 4", "flash-attn-4", "flash_attn.cute", _ATTENTION),
    _package("FlashAttention's kernels", "", "flash_attn_cuda flash_attn_2_cuda", _ATTENTION),
    _package("xformers", "xformers", "xformers", _ATTENTION),
    _package("FlashInfer", "flashinfer flashinfer-*", "flashinfer", _ATTENTION),
    _port("FlashMLA", "flash-mla", "flash_mla", _FOR_S5000),
    _port("DeepGEMM", "deep-gemm", "deep_gemm", _FOR_S5000),
    _port("SageAttention", "sageattention", "sageattention", _FOR_S5000),
    _port("DeepEP", "deep-ep", "deep_ep", "MT-DeepEP"),
    _port("Transformer Engine", "transformer-engine transformer-engine-*",
          "transformer_engine transformer_engine_torch", "MT-TransformerEngine"),
    _port("PyCUDA", "pycuda", "pycuda", "pycuda-musa"),
    _port("tiny-cuda-nn", "tinycudann", "tinycudann", "tiny-cuda-nn-musa"),
    _port("CV-CUDA", "cvcuda cvcuda-*", "cvcuda nvcv", "CV-CUDA_musa"),
    _port("PyNvVideoCodec", "pynvvideocodec", "PyNvVideoCodec", "PyNvVideoCodec_musa"),
    _package("Apex", "apex nvidia-apex", "apex amp_C apex_C fused_layer_norm_cuda",
             "Use torch's own: torch.amp, torch.optim.AdamW(fused=True), torch.nn.LayerNorm and RMSNorm."),
    _package("CuPy", "cupy cupy-cuda*", "cupy cupy_backends cupyx",
             "Use torch's tensors, and torch.utils.cpp_extension.load_inline for raw kernels."),
    _package("CUDA Python", "cuda-bindings cuda-cccl cuda-core cuda-python cuda-tile",
             "cuda.bindings cuda.core cuda.cuda cuda.cudart cuda.nvrtc cuda.tile",
             "Use torch.cuda, or open libcudart with ctypes, which musabridge redirects."),
    _package("Numba's CUDA target", "numba-cuda", "numba.cuda",
             "Write the kernel in CUDA, and build it with torch.utils.cpp_extension.load_inline."),
    _package("TensorRT", "nvidia-tensorrt tensorrt tensorrt-* torch-tensorrt torch2trt",
             "tensorrt tensorrt_llm tensorrt_rtx torch_tensorrt torch2trt",
             "Run the model in torch, or in ONNX Runtime with github.com/MooreThreads/onnxruntime-musa."),
    _package("ONNX Runtime for CUDA", "onnxruntime-gpu", "",
             "Install onnxruntime, and the provider at github.com/MooreThreads/onnxruntime-musa."),
    _package("PaddlePaddle for CUDA", "paddlepaddle-gpu", "",
             "Install paddlepaddle, and the device at github.com/MooreThreads/paddle_musa."),
    _package("JAX for CUDA", "jax-cuda*", "", f"{_NO_PORT} Install jax for the CPU."),
    _package("Faiss for CUDA", "faiss-gpu faiss-gpu-*", "", f"{_NO_PORT} Install faiss-cpu."),
    _package("DALI", "nvidia-dali nvidia-dali-*", "nvidia.dali", "Load the data with torch.utils.data."),
    _package("CUTLASS for Python", "nvidia-cutlass nvidia-cutlass-* quack-kernels", "cutlass quack",
             f"{_NO_PORT} Use torch's operators."),
    _package("RAPIDS", "cucim* cudf cudf-* cugraph cugraph-* cuml cuml-* cuvs cuvs-* dask-cuda rmm rmm-*",
             "cucim cudf cugraph cuml cuvs dask_cuda rmm",
             f"{_NO_PORT} Use a library for the CPU, such as pandas or scikit-learn."),
    _package("NVIDIA's math libraries", "cuquantum* cutensor* nvmath-python", "cuquantum nvmath",
             f"{_NO_PORT} Use torch's operators."),
    _package("cuDNN's frontend", "nvidia-cudnn-frontend", "cudnn", "Use torch.nn.functional."),
    _package("the CUDA toolkit",
             " ".join(f"nvidia-{name}" for name in _TOOLKIT.split())
             + " cuda-toolkit cudatoolkit cudatoolkit-dev cudnn nccl pytorch-cuda",
             "", "Leave it out: the MUSA SDK takes its place.", is_idle=True),
)  # fmt: skip
_BY_MODULE = {module: package for package in PACKAGES for module in package.modules}
_TOP_LEVEL = {module.partition(".")[0] for module in _BY_MODULE}

# As in torch 2.9.1+cu128 and torch-scatter 2.1.2+pt21cu121.
_CUDA_BUILD = re.compile(r"\+\S*?cu(da)?\d{2}")
_LIBRARY = re.compile(
    r"lib(cu(da|dart|blas|blasLt|dnn|fft|rand|solver|sparse)|nccl|nvrtc|nvinfer|(c10|torch)_cuda)\.so"
)
_DEVICE_CODE = ".nv_fatbin"


def for_distribution(name: str) -> NvidiaPackage | None:
    name = canonicalize_name(name)
    return next((each for each in PACKAGES if any(fnmatchcase(name, p) for p in each.distributions)), None)


def for_module(name: str) -> NvidiaPackage | None:
    """The package of a dotted name's longest known beginning."""
    while name and name not in _BY_MODULE:
        name = name.rpartition(".")[0]
    return _BY_MODULE.get(name)


def is_top_level(name: str) -> bool:
    """Whether a listed module has this name, or lies in a package that has it."""
    return name in _TOP_LEVEL


def is_cuda_build(version: str) -> bool:
    """Whether a version, or a wheel's name, has CUDA's label."""
    return _CUDA_BUILD.search(version) is not None


def is_nvidias_library(name: str) -> bool:
    return _LIBRARY.match(name) is not None


def binary_evidence(path: Path) -> str | None:
    """Why this file was built for NVIDIA's cards, as in "needs libcudart.so.12". None if it was not."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with blaming(path, "read"), path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return None
        try:
            binary = ELFFile(file)
            needed = [
                tag.needed
                for section in binary.iter_sections("SHT_DYNAMIC")
                for tag in section.iter_tags("DT_NEEDED")  # type: ignore[attr-defined]
            ]
            # What is built on the NVIDIA emulator holds NVIDIA's code too.
            if any(name.startswith("libmusa") for name in needed):
                return None
            if library := next(filter(is_nvidias_library, needed), None):
                return f"needs {library}"
            return "holds code for NVIDIA's cards" if binary.has_section(_DEVICE_CODE) else None
        except ELFError as error:
            raise MusabridgeError(f"{path} is a damaged library: {error}.", "Install it again.") from None


def is_library(name: str) -> bool:
    return re.search(r"\.so(\.[\d.]+)?$", name) is not None


def distribution_evidence(distribution: Distribution) -> str | None:
    """Why an installed distribution was built for NVIDIA's cards, as a clause. None if it was not."""
    if is_cuda_build(distribution.version):
        return "its version has CUDA's label"
    for library in _libraries(distribution):
        if evidence := binary_evidence(library):
            return f"{library.name} {evidence}"
    return None


def _libraries(distribution: Distribution) -> Iterator[Path]:
    root = Path(str(distribution.locate_file("")))
    if distribution.read_text("RECORD"):
        paths = [root / file for file in distribution.files or ()]
    else:  # `setup.py install` records only the names that can be imported.
        names = filter(str.isidentifier, (distribution.read_text("top_level.txt") or "").split())
        paths = [path for name in names for path in (*root.glob(f"{name}.*"), *root.glob(f"{name}/**/*"))]
    return (path for path in paths if is_library(path.name) and path.is_file())
