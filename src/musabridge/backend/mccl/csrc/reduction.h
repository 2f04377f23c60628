// What a ReduceOp on a tensor's type is, in MCCL's terms.
#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "work.h"

namespace musabridge::mccl {

// Refuses what it cannot do before anything is queued.
class Reduction {
 public:
  Reduction(const c10d::ReduceOp& given, at::ScalarType stored) : given_(given) {
    using enum c10d::ReduceOp::RedOpType;
    static const std::map<c10d::ReduceOp::RedOpType, mcclRedOp_t> kOperations = {
        {SUM, mcclSum},      {PREMUL_SUM, mcclSum}, {AVG, mcclAvg},
        {PRODUCT, mcclProd}, {MIN, mcclMin},        {MAX, mcclMax}};
    static const std::map<at::ScalarType, mcclDataType_t> kTypes = {
        {at::kBool, mcclUint8},        {at::kByte, mcclUint8},  {at::kChar, mcclInt8},
        {at::kInt, mcclInt32},         {at::kLong, mcclInt64},  {at::kHalf, mcclFloat16},
        {at::kBFloat16, mcclBfloat16}, {at::kFloat, mcclFloat}, {at::kDouble, mcclFloat64}};
    const auto operation = kOperations.find(given.op_);
    TORCH_CHECK_VALUE(operation != kOperations.end(),
                      "Cannot use a bitwise ReduceOp with MCCL, as with NCCL.\n",
                      "  Remedy: reduce in a group made with backend='gloo'.");
    op = operation->second;
    const bool is_complex = at::isComplexType(stored), is_whole = at::isIntegralType(stored, true);
    TORCH_CHECK_TYPE(!(stored == at::kBool && op == mcclAvg) && !(is_whole && given.op_ == PREMUL_SUM) &&
                         !(is_complex && op != mcclSum && op != mcclAvg),
                     "This ReduceOp is not defined for ", stored,
                     ".\n  Remedy: convert the tensor to float.");
    if (stored == at::kBool && op == mcclSum) op = mcclMax;  // The bytes must stay 0 or 1.
    carrier = kTypes.contains(at::toRealValueType(stored)) ? stored : is_whole ? at::kLong : at::kFloat;
    TORCH_CHECK_TYPE(stored != at::kUInt64, "MCCL cannot reduce ", stored,
                     ".\n  Remedy: convert the tensor to int64.");
    type = kTypes.at(at::toRealValueType(carrier));
    numbers_per_element_ = is_complex ? 2 : 1;
  }

  // This rank's contribution.
  Tensor operand(Work& work, const Tensor& tensor) const {
    const Tensor memory = work.read(tensor, carrier);
    const auto* factor = static_cast<const c10d::NCCLPreMulSumSupplement*>(given_.supplement_.get());
    if (!factor) return memory;
    return work.read(factor->tensor_factor.defined() ? memory * factor->tensor_factor.reshape({})
                                                     : memory * factor->double_factor,
                     carrier);
  }

  size_t count(const Tensor& memory) const { return memory.numel() * numbers_per_element_; }

  mcclRedOp_t op;
  mcclDataType_t type;
  // The tensor's type, or a wider one where MCCL lacks it.
  at::ScalarType carrier;

 private:
  c10d::ReduceOp given_;
  size_t numbers_per_element_;
};

}  // namespace musabridge::mccl
