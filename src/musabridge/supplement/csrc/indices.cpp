// What CUDA's kernels assert about their operands. torch_musa's own kernels check none of it, and its torch
// defines CUDA_KERNEL_ASSERT as nothing in those that it takes from CUDA.
#include <c10/util/ScopeExit.h>

#include "supplement.h"

namespace musabridge {
namespace {

enum Negative { kIsBad, kCountsFromEnd };

bool is_index(const at::Tensor& x) {
  return x.defined() && (x.scalar_type() == at::kLong || x.scalar_type() == at::kInt);
}

// Clamped, so that the kernel stays within its tensors. What is no index is the kernel's to refuse.
at::Tensor confined(const at::Tensor& index, int64_t size, Negative negative,
                    std::optional<int64_t> ignored = {}) {
  if (!is_index(index) || index.numel() == 0 || size <= 0) return index;
  const int64_t end = index.scalar_type() == at::kInt ? std::min<int64_t>(size, INT_MAX) : size;
  const at::Tensor given = distinct(index).contiguous();
  at::Tensor clamped = given.clamp(negative == kCountsFromEnd ? -end : 0, end - 1);
  if (ignored) clamped.masked_fill_(given == *ignored, *ignored);
  const at::Tensor bad = clamped != given;
  if (bad.is_cpu()) {
    TORCH_CHECK_INDEX(!bad.any().item<bool>(), kBadIndex, " ", size);
  } else {
    fail_if_any(bad, kBadIndex, size);
  }
  return clamped.expand_as(index);
}

// The arguments of a call, by name.
struct Operands {
  c10::IValue& operator[](const char* name) const {
    return *(stack.end() - std::ssize(schema.arguments()) + schema.argumentIndexWithName(name).value());
  }
  const at::Tensor& tensor(const char* name) const { return (*this)[name].toTensor(); }

  // 0 if the tensor lacks that dimension.
  int64_t size(const char* name, int64_t dim) const {
    const at::Tensor& x = tensor(name);
    if (x.dim() == 0) return 1;
    return -x.dim() <= dim && dim < x.dim() ? x.size(dim) : 0;
  }

  void confine(const char* name, int64_t size, Negative negative = kIsBad,
               std::optional<int64_t> ignored = {}) const {
    (*this)[name] = confined(tensor(name), size, negative, ignored);
  }

  void expect_probabilities(const char* name) const {
    if (!(*this)[name].isTensor()) return;
    const at::Tensor& x = tensor(name);
    if (x.is_floating_point() && x.is_privateuseone() && x.numel() > 0)
      fail_if_any(x.ge(0).logical_and_(x.le(1)).logical_not_(), "a probability is not between 0 and 1");
  }

  const c10::FunctionSchema& schema;
  Stack& stack;
};

void check_advanced_index(const Operands& call) {
  c10::List<std::optional<at::Tensor>> checked;
  int64_t dim = 0;
  for (const c10::IValue& each : call["indices"].toListRef()) {
    const at::Tensor index = each.isNone() ? at::Tensor() : each.toTensor();
    if (!index.defined()) {
      checked.push_back(std::nullopt);
    } else {
      checked.push_back(confined(index, call.size("self", dim), kCountsFromEnd));
    }
    dim += !index.defined() || is_index(index) ? 1 : index.dim();  // A mask may cover several.
  }
  call["indices"] = checked;
}

void check_repeats(const Operands& call) {
  const at::Tensor& repeats = call.tensor("repeats");
  if (call["output_size"].isNone() || !is_index(repeats) || repeats.numel() == 0) return;
  fail_if_any(repeats.lt(0).logical_or_(repeats.sum() != call["output_size"].toInt()),
              "repeats can not be negative, and must add up to output_size");
}

void check_scattered_count(const Operands& call) {
  const at::Tensor &self = call.tensor("self"), &mask = call.tensor("mask");
  if (self.numel() == 0 || !mask.is_privateuseone()) return;
  fail_if_any(mask.expand_as(self).to(at::kLong).sum() > call.tensor("source").numel(),
              "the source has fewer elements than the mask has ones");
}

// Each name stands for all overloads and for the in-place form.
constexpr std::pair<const char*, void (*)(const Operands&)> kRules[] = {
    {"gather index_add index_copy index_reduce index_select scatter scatter_add scatter_reduce",
     [](const Operands& call) { call.confine("index", call.size("self", call["dim"].toInt())); }},
    {"index_fill",
     [](const Operands& call) {
       call.confine("index", call.size("self", call["dim"].toInt()), kCountsFromEnd);
     }},
    {"take put",
     [](const Operands& call) { call.confine("index", call.tensor("self").numel(), kCountsFromEnd); }},
    {"index _index_put_impl", check_advanced_index},
    {"_embedding_bag _embedding_bag_forward_only",
     [](const Operands& call) { call.confine("indices", call.size("weight", 0)); }},
    {"embedding_renorm",
     [](const Operands& call) { call.confine("indices", call.size("self", 0), kCountsFromEnd); }},
    {"nll_loss_forward nll_loss2d_forward _fused_cross_entropy_loss_2d_forward",
     [](const Operands& call) {
       const int64_t classes = call.size("self", call.tensor("self").dim() > 1);
       call.confine("target", classes, kIsBad, call["ignore_index"].toInt());
     }},
    {"multi_margin_loss", [](const Operands& call) { call.confine("target", call.size("self", -1)); }},
    {"one_hot",
     [](const Operands& call) {
       const int64_t classes = call["num_classes"].toInt();
       call.confine("self", classes == -1 ? INT_MAX : classes);
     }},
    {"max_unpool2d max_unpool3d",
     [](const Operands& call) {
       call.confine("indices", c10::multiply_integers(call["output_size"].toDimVector()));
     }},
    {"binary_cross_entropy",
     [](const Operands& call) { call.expect_probabilities("self"), call.expect_probabilities("target"); }},
    {"bernoulli",
     [](const Operands& call) {
       call.expect_probabilities(call.schema.argumentIndexWithName("p") ? "p" : "self");
     }},
    {"repeat_interleave", check_repeats},
    {"masked_scatter", check_scattered_count},
};

// These bring values to the host, so a failure must be raised before the program sees them.
constexpr const char* kWaits = "_copy_from _local_scalar_dense copy equal";

// A kernel may call another with the indices that it was given.
thread_local bool are_confined = false;

}  // namespace

void check_indices(Kernels& kernels) {
  for (const auto& [names, rule] : kRules) {
    for (const c10::OperatorHandle& each : kernels_named(names)) {
      kernels.wrap(each, [check = rule](const c10::OperatorHandle& op, Stack& stack, OwnKernel own) {
        if (std::exchange(are_confined, true)) return own();
        const auto done = c10::make_scope_exit([] { are_confined = false; });
        {
          const at::AutoDispatchBelowADInplaceOrView below_autograd;
          const CheckedOperator checked(op);
          check({op.schema(), stack});
        }
        own();
      });
    }
  }
  for (const c10::OperatorHandle& each : kernels_named(kWaits)) {
    kernels.wrap(each, [](const c10::OperatorHandle&, Stack&, OwnKernel own) {
      own();
      raise_failed_checks();
    });
  }
}

}  // namespace musabridge
