"""CMake projects, unchanged."""

import pytest

# It tells whether it was ported: only then is the name MUSA's before it is quoted.
HOST = """
    #include <cuda_runtime.h>
    #include <stdio.h>
    #define QUOTE(name) #name
    void fill(int* out, cudaStream_t stream);
    int main() {
      int *device, host = 0;
      cudaMalloc(&device, sizeof host);
      fill(device, nullptr);
      cudaMemcpy(&host, device, sizeof host, cudaMemcpyDeviceToHost);
      printf("%d %s", host, QUOTE(cudaFree));
    }
"""
KERNEL = """
    __device__ int seven();
    __global__ void put(int* out) { *out = seven(); }
    void fill(int* out, cudaStream_t stream) { put<<<1, 1, 0, stream>>>(out); }
"""
SEVEN = "__device__ int seven() { return 7; }"
LANGUAGE = """
    cmake_minimum_required(VERSION 3.18)
    project(seven LANGUAGES CXX CUDA)
    find_package(CUDAToolkit 12.0 REQUIRED)
    set(CMAKE_CXX_STANDARD 11)
    set(CMAKE_CUDA_STANDARD 11)
    message(STATUS "found ${CMAKE_CUDA_COMPILER_ID} ${CMAKE_CUDA_COMPILER_VERSION}")
    message(STATUS "for ${CMAKE_CUDA_ARCHITECTURES}")
    add_library(kernels STATIC kernel.cu seven.cu)
    set_target_properties(kernels PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
    add_executable(app host.cpp)
    target_link_libraries(app kernels CUDA::cudart CUDA::cublas)
"""
OLD_MODULE = """
    cmake_minimum_required(VERSION 3.10)
    project(seven CXX)
    find_package(CUDA REQUIRED)
    cuda_add_executable(app host.cpp kernel.cu)
"""


@pytest.mark.parametrize("options", [["-GNinja"], ["-DCMAKE_CXX_COMPILER=/usr/bin/g++"]])
def test_the_cuda_language_and_toolkit(project, options):
    project.write({"CMakeLists.txt": LANGUAGE, "host.cpp": HOST, "kernel.cu": KERNEL, "seven.cu": SEVEN})
    assert "found NVIDIA 12.4.0\n-- for 89" in project.run("cmake", "-B", "../build", *options).stdout
    before = project.contents()
    project.run("cmake", "--build", "../build", "--parallel", "1")
    assert project.run("../build/app").stdout == "7 musaFree"
    assert project.contents() == before


def test_the_old_module(project):
    project.write({"CMakeLists.txt": OLD_MODULE, "host.cpp": HOST, "kernel.cu": KERNEL + SEVEN})
    done = project.run("sh", "-ec", "cmake -B build; cmake --build build; build/app")
    assert done.stdout.endswith("7 musaFree")


def test_scikit_build_core_with_torch(project):
    project.write(
        {
            "pyproject.toml": """
                [build-system]
                requires = ["scikit-build-core", "torch"]
                build-backend = "scikit_build_core.build"
                [project]
                name = "seven"
                version = "1"
            """,
            "CMakeLists.txt": """
                cmake_minimum_required(VERSION 3.18)
                project(seven CXX)
                set(CMAKE_CXX_STANDARD 20)
                find_package(Torch 2.7 REQUIRED)
                if(NOT CUDA_FOUND OR NOT CMAKE_CUDA_FLAGS MATCHES "code=sm_89")
                  message(FATAL_ERROR "this torch has no CUDA")
                endif()
                add_library(seven MODULE ops.cpp kernel.cu)
                target_link_libraries(seven PRIVATE ${TORCH_LIBRARIES})
                install(TARGETS seven DESTINATION .)
            """,
            "kernel.cu": KERNEL + SEVEN,
            "ops.cpp": """
                #include <c10/cuda/CUDAStream.h>
                void fill(int* out, cudaStream_t stream);
                extern "C" bool run(int* out) {
                  const auto stream = c10::cuda::getCurrentCUDAStream();
                  return fill(out, stream), stream.device().is_cuda();
                }
            """,
        }
    )
    pip = "pip install --no-build-isolation --no-deps --no-index --target out ."
    project.run(*pip.split(), CMAKE_BUILD_PARALLEL_LEVEL=1)
    code = """if True:
        import ctypes, torch
        x = torch.zeros(1, dtype=torch.int32).cuda()
        print(ctypes.CDLL("out/libseven.so").run(ctypes.c_void_p(x.data_ptr())) & 1, x.item())
    """
    assert project.python("-c", code).stdout == "1 7\n"
