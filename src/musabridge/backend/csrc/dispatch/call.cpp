#include "call.h"

#include <ATen/ATen.h>
#include <ATen/native/Resize.h>

namespace musabridge {

Call::Call(const c10::FunctionSchema& schema, torch::jit::Stack& stack)
    : stack_(stack),
      arguments_(torch::jit::last(stack, schema.arguments().size())),
      inputs_(arguments_),
      slots_(schema.returns().size()) {
  const auto& declared = schema.arguments();
  if (declared.back().is_out()) {
    inputs_ = arguments_.slice(0, arguments_.size() - slots_.size());
    for (size_t i = 0; i < slots_.size(); ++i) slots_[i].result = arguments_[inputs_.size() + i].toTensor();
  } else if (declared[0].alias_info() && declared[0].alias_info()->isWrite()) {
    in_place_ = true;
    inputs_ = arguments_.slice(1);
    slots_[0].result = arguments_[0].toTensor();
  }
}

at::Tensor Call::tensor(size_t index) const {
  return arguments_[index].isNone() ? at::Tensor() : arguments_[index].toTensor();
}

OptionalDims Call::optional_list(size_t index) const {
  return {arguments_[index].isNone() ? std::nullopt : std::optional(arguments_[index].toDimVector())};
}

Wanted Call::mask(size_t index) const {
  const auto flags = arguments_[index].toListRef();
  Wanted wanted = {};
  for (size_t i = 0; i < flags.size(); ++i) wanted.at(i) = flags[i].toBool();
  return wanted;
}

void Call::place(size_t index, at::IntArrayRef sizes, at::IntArrayRef strides, at::TensorOptions options) {
  at::Tensor& result = slots_[index].result;
  if (!result.defined()) {
    result = strides.empty() ? at::empty(sizes, options)
                             : at::empty_strided(sizes, strides, options.memory_format(std::nullopt));
    return;
  }
  TORCH_CHECK(result.dtype() == options.dtype(), "Expected out tensor to have dtype ", options.dtype(),
              ", but got ", result.dtype(), " instead");
  if (in_place_) {
    TORCH_CHECK(result.sizes() == sizes, "Bad in-place call: input tensor size ", result.sizes(),
                " and output tensor size ", sizes, " should match");
  } else if (at::native::resize_output(result, sizes) && !strides.empty()) {
    result.as_strided_(sizes, strides);
  }
}

bool Call::is_input(const at::Tensor& result) const {
  bool found = false;
  for (const c10::IValue& input : inputs_)
    for_each_tensor(input, [&](const at::Tensor& tensor) { found |= tensor.is_alias_of(result); });
  return found;
}

bool Call::overwrites_input() const {
  return in_place_ || std::any_of(slots_.begin(), slots_.end(), [&](const Slot& slot) {
           return slot.result.defined() && is_input(slot.result);
         });
}

const at::Tensor& Call::dense_result(size_t index, at::MemoryFormat format) {
  Slot& slot = slots_[index];
  const bool usable = slot.result.is_contiguous(format) && !is_input(slot.result);
  if (!usable && !slot.stand_in.defined())
    slot.stand_in = at::empty(slot.result.sizes(), slot.result.options().memory_format(format));
  return usable ? slot.result : slot.stand_in;
}

void Call::give(std::initializer_list<c10::IValue> values) {
  for (size_t index = 0; const c10::IValue& value : values) {
    Slot& slot = slots_[index];
    if (!slot.result.defined()) {
      slot.other = value;
    } else if (const at::Tensor& tensor = value.toTensor(); !tensor.is_same(slot.result)) {
      place(index, tensor.sizes(), {}, tensor.options());
      slot.stand_in = tensor;
    }
    ++index;
  }
}

void Call::finish() {
  for (Slot& slot : slots_) {
    if (slot.stand_in.defined()) slot.result.copy_(slot.stand_in);
  }
  torch::jit::drop(stack_, arguments_.size());
  for (Slot& slot : slots_) stack_.push_back(slot.other ? std::move(*slot.other) : std::move(slot.result));
}

}  // namespace musabridge
