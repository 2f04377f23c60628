// CUDA's autocast policies, read from torch's own lists. One boxed kernel a policy serves every operator.
#include <ATen/autocast_mode.h>

#include "library.h"

namespace musabridge {
namespace {

using torch::jit::Stack;
constexpr c10::DispatchKey kAutocast = c10::DispatchKey::AutocastPrivateUse1;

void cast_and_call(const c10::OperatorHandle& op, Stack* stack, at::ScalarType dtype) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(kAutocast);
  const auto cast = [&](const at::Tensor& tensor) { return at::autocast::cached_cast(dtype, tensor, kMusa); };
  for (auto argument = stack->end() - std::ssize(op.schema().arguments()); argument != stack->end();
       ++argument) {
    if (argument->isTensor() || argument->isTensorList()) *argument = map_tensors(*argument, cast);
  }
  op.callBoxed(stack);
}

void in_lower_precision(const c10::OperatorHandle& op, Stack* stack) {
  cast_and_call(op, stack, at::autocast::get_autocast_dtype(kMusa));
}

void in_float32(const c10::OperatorHandle& op, Stack* stack) { cast_and_call(op, stack, at::kFloat); }

void in_widest_type(const c10::OperatorHandle& op, Stack* stack) {
  at::ScalarType widest = at::autocast::get_autocast_dtype(kMusa);
  for (const c10::IValue& argument : torch::jit::last(stack, op.schema().arguments().size())) {
    for_each_tensor(argument, [&](const at::Tensor& tensor) {
      widest = at::autocast::prioritize(widest, tensor, kMusa);
    });
  }
  cast_and_call(op, stack, widest);
}

// Fills in the `dtype` argument, unless the caller chose one.
void with_float32_result(const c10::OperatorHandle& op, Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(kAutocast);
  const auto arguments = stack->end() - std::ssize(op.schema().arguments());
  c10::IValue& dtype = arguments[op.schema().argumentIndexWithName("dtype").value()];
  if (dtype.isNone() && at::autocast::is_eligible(arguments[0].toTensor(), kMusa)) dtype = at::kFloat;
  op.callBoxed(stack);
}

void refuse_as_unsafe(const c10::OperatorHandle&, Stack*) {
  TORCH_CHECK(false, "binary_cross_entropy and BCELoss are unsafe to autocast.\n",
              "  Remedy: use binary_cross_entropy_with_logits or BCEWithLogitsLoss.");
}

#define OVERLOAD_NAME(name, ...) #name __VA_OPT__("." #__VA_ARGS__),

}  // namespace

void register_autocast() {
  library("_", kAutocast).fallback(torch::CppFunction::makeFallthrough());
  torch::Library& aten = library("aten", kAutocast);
  register_boxed<in_lower_precision>(aten, {AT_FORALL_LOWER_PRECISION_FP(OVERLOAD_NAME)});
  register_boxed<in_float32>(aten, {AT_FORALL_FP32(OVERLOAD_NAME) "norm.Scalar", "norm.ScalarOpt_dim"});
  register_boxed<with_float32_result>(aten, {AT_FORALL_FP32_SET_OPT_DTYPE(OVERLOAD_NAME)});
  register_boxed<in_widest_type>(aten, {AT_FORALL_PROMOTE(OVERLOAD_NAME)});
  register_boxed<refuse_as_unsafe>(aten, {"binary_cross_entropy"});
}

}  // namespace musabridge
