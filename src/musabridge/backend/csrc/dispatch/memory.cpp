// Operators on a tensor's memory and shape, not its values.
#include <ATen/ATen.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/ops/_local_scalar_dense_native.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/view_native.h>
#include <c10/util/ScopeExit.h>

#include "../runtime/allocator.h"
#include "library.h"
#include "mudnn/csrc/kernels.h"

namespace musabridge {
namespace {

using enum c10::DispatchKey;
constexpr c10::DispatchKeySet kDenseKeys(PrivateUse1);

// These never touch the data, so the CPU's kernels serve as they are.
constexpr const char* kDenseViews[] = {"unfold",    "view_as_real",       "view_as_complex",
                                       "is_set_to", "set_.source_Tensor", "set_.source_Storage"};

void run_cpu_kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.callBoxedForDispatchKey(CPU, *stack);
}

c10::DeviceIndex device_to_allocate_on(std::optional<c10::Device> device, std::optional<bool> pin_memory) {
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  return device ? device->index() : -1;
}

// In deterministic mode new memory is filled, so that reading it cannot change a run.
void fill_if_asked(c10::function_ref<void()> fill) {
  // The fill's own temporaries are not, or a complex one would never end.
  thread_local bool filling = false;
  const at::Context& context = at::globalContext();
  if (!context.deterministicAlgorithms() || !context.deterministicFillUninitializedMemory() || filling)
    return;
  filling = true;
  const auto done = c10::make_scope_exit([] { filling = false; });
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  uncounted(fill);
}

at::Tensor fresh(at::Tensor tensor) {
  record_allocation(tensor);
  fill_if_asked([&] { at::native::fill_empty_deterministic_(tensor); });
  return tensor;
}

at::Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                 std::optional<c10::Device> device, std::optional<bool> pin_memory,
                 std::optional<at::MemoryFormat> format) {
  const OnDevice selected(device_to_allocate_on(device, pin_memory));
  return fresh(
      at::detail::empty_generic(sizes, &allocator(), kDenseKeys, c10::dtype_or_default(dtype), format));
}

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, std::optional<at::ScalarType> dtype,
                         std::optional<at::Layout>, std::optional<c10::Device> device,
                         std::optional<bool> pin_memory) {
  const OnDevice selected(device_to_allocate_on(device, pin_memory));
  return fresh(at::detail::empty_strided_generic(sizes, strides, &allocator(), kDenseKeys,
                                                 c10::dtype_or_default(dtype)));
}

// The CPU's kernels would grow the storage with memcpy, so it is grown before they run.
void grow(const c10::Storage& storage, const at::Tensor& self, at::IntArrayRef sizes, at::IntArrayRef strides,
          int64_t offset) {
  at::detail::check_size_nonnegative(sizes);
  if (c10::multiply_integers(sizes) == 0 || offset < 0 || storage.device_type() != kMusa) return;
  const size_t bytes = strides.empty()
                           ? at::detail::computeStorageNbytesContiguous(sizes, self.itemsize(), offset)
                           : at::detail::computeStorageNbytes(sizes, strides, self.itemsize(), offset);
  if (bytes <= storage.nbytes()) return;
  const bool is_first_memory = !storage.data() && storage.is_alias_of(self.storage());
  resize_storage(storage, bytes);
  is_first_memory ? record_allocation(self) : spoil_plan();
}

void resize(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(stack, 3);
  const at::Tensor& self = arguments[0].toTensor();
  const at::DimVector sizes = arguments[1].toDimVector();
  const auto old_bytes = static_cast<int64_t>(self.storage().nbytes());
  if (self.sizes() != at::IntArrayRef(sizes) || !arguments[2].isNone())
    grow(self.storage(), self, sizes, {}, self.storage_offset());
  fill_if_asked([&] { at::native::fill_resize_deterministic_(self, old_bytes); });
  run_cpu_kernel(op, stack);
}

void set_storage(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(stack, 5);
  grow(arguments[1].toStorage(), arguments[0].toTensor(), arguments[3].toDimVector(),
       arguments[4].toDimVector(), arguments[2].toInt());
  run_cpu_kernel(op, stack);
}

void clear(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  const at::Tensor& self = stack->back().toTensor();
  self.set_(at::empty({0}, self.options()));
}

void record_stream(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  const c10::Stream stream = torch::jit::pop(stack).toStream();
  allocator().recordStream(torch::jit::pop(stack).toTensor().storage().data_ptr(), stream);
}

void item(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  const at::Tensor self = torch::jit::pop(stack).toTensor();
  TORCH_CHECK(self.numel() > 0, "_local_scalar_dense: Empty tensor not supported");
  const at::Tensor host(at::detail::empty_cpu({}, self.scalar_type()));
  copy_values(host, self.dim() ? self.as_strided({}, {}) : self, false);
  stack->emplace_back(at::native::_local_scalar_dense_cpu(host));
}

void zeros(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  c10::Dispatcher::singleton().findSchemaOrThrow("aten::zeros", "").callBoxed(stack);
}

at::Tensor& copy_in_place(at::Tensor& self, const at::Tensor& source, bool non_blocking) {
  copy_values(self, source, non_blocking);
  return self;
}

// torch leaves outside devices off its list, and Module.cuda() would then replace the parameters,
// untying shared weights and detaching an optimizer made earlier.
bool can_swap_data(const at::Tensor& self, const at::Tensor& from) {
  const auto is_plain = [](const at::Tensor& x) {
    return x.key_set().has(Dense) && (x.is_cpu() || x.is_privateuseone());
  };
  return (is_plain(self) && is_plain(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

}  // namespace

void register_memory_operators() {
  torch::Library& dense = library("aten", PrivateUse1);
  dense.impl("empty.memory_format", &empty);
  dense.impl("empty_strided", &empty_strided);
  dense.impl("copy_", &copy_in_place);
  register_boxed<resize>(dense, {"resize_"});
  register_boxed<set_storage>(dense, {"set_.source_Storage_storage_offset"});
  register_boxed<clear>(dense, {"set_"});
  register_boxed<record_stream>(dense, {"record_stream"});
  register_boxed<item>(dense, {"_local_scalar_dense"});
  register_boxed<zeros>(dense, {"_efficientzerotensor"});
  register_boxed<run_cpu_kernel>(dense, kDenseViews);
  // These three views are called so often that they are registered without boxing.
  dense.impl("as_strided", &at::native::as_strided_tensorimpl);
  dense.impl("view", &at::native::view);
  dense.impl("_reshape_alias", &at::native::_reshape_alias);
  for (c10::DispatchKey key : {PrivateUse1, AutogradPrivateUse1}) {
    library("aten", key).impl("_has_compatible_shallow_copy_type", &can_swap_data);
  }
}

}  // namespace musabridge
