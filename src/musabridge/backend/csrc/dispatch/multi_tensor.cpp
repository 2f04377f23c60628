// The `_foreach` operators. Lists of like tensors take one kernel. For any others torch loops over the
// tensors.
#include <ATen/ATen.h>

#include "../runtime/checks.h"
#include "library.h"

namespace musabridge {
namespace {

// Fewer take less time one by one than a call of Python does.
constexpr size_t kFewestTensors = 8;

// Each name stands for all overloads and for the in-place form.
constexpr std::string_view kServed[] = {
    "abs",     "add", "addcdiv", "addcmul", "clamp_max",  "clamp_min", "copy", "div", "lerp", "maximum",
    "minimum", "mul", "neg",     "norm",    "reciprocal", "sign",      "sqrt", "sub", "zero"};

// Whether the tensors at one place of all lists can be walked as plain memory, and all are of one kind.
bool are_alike(c10::ArrayRef<c10::IValue> arguments) {
  const auto first = arguments[0].toListRef();
  if (first.size() < kFewestTensors) return false;
  const at::Tensor& model = first[0].toTensor();
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensorList()) continue;
    const auto list = argument.toListRef();
    if (list.size() != first.size()) return false;
    for (size_t i = 0; i < list.size(); ++i) {
      const at::Tensor &x = list[i].toTensor(), &partner = first[i].toTensor();
      if (!x.is_privateuseone() || x.device() != model.device() || x.dtype() != model.dtype() ||
          x.layout() != at::kStrided || x.is_nested() || !x.is_non_overlapping_and_dense() ||
          x.sizes() != partner.sizes())
        return false;
      if (x.strides() != partner.strides() && !(x.is_contiguous() && partner.is_contiguous())) return false;
    }
  }
  return model.is_floating_point();
}

void run_multi_tensor(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
  // These convert their number once for the whole list, by a rule of their own.
  std::optional<CheckedOperator> checked;
  if (!CheckedOperator::is_underway() && check_numbers(op, arguments)) checked.emplace(op.operator_name());
  if (are_alike(arguments) && kernel_route().serves(op)) {
    const c10::Device device = arguments[0].toListRef()[0].toTensor().device();
    const OnDevice selected(device.index());
    if (kernel_route().run(op, *stack, device)) return;
  }
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
}

}  // namespace

void register_multi_tensor() {
  constexpr std::string_view kPrefix = "aten::_foreach_";
  torch::Library& aten = library("aten", c10::DispatchKey::PrivateUse1);
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    if (!name.name.starts_with(kPrefix) || name.overload_name.ends_with("out")) continue;
    std::string_view stem = std::string_view(name.name).substr(kPrefix.size());
    stem.remove_suffix(stem.ends_with('_'));
    const c10::OperatorHandle op = *c10::Dispatcher::singleton().findOp(name);
    if (std::ranges::count(kServed, stem) &&
        op.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd))
      register_boxed<run_multi_tensor>(aten, {name_of(op).c_str()});
  }
}

}  // namespace musabridge
