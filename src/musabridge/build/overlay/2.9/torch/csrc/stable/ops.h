// Each function is one call of the ATen operator of its name, with the arguments in the schema's order.
#pragma once

#include <torch/csrc/stable/tensor.h>
#include "../../../../../include/musabridge/blob.h"

#include <array>

namespace torch::stable {
namespace detail {

void call_operator(const char* name, const char* overload, StableIValue* stack);

template <class... Arguments>
Tensor aten(const char* name, const char* overload, const Arguments&... arguments) {
  StableIValue stack[] = {from(arguments)...};
  call_operator(name, overload, stack);
  return to<Tensor>(stack[0]);
}

}  // namespace detail

#define MUSABRIDGE_TENSOR_OPTIONS                                          \
  std::optional<ScalarType> dtype = {}, std::optional<Layout> layout = {}, \
                            std::optional<Device> device = {}, std::optional<bool> pin_memory = {}

inline Tensor empty(IntHeaderOnlyArrayRef size, MUSABRIDGE_TENSOR_OPTIONS,
                    std::optional<headeronly::MemoryFormat> format = {}) {
  return detail::aten("aten::empty", "memory_format", size, dtype, layout, device, pin_memory, format);
}

inline Tensor new_empty(const Tensor& self, IntHeaderOnlyArrayRef size, MUSABRIDGE_TENSOR_OPTIONS) {
  return detail::aten("aten::new_empty", "", self, size, dtype, layout, device, pin_memory);
}

inline Tensor new_zeros(const Tensor& self, IntHeaderOnlyArrayRef size, MUSABRIDGE_TENSOR_OPTIONS) {
  return detail::aten("aten::new_zeros", "", self, size, dtype, layout, device, pin_memory);
}

inline Tensor full(IntHeaderOnlyArrayRef size, double value, MUSABRIDGE_TENSOR_OPTIONS) {
  return detail::aten("aten::full", "", size, value, dtype, layout, device, pin_memory);
}

inline Tensor to(const Tensor& self, MUSABRIDGE_TENSOR_OPTIONS, bool non_blocking = false, bool copy = false,
                 std::optional<headeronly::MemoryFormat> format = {}) {
  return detail::aten("aten::to", "dtype_layout", self, dtype, layout, device, pin_memory, non_blocking, copy,
                      format);
}

#undef MUSABRIDGE_TENSOR_OPTIONS

inline Tensor to(const Tensor& self, Device device, bool non_blocking = false, bool copy = false) {
  return to(self, {}, {}, device, {}, non_blocking, copy);
}

inline Tensor empty_like(const Tensor& self) {
  const auto same = std::nullopt;
  return detail::aten("aten::empty_like", "", self, same, same, same, same, same);
}

template <class Deleter, class = std::enable_if_t<std::is_invocable_v<Deleter, void*>>>
Tensor from_blob(void* data, IntHeaderOnlyArrayRef sizes, IntHeaderOnlyArrayRef strides, Device device,
                 ScalarType dtype, Deleter deleter, int64_t storage_offset = 0,
                 Layout layout = Layout::Strided) {
  return Tensor(
      musabridge::wrap_blob(data, sizes, strides, device, dtype, std::move(deleter), storage_offset, layout));
}

inline Tensor from_blob(void* data, IntHeaderOnlyArrayRef sizes, IntHeaderOnlyArrayRef strides, Device device,
                        ScalarType dtype, int64_t storage_offset = 0, Layout layout = Layout::Strided) {
  return from_blob(data, sizes, strides, device, dtype, [](void*) {}, storage_offset, layout);
}

inline Tensor contiguous(const Tensor& self,
                         headeronly::MemoryFormat format = headeronly::MemoryFormat::Contiguous) {
  return detail::aten("aten::contiguous", "", self, format);
}

inline Tensor clone(const Tensor& self) { return detail::aten("aten::clone", "", self, std::nullopt); }
inline Tensor zero_(const Tensor& self) { return detail::aten("aten::zero_", "", self); }
inline Tensor fill_(const Tensor& self, double value) {
  return detail::aten("aten::fill_", "Scalar", self, value);
}

inline Tensor copy_(const Tensor& self, const Tensor& source, std::optional<bool> non_blocking = {}) {
  return detail::aten("aten::copy_", "", self, source, non_blocking.value_or(false));
}

inline Tensor view(const Tensor& self, IntHeaderOnlyArrayRef size) {
  return detail::aten("aten::view", "", self, size);
}
inline Tensor reshape(const Tensor& self, IntHeaderOnlyArrayRef size) {
  return detail::aten("aten::reshape", "", self, size);
}
inline Tensor squeeze(const Tensor& self, int64_t dim) {
  return detail::aten("aten::squeeze", "dim", self, dim);
}
inline Tensor unsqueeze(const Tensor& self, int64_t dim) {
  return detail::aten("aten::unsqueeze", "", self, dim);
}
inline Tensor matmul(const Tensor& self, const Tensor& other) {
  return detail::aten("aten::matmul", "", self, other);
}

inline Tensor flatten(const Tensor& self, int64_t first = 0, int64_t last = -1) {
  return detail::aten("aten::flatten", "using_ints", self, first, last);
}

inline Tensor select(const Tensor& self, int64_t dim, int64_t index) {
  return detail::aten("aten::select", "int", self, dim, index);
}

inline Tensor transpose(const Tensor& self, int64_t first, int64_t second) {
  return detail::aten("aten::transpose", "int", self, first, second);
}

inline Tensor narrow(const Tensor& self, int64_t dim, int64_t start, int64_t length) {
  return detail::aten("aten::narrow", "", self, dim, start, length);
}

inline Tensor pad(const Tensor& self, IntHeaderOnlyArrayRef widths, const std::string& mode = "constant",
                  double value = 0.0) {
  return detail::aten("aten::pad", "", self, widths, mode, std::optional(value));
}

inline Tensor subtract(const Tensor& self, const Tensor& other, double alpha = 1.0) {
  return detail::aten("aten::subtract", "Tensor", self, other, alpha);
}

inline Tensor amax(const Tensor& self, IntHeaderOnlyArrayRef dims, bool keepdim = false) {
  return detail::aten("aten::amax", "", self, dims, keepdim);
}

inline Tensor amax(const Tensor& self, int64_t dim, bool keepdim = false) {
  return amax(self, IntHeaderOnlyArrayRef(dim), keepdim);
}

inline Tensor sum(const Tensor& self, std::optional<IntHeaderOnlyArrayRef> dims = {}, bool keepdim = false,
                  std::optional<ScalarType> dtype = {}) {
  return detail::aten("aten::sum", "dim_IntList", self, dims, keepdim, dtype);
}

inline Tensor& sum_out(Tensor& out, const Tensor& self, std::optional<IntHeaderOnlyArrayRef> dims = {},
                       bool keepdim = false, std::optional<ScalarType> dtype = {}) {
  detail::aten("aten::sum", "IntList_out", self, dims, keepdim, dtype, out);
  return out;
}

}  // namespace torch::stable
