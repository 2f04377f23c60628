// Kernels that change a device argument from `cuda` to `musa`. Being in the dispatcher, they catch every
// caller, and cost nothing to calls that name no GPU.
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_ops.h>
#include <ATen/ops/empty_strided_ops.h>
#include <ATen/ops/to_native.h>
#include <ATen/ops/to_ops.h>
#include <torch/csrc/utils/device_lazy_init.h>
#include <torch/library.h>

#include "redirect.h"
#include "routing/csrc/displaced.h"

namespace musabridge::redirect {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;

// Set when `musa` is itself computed with CUDA. It tells the calls that must keep CUDA's own meaning.
bool (*means_real_cuda)() = nullptr;

DispatchKeySet on_musa(DispatchKeySet keys) {
  if (!keys.has_backend(c10::BackendComponent::CUDABit)) return keys;
  return keys.remove_backend(c10::BackendComponent::CUDABit) |
         DispatchKeySet(c10::BackendComponent::PrivateUse1Bit);
}

template <class Argument>
decltype(auto) with_device_redirected(Argument&& argument) {
  if constexpr (std::is_same_v<std::decay_t<Argument>, std::optional<c10::Device>>) {
    return redirected(argument);
  } else {
    return std::forward<Argument>(argument);
  }
}

// Takes the place of an operator's kernel, which it keeps if there was one.
class Boxed : public c10::OperatorKernel {
 public:
  Boxed(const c10::OperatorHandle& op, DispatchKey key) : on_host_(key == DispatchKey::CPU) {
    if (op.hasComputedKernelForDispatchKey(key)) displaced_.emplace(kernel_of(op, key));
  }

  void operator()(const c10::OperatorHandle& op, DispatchKeySet keys, torch::jit::Stack* stack) {
    if (means_real_cuda && means_real_cuda()) return displaced_.value().callBoxed(op, keys, stack);
    for (auto argument = stack->end() - std::ssize(op.schema().arguments()); argument != stack->end();
         ++argument) {
      if (argument->isDevice()) *argument = redirected(argument->toDevice());
    }
    on_host_ ? displaced_.value().callBoxed(op, keys, stack) : op.redispatchBoxed(on_musa(keys), stack);
  }

 private:
  bool on_host_;
  std::optional<KeptKernel> displaced_;
};

// The same without boxing, for the two operators that every allocation goes through.
template <class Op, class Signature = typename Op::schema>
struct Unboxed;

template <class Op, class... Arguments>
struct Unboxed<Op, at::Tensor(Arguments...)> {
  static inline std::optional<c10::OperatorHandle> op;
  static inline Boxed* boxed = nullptr;

  static at::Tensor run(DispatchKeySet keys, Arguments... arguments) {
    if (!means_real_cuda || !means_real_cuda())
      return Op::redispatch(on_musa(keys), with_device_redirected(arguments)...);
    torch::jit::Stack stack{c10::IValue(arguments)...};
    (*boxed)(*op, keys, &stack);
    return std::move(stack.back()).toTensor();
  }

  static bool serves(const c10::OperatorHandle& handle, DispatchKey key) {
    return key == DispatchKey::CUDA &&
           handle.operator_name() == c10::OperatorName(Op::name, Op::overload_name);
  }

  static torch::CppFunction kernel(const c10::OperatorHandle& handle) {
    op = handle;
    delete std::exchange(boxed, new Boxed(handle, DispatchKey::CUDA));
    return torch::CppFunction(TORCH_FN(run));
  }
};

torch::CppFunction redirecting_kernel(const c10::OperatorHandle& op, DispatchKey key) {
  using Empty = Unboxed<at::_ops::empty_memory_format>;
  using EmptyStrided = Unboxed<at::_ops::empty_strided>;
  if (Empty::serves(op, key)) return Empty::kernel(op);
  if (EmptyStrided::serves(op, key)) return EmptyStrided::kernel(op);
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Boxed>(op, key));
}

bool takes_device(const c10::OperatorHandle& op) {
  static const auto optional_device = c10::OptionalType::create(c10::DeviceObjType::get());
  const auto& arguments = op.schema().arguments();
  return std::any_of(arguments.begin(), arguments.end(),
                     [](const c10::Argument& each) { return each.type()->isSubtypeOf(*optional_device); });
}

// torch warns when a kernel is displaced, which here is the purpose.
class Registrations : c10::WarningHandler {
 public:
  void add(const std::string& name, DispatchKey key, torch::CppFunction kernel) {
    const c10::WarningUtils::WarningHandlerGuard quiet(this);
    library_->impl(name.c_str(), torch::dispatch(key, std::move(kernel)));
  }
  Undo undo() const {
    return [library = library_] { delete library; };
  }

 private:
  void process(const c10::Warning&) override {}
  torch::Library* library_ =
      new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
};

Undo redirect_factories() {
  Registrations kernels;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name :
       dispatcher.getRegistrationsForDispatchKey(DispatchKey::BackendSelect)) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::") || !takes_device(*op)) continue;
    for (DispatchKey key : {DispatchKey::CUDA, DispatchKey::SparseCUDA, DispatchKey::SparseCsrCUDA}) {
      kernels.add(c10::toString(name), key, redirecting_kernel(*op, key));
    }
    for (const auto& [host_key, key] : {std::pair{DispatchKey::QuantizedCPU, DispatchKey::QuantizedCUDA},
                                        {DispatchKey::NestedTensorCPU, DispatchKey::NestedTensorCUDA}}) {
      if (op->hasKernelForDispatchKey(host_key))
        kernels.add(c10::toString(name), key, redirecting_kernel(*op, key));
    }
  }
  // These name a GPU only to say whose pinned memory is meant.
  for (const char* name : {"aten::is_pinned", "aten::_pin_memory"}) {
    kernels.add(name, DispatchKey::CPU,
                redirecting_kernel(dispatcher.findSchemaOrThrow(name, ""), DispatchKey::CPU));
  }
  return kernels.undo();
}

at::Tensor to_device(const at::Tensor& self, c10::Device device, at::ScalarType dtype, bool non_blocking,
                     bool copy, std::optional<at::MemoryFormat> format) {
  return at::native::to(self, redirected(device), dtype, non_blocking, copy, format);
}

at::Tensor to_options(const at::Tensor& self, std::optional<at::ScalarType> dtype,
                      std::optional<at::Layout> layout, std::optional<c10::Device> device,
                      std::optional<bool> pin_memory, bool non_blocking, bool copy,
                      std::optional<at::MemoryFormat> format) {
  return at::native::to(self, dtype, layout, redirected(device), pin_memory, non_blocking, copy, format);
}

// `to` decides whether to copy before any factory runs, so it must compare the redirected device.
Undo redirect_moves() {
  Registrations kernels;
  for (DispatchKey key : {DispatchKey::PrivateUse1, DispatchKey::AutogradPrivateUse1}) {
    kernels.add("to.device", key, torch::CppFunction(TORCH_FN(to_device)));
    kernels.add("to.dtype_layout", key, torch::CppFunction(TORCH_FN(to_options)));
  }
  return kernels.undo();
}

// torch selects the device that a call names before it dispatches the call.
struct ForwardingGuard final : c10::impl::DeviceGuardImplInterface {
  static const DeviceGuardImplInterface& musa() { return *c10::impl::getDeviceGuardImpl(kMusa); }
  static c10::Device as_cuda(c10::Device device) { return {c10::kCUDA, device.index()}; }

  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::Device getDevice() const override { return as_cuda(musa().getDevice()); }
  c10::Device exchangeDevice(c10::Device device) const override {
    return as_cuda(musa().exchangeDevice(redirected(device)));
  }
  void setDevice(c10::Device device) const override { musa().setDevice(redirected(device)); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    musa().uncheckedSetDevice(redirected(device));
  }
  c10::Stream getStream(c10::Device device) const override { return musa().getStream(redirected(device)); }
  c10::Stream exchangeStream(c10::Stream stream) const override { return musa().exchangeStream(stream); }
  c10::DeviceIndex deviceCount() const noexcept override {
    return c10::impl::hasDeviceGuardImpl(kMusa) ? musa().deviceCount() : 0;
  }
};

// TorchScript's `to` initialises CUDA before it dispatches, which fails where there is none. torch offers
// no way to skip that, but an explicit instantiation may name the private flag that does.
c10::once_flag& cuda_initialized();

template <auto flags>
struct Expose {
  friend c10::once_flag& cuda_initialized() {
    return (at::globalContext().*flags)[static_cast<size_t>(c10::kCUDA)];
  }
};
template struct Expose<&at::Context::init_>;

Undo redirect_guard() {
  if (!means_real_cuda && !at::hasCUDA()) c10::call_once(cuda_initialized(), [] {});
  static const auto* guard = new ForwardingGuard;
  auto& slot = c10::impl::device_guard_impl_registry[static_cast<size_t>(c10::kCUDA)];
  const auto* previous = means_real_cuda ? slot.load() : slot.exchange(guard);
  // So that the next use of `cuda` calls whichever `torch.cuda._lazy_init` is then in place.
  torch::utils::set_requires_device_init(c10::kCUDA, true);
  return [&slot, previous] {
    slot = previous;
    torch::utils::set_requires_device_init(c10::kCUDA, true);
  };
}

}  // namespace

void bind_dispatcher(py::module_& module) {
  module.def("redirect_factories", redirect_factories);
  module.def("redirect_moves", redirect_moves);
  module.def("redirect_guard", redirect_guard);
  module.def("share_cuda_with",
             [](uintptr_t predicate) { means_real_cuda = reinterpret_cast<bool (*)()>(predicate); });
}

}  // namespace musabridge::redirect
