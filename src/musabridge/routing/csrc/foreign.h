// Notices calls of kernels that are neither torch's nor this library's. Those may launch work of their own.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <dlfcn.h>

namespace musabridge {
namespace {

// torch keeps these members private, but an explicit instantiation may name them.
const c10::KernelFunction& device_kernel(const c10::OperatorHandle& op);
void* function_of(const c10::KernelFunction& kernel);

template <auto definition, auto boxed, auto function>
struct ExposeKernel {
  friend const c10::KernelFunction& device_kernel(const c10::OperatorHandle& op) {
    return (op.*definition)->op.lookup(c10::DispatchKeySet(c10::DispatchKey::PrivateUse1));
  }
  friend void* function_of(const c10::KernelFunction& kernel) {
    return reinterpret_cast<void*>((kernel.*boxed).*function);
  }
};
template struct ExposeKernel<&c10::OperatorHandle::operatorDef_, &c10::KernelFunction::boxed_kernel_func_,
                             &c10::BoxedKernel::boxed_kernel_func_>;

// Remembered, since `dladdr` searches all of a library's symbols.
void* library_of(void* function) {
  thread_local std::unordered_map<void*, void*> known;
  const auto [found, is_new] = known.try_emplace(function);
  if (Dl_info info; is_new && dladdr(function, &info)) found->second = info.dli_fbase;
  return found->second;
}

bool is_foreign(const c10::OperatorName& name) {
  // The redirect's kernels for this one only change its device argument.
  if (name.name == "aten::to") return false;
  const auto op = c10::Dispatcher::singleton().findOp(name);
  if (!op || !op->hasComputedKernelForDispatchKey(c10::DispatchKey::PrivateUse1)) return true;
  void* library = library_of(function_of(device_kernel(*op)));
  return library != library_of(reinterpret_cast<void*>(&is_foreign)) &&
         library != library_of(reinterpret_cast<void*>(&at::clearThreadLocalCallbacks));
}

// Calls `notice` for each, on this thread and while it lives.
template <void (*notice)()>
class ForeignKernelWatch {
 public:
  ~ForeignKernelWatch() { at::removeCallback(callback_); }

 private:
  static std::unique_ptr<at::ObserverContext> see(const at::RecordFunction& call) {
    if (const auto name = call.operator_name(); !name || is_foreign(*name)) notice();
    return nullptr;
  }

  at::RecordFunctionGuard enabled_;
  at::CallbackHandle callback_ =
      at::addThreadLocalCallback(at::RecordFunctionCallback(see).scopes({at::RecordScope::FUNCTION}));
};

}  // namespace
}  // namespace musabridge
