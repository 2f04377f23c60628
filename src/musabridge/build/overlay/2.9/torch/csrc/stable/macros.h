#pragma once

#include <torch/csrc/stable/c/shim.h>

#include <memory>
#include <stdexcept>

namespace torch::stable::detail {

inline void check_device_call(int32_t error, const char* file, const char* function, uint32_t line) {
  char* message = nullptr;
  torch_c10_musa_check_msg(error, file, function, line, true, &message);
  const std::unique_ptr<char, void (*)(char*)> owner(message, torch_c10_musa_free_error_msg);
  if (message) throw std::runtime_error(message);
}

}  // namespace torch::stable::detail

#define STD_CUDA_CHECK(call) ::torch::stable::detail::check_device_call((call), __FILE__, __func__, __LINE__)
#define STD_CUDA_KERNEL_LAUNCH_CHECK() STD_CUDA_CHECK(musaGetLastError())
