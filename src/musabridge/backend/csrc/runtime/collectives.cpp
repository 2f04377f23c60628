// What the process group, which is Python, cannot do there: make a c10d::Work that C++ may keep, and that can
// fail; and read a boxed ReduceOp.
#include <torch/library.h>

#include <torch/csrc/distributed/c10d/Types.hpp>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "runtime.h"

namespace musabridge {

#ifdef USE_DISTRIBUTED
namespace {

class StagedWork final : public c10d::Work {
 public:
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }
  std::vector<at::Tensor> result() override { return future_->value().toTensorVector(); }
  int sourceRank() const override { return source_; }

  void succeed(at::TensorList tensors, int source) {
    source_ = source;
    future_->markCompleted(tensors.vec());
    finish();
  }

  void fail(const std::string& message) {
    const auto error = std::make_exception_ptr(std::runtime_error(message));
    future_->setError(error);
    finish(error);
  }

 private:
  c10::intrusive_ptr<c10::ivalue::Future> future_ =
      c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  int source_ = -1;
};

using WorkPointer = c10::intrusive_ptr<c10d::Work>;

// Its number among ReduceOp's kinds, and the factor of a PREMUL_SUM.
std::tuple<int64_t, std::optional<at::Tensor>, double> describe_reduction(
    c10::intrusive_ptr<c10d::ReduceOp> op) {
  const auto* factor = static_cast<const c10d::NCCLPreMulSumSupplement*>(op->supplement_.get());
  if (!factor) return {op->op_, std::nullopt, 1};
  if (factor->tensor_factor.defined()) return {op->op_, factor->tensor_factor, 1};
  return {op->op_, std::nullopt, factor->double_factor};
}

}  // namespace

void register_collective_support() {
  auto* library =
      new torch::Library(torch::Library::FRAGMENT, "musabridge", std::nullopt, __FILE__, __LINE__);
  library->def("new_work", []() -> WorkPointer { return c10::make_intrusive<StagedWork>(); });
  library->def("finish_work", [](WorkPointer work, at::TensorList tensors, int64_t source) {
    dynamic_cast<StagedWork&>(*work).succeed(tensors, static_cast<int>(source));
  });
  library->def("fail_work",
               [](WorkPointer work, std::string message) { dynamic_cast<StagedWork&>(*work).fail(message); });
  library->def("describe_reduction", &describe_reduction);
}
#else
void register_collective_support() {}
#endif

}  // namespace musabridge
