# The installed torch, with the targets and variables that a CUDA build's package has. The installed one's own
# would either lack CUDA or look for NVIDIA's libraries.
include("${CMAKE_CURRENT_LIST_DIR}/facts.cmake")

if(DEFINED CMAKE_CXX_STANDARD AND NOT DEFINED CMAKE_CUDA_STANDARD)
  set(CMAKE_CUDA_STANDARD ${CMAKE_CXX_STANDARD})
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

if(NOT TARGET torch)
  foreach(musabridge_name c10 torch_cpu torch)
    add_library(${musabridge_name} SHARED IMPORTED)
    set_target_properties(${musabridge_name} PROPERTIES
      IMPORTED_LOCATION "${musabridge_root}/lib/lib${musabridge_name}.so"
      INTERFACE_INCLUDE_DIRECTORIES "${musabridge_includes}"
      INTERFACE_COMPILE_OPTIONS "${musabridge_defines}")
  endforeach()
  # The link replaces these names with the provider's libraries.
  foreach(musabridge_name c10_cuda torch_cuda torch::cudart)
    add_library(${musabridge_name} INTERFACE IMPORTED)
    set_target_properties(${musabridge_name} PROPERTIES
      INTERFACE_LINK_LIBRARIES "torch_cpu;CUDA::cudart")
  endforeach()
  set_property(TARGET torch_cpu PROPERTY INTERFACE_LINK_LIBRARIES c10)
  set_property(TARGET torch PROPERTY INTERFACE_LINK_LIBRARIES torch_cuda)
  set_property(TARGET c10 PROPERTY INTERFACE_COMPILE_FEATURES cxx_std_17)

  # As with CUDA, torch chooses the architectures. Projects read them from these flags.
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  foreach(musabridge_level ${musabridge_levels})
    string(APPEND CMAKE_CUDA_FLAGS " -gencode arch=compute_${musabridge_level},code=sm_${musabridge_level}")
  endforeach()
endif()

set(TORCH_FOUND TRUE)
set(TORCH_INSTALL_PREFIX "${musabridge_root}")
set(TORCH_INCLUDE_DIRS "${musabridge_includes}")
set(TORCH_CXX_FLAGS "${musabridge_defines}")
set(TORCH_LIBRARY "${musabridge_root}/lib/libtorch.so")
set(TORCH_LIBRARIES torch)
set(TORCH_CUDA_LIBRARIES torch_cuda)
set(CAFFE2_USE_CUDA ON)

set(CUDA_FOUND TRUE)
set(CUDA_TOOLKIT_ROOT_DIR "${musabridge_home}")
set(CUDA_NVCC_EXECUTABLE "${musabridge_home}/bin/nvcc")
set(CUDA_INCLUDE_DIRS "${CUDAToolkit_INCLUDE_DIRS}")
set(CUDA_LIBRARIES CUDA::cudart)
set(CUDA_VERSION_MAJOR "${CUDAToolkit_VERSION_MAJOR}")
set(CUDA_VERSION_MINOR "${CUDAToolkit_VERSION_MINOR}")
set(CUDA_VERSION "${CUDA_VERSION_MAJOR}.${CUDA_VERSION_MINOR}")
