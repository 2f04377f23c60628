// The backend's side of the router: its kernels, and what surrounds each call.
#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include "../runtime/checks.h"
#include "call.h"
#include "library.h"
#include "mudnn/csrc/guards.h"

namespace musabridge {
namespace {

using torch::jit::Stack;

bool run_kernel(Kernel kernel, const c10::OperatorHandle& op, Stack& stack) {
  const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
  const uint64_t earlier = launches;
  Call call(op.schema(), stack);
  try {
    kernel(call);
  } catch (const Declined&) {
    TORCH_CHECK(launches == earlier, name_of(op), "(", describe(arguments),
                ") was refused by its MUSA kernel after the kernel had begun.\n",
                "  Remedy: check these operands, and if they are right, report this message.");
    return false;
  } catch (const VendorFailure& failure) {
    const bool inputs_intact = launches == earlier || !call.overwrites_input();
    if (failure.is_refusal && inputs_intact && guarded(Guard::refusal_passes_on)) return false;
    throw;
  }
  call.finish();
  return true;
}

}  // namespace

void compute(const c10::OperatorHandle& op, Stack& stack, c10::function_ref<void(c10::Device)> long_way) {
  const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
  const c10::Device device = common_device(op, arguments);
  const OnDevice selected(guarded(Guard::operand_device) ? device.index() : -1);
  // The operators that this one is made of are not the program's to differentiate or to autocast.
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const bool is_programs_own = !CheckedOperator::is_underway();
  const CheckedOperator checked(op.operator_name());
  try {
    run_planned(op, stack, current_stream(device.index()), removed_guards << 1 | is_programs_own, [&] {
      if (is_programs_own) check_numbers(op, arguments);
      long_way(device);
    });
  } catch (const VendorFailure& failure) {
    report(failure, name_of(op), arguments);
  }
}

void dispatch(const Routes& routes, const c10::OperatorHandle& op, Stack& stack) {
  compute(op, stack, [&](c10::Device device) { take_routes(routes, op, stack, device); });
}

void register_kernels(const char* route, std::initializer_list<KernelForms> kernels) {
  for (const KernelForms& forms : kernels) {
    const auto run = [kernel = forms.kernel](const c10::OperatorHandle& op, Stack& stack, c10::Device) {
      return run_kernel(kernel, op, stack);
    };
    for (const char* overload : forms.overloads)
      add_route(overload, {route, [](const c10::OperatorHandle&) { return true; }, run});
  }
}

void register_autograd_fallback() {
  constexpr c10::DispatchKey kKey = c10::DispatchKey::AutogradPrivateUse1;
  // In torch 2.9, an extension's operator with no derivative could not be called on an outside device.
  if (!c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(kKey))
    library("_", kKey).fallback(torch::autograd::basicAutogradNotImplementedFallback());
}

void route_everything() {
  // torch's kernel for any device would come before the composition, and rounds to 16 bits at every step.
  own_routes("mish_backward");
  register_planned_composites();
  torch::Library& aten = library("aten");
  for (const std::string& overload : with_own_routes())
    send_to_router(aten, c10::DispatchKey::PrivateUse1, overload);
  send_the_rest_to_router(aten, library("_"));
}

void route_only(const std::string& key, const std::vector<std::string>& overloads) {
  torch::Library& aten = library("aten");
  for (const std::string& overload : overloads) send_to_router(aten, c10::parseDispatchKey(key), overload);
}

void report(const VendorFailure& failure, const std::string& name, c10::ArrayRef<c10::IValue> arguments) {
  const musaError_t cause = musaPeekAtLastError();
  TORCH_CHECK(
      false, name, "(", describe(arguments), ") failed on the MUSA device: ", failure.call, " returned ",
      failure.status, cause ? c10::str(" after MUSA error: ", musaGetErrorString(cause)) : "",
      ".\n  Remedy: run with MUSA_LAUNCH_BLOCKING=1 to rule out earlier work, then report this message.");
}

}  // namespace musabridge
