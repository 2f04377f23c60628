// What the collectives, which are Python, cannot do there: pick out their groups at no cost to the others,
// make a c10d::Work that C++ may keep and that can fail, and read a boxed ReduceOp.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <torch/csrc/distributed/c10d/Work.hpp>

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

// Stands before torch's kernel of a collective, and passes it every call that is not for the host.
class Junction final : public c10::OperatorKernel {
 public:
  explicit Junction(c10::OperatorHandle staged)
      : staged_(std::move(staged)),
        group_place_(staged_.schema().argumentIndexWithName("process_group").value()) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    const auto& group = torch::jit::peek(*stack, group_place_, op.schema().arguments().size());
    const bool is_staged =
        keys.highestBackendKey() == c10::BackendComponent::PrivateUse1Bit &&
        group.toCustomClass<c10d::ProcessGroup>()->getBackend(c10::kPrivateUse1)->getBackendName() == "gloo";
    const c10::DispatchKeySet below(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
    (is_staged ? staged_ : op).redispatchBoxed(keys & below, stack);
  }

 private:
  c10::OperatorHandle staged_;
  size_t group_place_;
};

// Sends some calls of `c10d::name` to `musabridge_staged::name`, for the rest of the process.
void add_junction(std::string name) {
  static auto* library =
      new torch::Library(torch::Library::IMPL, "c10d", c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
  const auto staged =
      c10::Dispatcher::singleton().findSchemaOrThrow(("musabridge_staged::" + name).c_str(), "");
  library->impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Junction>(staged)));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(musabridge, library) {
  library.def("new_work", []() -> WorkPointer { return c10::make_intrusive<StagedWork>(); });
  library.def("finish_work", [](WorkPointer work, at::TensorList tensors, int64_t source) {
    dynamic_cast<StagedWork&>(*work).succeed(tensors, static_cast<int>(source));
  });
  library.def("fail_work",
              [](WorkPointer work, std::string message) { dynamic_cast<StagedWork&>(*work).fail(message); });
  library.def("describe_reduction", &describe_reduction);
  library.def("add_junction", &add_junction);
}
