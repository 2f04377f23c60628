"""The naming rules and their exceptions. They drive the porter, the checker and docs/names.md."""

from dataclasses import dataclass, field
from enum import Enum


class Status(Enum):
    RENAMED = "renamed"
    DIFFERS = "differs"
    UNSUPPORTED = "unsupported"


@dataclass(frozen=True)
class Library:
    """Names that start with one of `prefixes` and go on in words that the library uses (vocabulary.txt)."""

    title: str
    prefixes: dict[str, str]
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Row:
    """Names or headers that match `pattern` in full become `target`, a template for `re.Match.expand`."""

    pattern: str
    target: str = r"\g<0>"
    status: Status = Status.RENAMED
    reason: str = ""
    remedy: str = ""


def _unsupported(pattern: str, reason: str, remedy: str = "") -> Row:
    remedy = (
        remedy or "Put this code behind `#ifndef __MUSACC__` and add another path, or leave the file out."
    )
    return Row(pattern, status=Status.UNSUPPORTED, reason=reason, remedy=remedy)


def _differs(pattern: str, target: str, reason: str, remedy: str) -> Row:
    return Row(pattern, target, Status.DIFFERS, reason, remedy)


def _cu(title: str, stem: str, *upper: str, headers: str) -> Library:
    prefixes = {f"cu{stem}": f"mu{stem}"} | {f"CU{end}_": f"MU{end}_" for end in (stem.upper(), *upper)}
    return Library(title, prefixes, {rf"cu({stem}(?:{headers})\.h)": r"mu\1"})


LIBRARIES = (
    Library(
        "Runtime",
        {"cuda": "musa", "make_cuda": "make_musa", "CUDART_": "MUSART_"},
        {
            r"cuda(_(?:runtime|runtime_api|device_runtime_api|profiler_api|occupancy|stdint|\w+_types"
            r"|(?:pipeline|awbarrier)\w*|e?gl_interop)\.h)": r"musa\1"
        },
    ),
    Library(
        "Driver",
        {"cu": "mu", "CU": "MU", "CU_": "MU_", "CUDA_": "MUSA_", "PFN_cu": "PFN_mu", "make_cu": "make_mu"},
        {r"cuda((?:E?GL|Profiler)?(?:Typedefs)?\.h)": r"musa\1", r"cuComplex\.h": "muComplex.h"},
    ),
    Library(
        "half, bfloat16, fp8",
        {"__nv_": "__mt_", "__NV_": "__MT_"},
        {r"cuda(_(?:fp16|bf16|fp8)\.h(?:pp)?)": r"musa\1"},
    ),
    _cu("cuBLAS, cuBLASLt", "blas", "BLASLT", "BLASXT", headers="|Lt|Xt|_api"),
    _cu(
        "cuRAND", "rand", headers=r"|_(?:kernel|normal|uniform|lognormal|poisson|discrete|globals|m\w*32\w*)"
    ),
    _cu("cuFFT", "fft", headers="|Xt|w"),
    _cu("cuSPARSE", "sparse", headers="|_v2"),
    _cu("cuSOLVER", "solver", "SOLVERRF", headers="Dn|Sp|Rf|Mg|_common"),
    _cu("cuDNN", "dnn", headers=""),
    Library("NCCL", {"nccl": "mccl", "NCCL_": "MCCL_"}, {r"nccl\.h": "mccl.h"}),
    Library("nvJPEG", {"nvjpeg": "mtjpeg", "NVJPEG_": "MTJPEG_"}, {r"nvjpeg\.h": "mtjpeg.h"}),
    Library(
        "NVTX",
        {"nvtx": "mttx", "NVTX_": "MTTX_", "NVTX3_": "MTTX3_"},
        {r"(?:nvtx3/)?nvToolsExt\.h": "mttx/mtToolsExt.h", r"nvtx3/nvtx3\.hpp": "mttx/mttx.hpp"},
    ),
)

# Spellings that also change inside a library's name.
INNER_SPELLINGS = {"cuda": "musa", "Cuda": "Musa", "CUDA": "MUSA", "CUBIN": "MUBIN", "CUCONTEXT": "MUCONTEXT"}

_NO_OVERLAP = "dependent launches become ordinary ones, which never overlap"

# Tried in order, before the libraries' rules.
TOOLKIT_NAMES = (
    _unsupported(r"(?:PFN_cu|cu|CU)\w*(?:D3D(?:9|1\d)|VDPAU|WGL)\w*", "MUSA has no such graphics interop"),
    _unsupported(
        r"(?:PFN_cu|cu|CU)\w*(?:NvSci|NVSCI|Nvlink|NVLINK|_NVVM)\w*", "it is specific to NVIDIA hardware"
    ),
    _unsupported(r"cuTensorMap\w+|CUtensorMap\w*|CU_TENSOR_MAP_\w+", "MUSA has no TMA unit"),
    _unsupported(
        r"cuda(?:LaunchAttribute|FuncAttribute|Occupancy)\w*Cluster\w*|__cluster_dims__",
        "MUSA has no thread block clusters",
    ),
    _unsupported(
        r"__nv_(?:cvt_)?\w*(?:fp[46]|e8m0)\w*|__NV_E(?:2M[13]|3M2)", "MUSA has no such number format"
    ),
    _unsupported(r"nvrtc[A-Z]\w+|NVRTC_(?:SUCCESS|ERROR_\w+)", "source held in strings is not ported"),
    _unsupported(
        r"nvml[A-Z]\w+|NVML_(?:SUCCESS|ERROR_\w+)", "MTML has another interface", "Call MTML instead."
    ),
    _unsupported(
        r"cupti[A-Z]\w+|CUpti_\w+|npp[is][A-Z]\w+|nvshmemx?_\w+|cusparseLt[A-Z]\w+|cutensor[A-Z]\w+"
        r"|cuFile(?:Driver|Handle|Buf|Read|Write|Batch)\w*",
        "musabridge does not port this library",
    ),
    _unsupported(r"__nvvm_\w+", "it is a built-in of NVIDIA's compiler"),
    Row(
        "cudaLaunchAttributeProgrammaticStreamSerialization", "musaLaunchAttributeIgnore", reason=_NO_OVERLAP
    ),
    Row("cudaGridDependencySynchronize|cudaTriggerProgrammaticLaunchCompletion", "void", reason=_NO_OVERLAP),
    Row("nvcuda", "mtmusa", reason="for wmma, see [warps](porting.md#warps)"),
    Row("CUBLAS_TF32_TENSOR_OP_MATH", "MUBLAS_MATH_MODE_TP32_TENSOR", reason="as torch_musa sets it"),
    Row(r"__nv_(cvt_\w+_to_\w+)", r"__musa_\1"),
    Row("nv_(bfloat162?)", r"mt_\1"),
    Row("(?:__)?nv_(half2?(?:_raw)?)", r"__\1"),
    Row("CUDA(API|RTAPI(?:_CDECL)?)", r"MUSA\1"),
    Row("cu(rand4?)", r"mu\1"),
)

# Macros that code only tests for, so an SDK that lacks one is no fault.
COMPILER_NAMES = (
    Row(r"__CUDA(CC_(?:RTC|RDC|DEBUG)__|_NO_(?:HALF|BFLOAT16|FP8)\w*__)", r"__MUSA\1"),
    Row(r"__CUDA(_(?:(?:FP16|BF16|FP8)_(?:TYPES_EXIST|H)|RUNTIME(?:_API)?_H)__)", r"__MUSA\1"),
    Row(
        "__(CUDA_ARCH_LIST)__",
        r"MUSABRIDGE_\1",
        reason="the build defines it as its targets' declared levels",
    ),
    Row(
        "__(CUDA_ARCH_(?:FAMILY_)?SPECIFIC)__",
        r"MUSABRIDGE_\1",
        reason="never defined, as for nvcc's ordinary targets",
    ),
    Row("__cuda_cuda_h__", "__musa_musa_h__"),
    Row("(_?)CU((?:BLAS(?:_API|_V2)?|RAND(?:_KERNEL)?|FFT|SPARSE)_H_)", r"\1MU\2"),
    Row("THRUST_DEVICE_SYSTEM_CUDA", "THRUST_DEVICE_SYSTEM_MUSA"),  # As in MooreThreads/muThrust's tests.
    Row("CUDA_(API_PER_THREAD_DEFAULT_STREAM|NO_HALF|NO_BFLOAT16)", r"MUSA_\1"),
)

TORCH_NAMES = (
    Row(
        "(Optional)?CUDA(Guard|StreamGuard|MultiStreamGuard|Stream|Event|Graph|GeneratorImpl|GuardImpl"
        "|CachingAllocator|Allocator|StreamCaptureModeGuard|(?:Stream)?GuardHandle)",
        r"\1MUSA\2",
    ),
    Row(
        "(getCurrent|getDefault|setCurrent|create|get)"
        "CUDA(Stream|BlasHandle|BlasLtHandle|SolverDnHandle|Generator|DeviceAllocator)",
        r"\1MUSA\2",
    ),
    Row("([gs]et_autocast)_gpu_dtype", r"\1_privateuseone_dtype"),
    Row("PhiloxCudaState", "PhiloxMusaState"),
    Row("philox_cuda_state", "philox_musa_state"),
    Row(
        "C10_CUDA_(CHECK|CHECK_WARN|KERNEL_LAUNCH_CHECK|IGNORE_ERROR|ERROR_HANDLED|CLEAR_ERROR)",
        r"C10_MUSA_\1",
    ),
    Row("AT_CUDA_(CHECK|DRIVER_CHECK)", r"AT_MUSA_\1"),
    Row("TORCH_CUDA(BLAS|SPARSE)_CHECK", r"TORCH_MUSA\1_CHECK"),
    Row("TORCH_CUSOLVER_CHECK", "TORCH_MUSOLVER_CHECK"),
    Row("aoti_torch_device_type_cuda", "aoti_torch_device_type_privateuse1"),
    Row(
        r"((?:aoti_)?torch_(?:[gs]et_current_|get_|create_|delete_|c10_)?)cuda"
        r"(_(?:stream\w*|guard\w*|blas_handle|caching_allocator_\w+|check_msg|free_error_msg))",
        r"\1musa\2",
    ),
    _differs(
        "CUDA_KERNEL_ASSERT(?:_MSG|_PRINTF|_VERBOSE)?",
        r"\g<0>",
        "a failure is reported as an illegal memory access, and torch_musa's own builder drops the check",
        "Build with `musabridge run`, or check the condition on the host too.",
    ),
    Row("getCUDAHooks", "getPrivateUse1Hooks"),
    Row("lazyInitCUDA", "lazyInitPrivateUse1"),
    _unsupported("getCudnnHandle|AT_CUDNN_CHECK", "torch_musa's handle is a muDNN C++ object"),
)

CUTLASS_NAMES = (
    Row(
        r"CU(T(?:LASS|E)_(?:(?:HOST_DEVICE|DEVICE|HOST|GLOBAL|INLINE_CONSTANT|STATIC_ASSERT|STATIC_V|GCC_\w+"
        r"|PRAGMA_\w+|UNROLL|NO_UNROLL|GEMM_LOOP|ASSERT|UNUSED|TRACE_HOST|CONSTEXPR_IF_CXX17|NOT_IMPLEMENTED"
        r"|CMATH_NAMESPACE|LAMBDA_FUNC_INLINE|REQUIRES|INVALID_CONTROL_PATH)(?:_V|_RTC)?|ARCH_\w+))",
        r"MU\1",
    ),
    Row("cutlassGetStatusString", "mutlassGetStatusString"),
)

# Namespaces, renamed only where the name is used as one.
CUTLASS_NAMESPACES = {"cutlass": "mutlass", "cute": "mute"}
NAMESPACES = {"nvtx3": "mttx3"}
# `cuda` is the toolkit's or torch's namespace inside these ...
CUDA_NAMESPACE_PARENTS = frozenset(("at", "c10", "torch", "thrust", "thrust::system"))
# ... and, unqualified, in front of these members or any of TORCH_NAMES.
CUDA_NAMESPACE_MEMBERS = (
    Row(
        r"std|atomic(?:_ref)?|barrier|(?:make_)?pipeline\w*|memcpy_async|aligned_size_t|thread_scope\w*"
        r"|memory_order\w*|m(?:ax|in)imum|proclaim_return_type",
        "musa",
        reason="libcu++",
    ),
    Row("get(?:Current)?DeviceProperties|getStreamFrom(?:Pool|External)|getNumGPUs|philox", "musa"),
    _unsupported("ptx|annotated_ptr|access_property", "it wraps NVIDIA instructions"),
)

TOOLKIT_HEADERS = (
    Row(r"cublas_v2\.h", "mublas.h"),
    Row(r"curand_philox4x32_x\.h", "murand_philox4x32_10.h"),
    _unsupported(r"cuda/(?:ptx|annotated_ptr)|nv/target", "it wraps NVIDIA instructions"),
    _unsupported(r"cuda_fp[46]\.h(?:pp)?", "MUSA has no such number format"),
    _unsupported(r"cuda_?(?:d3d|D3D|vdpau|VDPAU)\w+\.h|cudaVDPAU\.h", "MUSA has no such graphics interop"),
    _unsupported(
        r"(?:nvrtc|nvml|nvshmemx?|cupti\w*|npp\w*|cufile|cusparseLt|cutensor|cudnn_frontend)\.h",
        "musabridge does not port this library",
    ),
    Row(
        r"cuda/(std/[\w./]+|atomic|barrier|pipeline|functional|semaphore|latch)", r"musa/\1", reason="libcu++"
    ),
    Row(r"thrust/system/cuda/(.+)", r"thrust/system/musa/\1"),
)

CUTLASS_HEADERS = (
    _unsupported(
        r"cut(?:lass|e)/.*sm\d\d.*",
        "it is written for one NVIDIA architecture",
        "Use MUTLASS's kernels for the MUSA architecture, or leave the file out.",
    ),
    Row(r"cu(t(?:lass|e)/.+)", r"mu\1"),
)

_CORE, _ATEN = "torch_musa/csrc/core/", "torch_musa/csrc/aten/musa/"
TORCH_HEADERS = (
    Row(
        r"(?:c10|ATen)/cuda/CUDA(Stream|Guard|Exception|Functions|CachingAllocator|GraphsC10Utils"
        r"|MiscFunctions|Event)\.h",
        _CORE + r"MUSA\1.h",
    ),
    Row(r"c10/cuda/impl/CUDAGuardImpl\.h", _CORE + "GuardImpl.h"),
    Row(r"ATen/cuda/(CachingHostAllocator|PinnedMemoryAllocator)\.h", _CORE + r"\1.h"),
    Row(r"ATen/(?:cuda/)?CUDA(Context|ContextLight|Blas|GeneratorImpl|Graph)\.h", _ATEN + r"MUSA\1.h"),
    Row(r"ATen/cuda/Exceptions\.h", _ATEN + "Exceptions.h"),
    Row(r"ATen/cuda/CUDAGraphsUtils\.cuh", _ATEN + "MUSAGraphsUtils.muh"),
    Row(r"ATen/cuda/detail/UnpackRaw\.cuh", _ATEN + "UnpackRaw.muh"),
    Row(r"ATen/cuda/CUDADataType\.h", _ATEN + "MUSADtype.muh"),
    _unsupported(r"ATen/cudnn/.+", "torch_musa's muDNN layer has another interface"),
    Row(r"torch/cuda\.h", "torch/musa.h"),
)
# Any other header here has a copy in torch_musa's generated tree, under these spellings.
GENERATED_HEADERS = r"(?:ATen(?:/native)?|c10)/cuda/.+|THC/.+\.cuh"
GENERATED_SPELLINGS = {"cuda": "musa", "Cuda": "Musa", "CUDA": "MUSA", ".cuh": ".muh"}
