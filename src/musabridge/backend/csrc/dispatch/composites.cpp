// Frequent operators that torch composes from an allocation and a few others. They would not pass the router,
// so they come here to get a plan as a whole.
#include <ATen/ATen.h>

#include <utility>

#include "library.h"

namespace musabridge {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;

bool stays_on_its_device(Arguments arguments) {
  const at::Tensor& x = arguments[0].toTensor();
  return x.is_privateuseone() && std::ranges::all_of(arguments, [&](const c10::IValue& each) {
           return !each.isDevice() || each.toDevice() == x.device();
         });
}

// Any other numbers need the check that the out= form makes of the program's own calls.
bool counts_in_integers(Arguments arguments) {
  const c10::IValue& dtype = arguments[arguments.size() - 4];
  const at::ScalarType type = dtype.isNone() ? at::kLong : dtype.toScalarType();
  return std::ranges::all_of(arguments.slice(0, arguments.size() - 4), [&](const c10::IValue& each) {
    return each.isInt() && (type == at::kLong || (type == at::kInt && std::in_range<int32_t>(each.toInt())));
  });
}

bool always(Arguments) { return true; }

template <bool (*suits)(Arguments)>
void run_composite(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto run = [&](auto...) {
    op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
  };
  suits(torch::jit::last(stack, op.schema().arguments().size())) ? compute(op, *stack, run) : run();
}

}  // namespace

void register_planned_composites() {
  torch::Library& aten = library("aten", c10::DispatchKey::PrivateUse1);
  register_boxed<run_composite<stays_on_its_device>>(aten, {"_to_copy", "clone"});
  register_boxed<run_composite<always>>(aten, {"zeros", "ones"});
  register_boxed<run_composite<counts_in_integers>>(aten, {"arange", "arange.start", "arange.start_step"});
}

}  // namespace musabridge
