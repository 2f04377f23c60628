import re

import pytest

from musabridge.port import Include, Options, musa_name, port_source


def port(text, **options):
    return port_source(text.encode(), "k.cu", Options(**options)).data.decode()


def cases(table):
    """One a line, or two where the second starts with `=>`. A pilcrow is a line break in the source."""
    return [case.replace("¶", "\n").split("\n=> ") for case in re.split(r"\n(?!=> )", table.strip())]


PORTED = r"""
*out = cudaGetLastError();
=> *out = musaGetLastError();
/* x */ cudaFree(p); // see cub/util
=> /* x */ musaFree(p); // see cub/util
cudaDeviceProp p; cudaError_t cudaGetDeviceProperties(cudaDeviceProp*, int);
=> musaDeviceProp p; musaError_t musaGetDeviceProperties(musaDeviceProp*, int);
cudaLaunchKernelEx(&c, k); __nv_fp8_e4m3 x;
=> musaLaunchKernelEx(&c, k); __mt_fp8_e4m3 x;
CUresult r = cuMemAlloc_v2(&p, n); r == CUDA_SUCCESS
=> MUresult r = muMemAlloc_v2(&p, n); r == MUSA_SUCCESS
cublasLtMatmul(CUBLASLT_EPILOGUE_GELU, CUDA_R_16BF)
=> mublasLtMatmul(MUBLASLT_EPILOGUE_GELU, MUSA_R_16BF)
curandStatePhilox4_32_10_t s; curand_uniform4(&s); curand(&s)
=> murandStatePhilox4_32_10_t s; murand_uniform4(&s); murand(&s)
cufftExecC2C; cusparseSpMM; cusolverDnCungqr; cudnnCreate
=> mufftExecC2C; musparseSpMM; musolverDnCungqr; mudnnCreate
ncclComm_t c; nvjpegDecode; nvtxRangePushA; nvtx3::mark
=> mcclComm_t c; mtjpegDecode; mttxRangePushA; mttx3::mark
__nv_bfloat162 b; nv_half h; make_cuComplex
=> __mt_bfloat162 b; __half h; make_muComplex
using namespace cute; cutlass::half_t h; CUTLASS_DEVICE
=> using namespace mute; mutlass::half_t h; MUTLASS_DEVICE
namespace c = ::cutlass; cute::cute::x
=> namespace c = ::mutlass; mute::cute::x
thrust::cuda::par.on(s); cuda::std::plus<> p;
=> thrust::musa::par.on(s); musa::std::plus<> p;
at :: /**/ cuda::OptionalCUDAGuard g;
=> at :: /**/ musa::OptionalMUSAGuard g;
using namespace at; cuda::getCurrentCUDAStream();
=> using namespace at; musa::getCurrentMUSAStream();
namespace at { namespace cuda { int f(); } }
=> namespace at { namespace musa { int f(); } }
return ::c10::cuda::current_device();
=> return ::c10::musa::current_device();
C10_CUDA_CHECK(aoti_torch_get_current_cuda_stream(0, &s));
=> C10_MUSA_CHECK(aoti_torch_get_current_musa_stream(0, &s));
torch::kCUDA, kCUDA, c10::DeviceType::CUDA
=> torch::kPrivateUse1, kPrivateUse1, c10::DeviceType::PrivateUse1
torch::headeronly::DeviceType::CUDA, DispatchKey::AutogradCUDA
=> torch::headeronly::DeviceType::PrivateUse1, DispatchKey::AutogradPrivateUse1
TORCH_LIBRARY_IMPL(demo, CUDA, m) { m.impl("CUDA", &f); }
=> TORCH_LIBRARY_IMPL(demo, PrivateUse1, m) { m.impl("CUDA", &f); }
STABLE_TORCH_LIBRARY_IMPL¶(CAT(a, b), // key¶ CUDA¶, m)
=> STABLE_TORCH_LIBRARY_IMPL¶(CAT(a, b), // key¶ PrivateUse1¶, m)
TORCH_LIBRARY_IMPL_EXPAND(NAME, AutocastCUDA, m)
=> TORCH_LIBRARY_IMPL_EXPAND(NAME, AutocastPrivateUse1, m)
TORCH_LIBRARY_IMPL(a, Autocast, m) { Guard g(c10::DispatchKey::Autocast); }
=> TORCH_LIBRARY_IMPL(a, AutocastPrivateUse1, m) { Guard g(c10::DispatchKey::AutocastPrivateUse1); }
using namespace at::autocast; f(cached_cast(t, g(a, b))...);
=> using namespace at::autocast; f(cached_cast(t, g(a, b), c10::DeviceType::PrivateUse1)...);
m.impl("f",¶ torch::kCUDA, &f);
=> m.impl("f",¶ torch::kPrivateUse1, &f);
namespace ts = torch::stable; using D = c10::DeviceType; ts::DeviceType::CUDA; D::CUDA
=> namespace ts = torch::stable; using D = c10::DeviceType; ts::DeviceType::PrivateUse1; D::PrivateUse1
t.device_type == kDLCUDA; case DLDeviceType::kDLCUDA:
=> t.device_type == kDLExtDev; case DLDeviceType::kDLExtDev:
at::detail::getCUDAHooks().deviceCount(); at::globalContext().lazyInitCUDA();
=> at::detail::getPrivateUse1Hooks().deviceCount(); at::globalContext().lazyInitPrivateUse1();
#if THRUST_DEVICE_SYSTEM == THRUST_DEVICE_SYSTEM_CUDA
=> #if THRUST_DEVICE_SYSTEM == THRUST_DEVICE_SYSTEM_MUSA
#include <cuda_runtime.h>¶# include "cublas_v2.h"
=> #include <musa_runtime.h>¶# include "mublas.h"
#include /* c */ <c10/cuda/CUDAGuard.h>
=> #include /* c */ <torch_musa/csrc/core/MUSAGuard.h>
#include <ATen/cuda/detail/IndexUtils.cuh>
=> #include <ATen/musa/detail/IndexUtils.muh>
#if __has_include(<cuda_fp8.h>)
=> #if __has_include(<musa_fp8.h>)
#define RUNTIME_HEADER <cuda_runtime.h>
=> #define RUNTIME_HEADER <musa_runtime.h>
#ifndef __CUDACC_EXTENDED_LAMBDA__¶#ifdef CUBLAS_API_H_
=> #ifndef __MUSACC__¶#ifdef MUBLAS_API_H_
#define GEMM(T) cublas ## T ## gemm
=> #define GEMM(T) mublas ## T ## gemm
#define KIND(k) cudaMemcpy##k¶#define R(t) CUDA_R_##t
=> #define KIND(k) musaMemcpy##k¶#define R(t) MUSA_R_##t
#define cudaMalloc hipMalloc
=> #define musaMalloc hipMalloc
int n = 1'000; cudaFree(p); char q = '"'; cudaFree(p);
=> int n = 1'000; musaFree(p); char q = '"'; musaFree(p);
f("\\"); cudaFree(R"x(")x", L'"'); cudaFree(p);
=> f("\\"); musaFree(R"x(")x", L'"'); musaFree(p);
#if 0¶it's off¶#endif¶cudaFree('x');
=> #if 0¶it's off¶#endif¶musaFree('x');
if (pdl) cudaGridDependencySynchronize();
=> if (pdl) void();
a.id = cudaLaunchAttributeProgrammaticStreamSerialization;
=> a.id = musaLaunchAttributeIgnore;
"""

UNTOUCHED = r"""
#include "rw_cuda.h"¶#include "cuda/rw.h"¶#include "my_cuda_runtime.h"
#include "cutlass_extensions/e.h"¶#include <mine/cudaMalloc.h>¶#include "../../c/t.h"
x_cuda.height; int conv_half, my_cudaMalloc_count; bool cuda; int cu, cuSeqlens, cur, cute, cutlass;
m.def("cutlass_scaled_mm(Tensor cudaStream_t)"); getenv("CUDA_NUM_THREADS");
CUDA_CHECK CUBLAS_CHECK NCCL_CHECK CUTLASS_CHECK CUDA_NUM_THREADS CUDA_HOST_DEVICE WITH_CUDA USE_CUDA
cudaMallocChecked cudaErrorCheck cudaDeviceId cudaStatus cudaStream cublasHandle cublas_status cuda_error
namespace cuda { int f(); } mine::cuda::f(); cuda::f(); x.cuda(); mine::cute::y;
enum class Backend { CPU, CUDA }; Backend::CUDA; mine::DeviceType::CUDA; mine::kCUDA;
enum class DeviceType { kCPU, kCUDA, CUDA }; DeviceType::CUDA; DeviceType::kCUDA;
at::CUDA(at::kFloat); void cudaGridDependencySynchronize() {}
bool is_cuda = p.is_cuda; is_cuda(x); TORCH_LIBRARY_IMPL(CUDA, CPU, m)
// cudaFree \¶ cudaFree¶/* cudaFree¶ */ R"(¶cudaFree " )"; "\¶cudaFree";
#error cudaMalloc needs __CUDA_ARCH__
#define cudaEventDisableTiming musaEventDisableTiming
#define cudaFree(p) musaFree(p)
typedef musaStream_t cudaStream_t; using cudaEvent_t = musaEvent_t;
#define NAME(x) x##_cuda¶#define MINE(x) my_##cudaMalloc¶#define OWN(x) cuda_##x
#define KERNEL(x) cuda##x¶KERNEL(Blur)
class Autocast; cached_cast(a, b); is_enabled(); at::autocast::cached_cast(t, x, at::kCPU);
#define MINE(x) mine::k##x, k##x, at::mask##x
enum DLDeviceType { kDLCUDA = 2, kDLCUDAHost = 3 }; case kDLCUDA: case kDLExtDev:
#define ON(k) mine::DeviceType::k, Backend::k¶REGISTER(CUDA); c10::DispatchKey::CPU; at::DeviceType::XPU;
bool hasCUDA(); x = hasCUDA() || mine::hasCUDA() || cv.hasCUDA() || at::musa::getNumGPUs();
at::Device device() const; at::Device of(const Tensor& x); at::Device f(int); mine::Device("cuda"); out.str();
at::Device f(const std::string& s = "cuda"); at::Device g(std::string); at::Device h(at::Tensor);
using namespace at; enum class Device { gpu }; std::function<Device(T)> f; Device g(T const&);
at::Device a(at::kCPU), b = x.device(); at::Device c = x.device(); f(at::Device d = 0, int n = 0);
at::musa::getCurrentDeviceProperties(); mine::getDeviceProperties(0); cuda::warp_size();
int warpSize = 32; f(p.warpSize, p->warpSize, &warpSize); warpSize /= 2; int& warpSize;
__device__ Half __shfl_sync(unsigned m, Half v, int l) {} tile.shfl(v, 0);
mine::WarpReduce<T> r; cub::WarpScan<T, 16> s; own.getCurrentDeviceProperties();
#define CUDA_VERSION 12040¶#define F(warpSize) 1
cudaFree$ cudaFreeé écudaFree
"""


@pytest.mark.parametrize(("before", "after"), cases(PORTED))
def test_toolkit_and_torch_names_are_ported(before, after):
    assert port(before) == after
    assert port(after) == after


@pytest.mark.parametrize("text", [row[0] for row in cases(UNTOUCHED)])
def test_everything_else_stays(text):
    ported = port_source(text.encode(), "k.cu")
    assert ported.data == text.encode()


def test_a_projects_header_wins_over_the_toolkits():
    text = '#include "cuda_fp16.h"\n#include <cutlass/half.h>\n#include <cuda.h>\ncutlass::half_t h;'
    own = {"cuda_fp16.h", "cutlass/half.h", "cutlass/cutlass.h"}
    assert port(text, is_project_header=lambda _, include: include.name in own) == text.replace(
        "cuda.h", "musa.h"
    )


def test_includes_are_listed_as_the_original_names_them():
    text = '#include "é.cuh"\n// #include "no.h"\n#  include_next <cuda.h>\nint my_include<T>;'
    for name in ("k.cu", "k.muh"):
        assert port_source(text.encode(), name).includes == (Include("é.cuh", True), Include("cuda.h", False))


@pytest.mark.parametrize("name", ["k.mu", "k.muh"])
def test_musa_files_are_left_alone(name):
    data = b'cudaFree(p); asm volatile("mov.b32 %0, 1;" : "=r"(x)); x.is_cuda();'
    ported = port_source(data, name)
    assert (ported.data, ported.findings, ported.needs_helpers) == (data, (), False)


def test_flags_are_renamed_like_code():
    assert musa_name("__CUDA_NO_HALF_OPERATORS__") == "__MUSA_NO_HALF_OPERATORS__"
    assert musa_name("ENABLE_CUTLASS_MOE_SM90") == "ENABLE_CUTLASS_MOE_SM90"


def test_is_cuda_asks_for_musa_on_every_kind_of_object(run_ported):
    assert (
        run_ported(
            """
        #include <memory>
        #include <stdio.h>
        enum class Type { CPU, PrivateUse1 };
        struct Aten { bool musa; bool is_privateuseone() const { return musa; } };
        struct StableDevice { Type type() const { return Type::PrivateUse1; } };
        struct Stable { StableDevice device() const { return {}; } };
        struct Own { bool is_cuda() const { return true; } bool twice() { return this->is_cuda(); } };
        namespace ns { template <class T> T make() { return {}; } Aten on{true}; }
        #define ON_GPU(x) (x).is_cuda()
        #define BARE(x) x.is_cuda()
        #define PASTED(x) x##_1.is_cuda()
        bool returned(Aten t) { if (t.musa) return(t).is_cuda(); return !t.is_cuda(); }
        int main() {
          Aten all[2][1] = {{{false}}, {{true}}}, t_1{true};
          auto pointer = std::make_shared<Stable>();
          Aten* raw = &t_1;
          const bool answers[] = {
              !all[0][0].is_cuda(), all[1][0] . is_cuda ( ), pointer->is_cuda(), pointer->device().is_cuda(),
              ns::make<Stable>().is_cuda(), ::ns::on.is_cuda(), Own{}.is_cuda(), Own().twice(), ON_GPU(*raw),
              BARE(t_1), PASTED(t), returned(t_1), (bool)(*raw).is_cuda(), static_cast<Aten*>(raw)->is_cuda(),
              0 < 1 && 1 > (all[0])->is_cuda(), raw ? raw->is_cuda() : false, Aten{true}.is_cuda()};
          for (bool answer : answers) printf("%d ", answer);
        }
        """
        )
        == ["1"] * 17
    )


def test_a_pasted_device_constant_is_ported_once():
    once = port("#define ON(d) f(::at::k ## d, at::k##d##2)")
    assert once.count("musabridge::as_musa(") == 2 and port(once) == once


@pytest.mark.parametrize("name", ["float_to_fp8", "float2_to_fp8x2", "fp8x2_to_halfraw2", "halfraw_to_fp8"])
def test_fp8_conversions_have_the_sdks_prefix(name):
    source = f"x = __nv_cvt_{name}(y, __NV_E4M3); __nv_fp8_storage_t z;"
    expected = f"x = __musa_cvt_{name}(y, __MT_E4M3); __mt_fp8_storage_t z;"
    assert port_source(source.encode(), "k.cu").data.decode() == expected
