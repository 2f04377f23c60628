// The library's side of the overlay for torch 2.9: moves values between torch's stack and the stable one.
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/SmallVector.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/library.h>

#include "status.h"

namespace torch::stable::detail {
namespace {

using c10::TypeKind;
using Slots = std::vector<StableIValue>;

StableIValue to_slot(const c10::TypePtr& type, c10::IValue value) {
  switch (type->kind()) {
    case TypeKind::TensorType:
      return own(std::move(value).toTensor());
    case TypeKind::IntType:
    case TypeKind::ScalarTypeType:
    case TypeKind::LayoutType:
    case TypeKind::MemoryFormatType:
      return from(value.toInt());
    case TypeKind::SymIntType:
      return from(value.toSymInt().guard_int(__FILE__, __LINE__));
    case TypeKind::FloatType:
      return from(value.toDouble());
    case TypeKind::BoolType:
      return from(value.toBool());
    case TypeKind::StringType:
      return from(value.toStringRef());
    case TypeKind::DeviceObjType:
      return from(Device(value.toDevice().type(), value.toDevice().index()));
    case TypeKind::OptionalType:
      return value.isNone() ? 0 : own(to_slot(type->containedType(0), std::move(value)));
    case TypeKind::ListType: {
      Slots items;
      for (const c10::IValue& item : value.toListRef())
        items.push_back(to_slot(type->containedType(0), item));
      return own(std::move(items));
    }
    default:
      TORCH_CHECK(false, "The stable ABI cannot carry a value of type ", type->str());
  }
}

c10::IValue to_value(const c10::TypePtr& type, StableIValue slot) {
  switch (type->kind()) {
    case TypeKind::TensorType:
      return take<at::Tensor>(slot);
    case TypeKind::IntType:
    case TypeKind::SymIntType:
    case TypeKind::ScalarTypeType:
    case TypeKind::LayoutType:
    case TypeKind::MemoryFormatType:
      return to<int64_t>(slot);
    case TypeKind::FloatType:
      return to<double>(slot);
    case TypeKind::BoolType:
      return to<bool>(slot);
    case TypeKind::StringType:
      return to<std::string>(slot);
    case TypeKind::DeviceObjType:
      return c10::Device(to<Device>(slot).type(), to<Device>(slot).index());
    case TypeKind::OptionalType:
      return slot ? to_value(type->containedType(0), take<StableIValue>(slot)) : c10::IValue();
    case TypeKind::ListType: {
      const c10::TypePtr& item_type = type->containedType(0);
      c10::impl::GenericList items(item_type->kind() == TypeKind::SymIntType ? c10::IntType::get()
                                                                             : item_type);
      for (const StableIValue item : take<Slots>(slot)) items.push_back(to_value(item_type, item));
      return items;
    }
    default:
      TORCH_CHECK(false, "The stable ABI cannot carry a value of type ", type->str());
  }
}

class Kernel final : public c10::OperatorKernel {
 public:
  explicit Kernel(BoxedKernel function) : function_(function) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, torch::jit::Stack* stack) {
    const auto &arguments = op.schema().arguments(), &results = op.schema().returns();
    c10::SmallVector<StableIValue, 32> slots(std::max(arguments.size(), results.size()));
    for (size_t n = 0; n < arguments.size(); ++n) {
      slots[n] = to_slot(arguments[n].type(), std::move(torch::jit::peek(stack, n, arguments.size())));
    }
    torch::jit::drop(stack, arguments.size());
    function_(slots.data(), arguments.size(), results.size());
    for (size_t n = 0; n < results.size(); ++n) stack->push_back(to_value(results[n].type(), slots[n]));
  }

 private:
  BoxedKernel function_;
};

torch::Library::Kind torch_kind(StableLibrary::Kind kind) {
  if (kind == StableLibrary::Kind::DEF) return torch::Library::DEF;
  return kind == StableLibrary::Kind::IMPL ? torch::Library::IMPL : torch::Library::FRAGMENT;
}

}  // namespace

MUSABRIDGE_SHIM StableLibrary::StableLibrary(Kind kind, const char* name, const char* key, const char* file,
                                             uint32_t line)
    : library_(std::make_shared<torch::Library>(
          torch_kind(kind), name, key ? std::optional(c10::parseDispatchKey(key)) : std::nullopt, file,
          line)) {}

MUSABRIDGE_SHIM StableLibrary& StableLibrary::def(const char* schema) {
  library_->def(torch::schema(schema));
  return *this;
}

MUSABRIDGE_SHIM StableLibrary& StableLibrary::impl(const char* name, BoxedKernel kernel) {
  library_->impl(name, torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(kernel)));
  return *this;
}

MUSABRIDGE_SHIM void set_requires_grad(AtenTensorHandle tensor, bool requires_grad) {
  reinterpret_cast<at::Tensor*>(tensor)->set_requires_grad(requires_grad);
}

MUSABRIDGE_SHIM void call_operator(const char* name, const char* overload, StableIValue* slots) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
  torch::jit::Stack stack;
  for (const c10::Argument& argument : op.schema().arguments()) {
    const StableIValue slot = slots[stack.size()];
    // ops.h passes each Scalar as a double.
    const bool is_scalar = argument.type()->kind() == TypeKind::NumberType;
    stack.push_back(is_scalar ? c10::IValue(to<double>(slot)) : to_value(argument.type(), slot));
  }
  op.callBoxed(stack);
  for (size_t n = 0; n < stack.size(); ++n)
    slots[n] = to_slot(op.schema().returns()[n].type(), std::move(stack[n]));
}

}  // namespace torch::stable::detail

MUSABRIDGE_SHIM AOTITorchError torch_call_dispatcher(const char* name, const char* overload,
                                                     StableIValue* stack, uint64_t) {
  return musabridge::status_of([&] { torch::stable::detail::call_operator(name, overload, stack); });
}
