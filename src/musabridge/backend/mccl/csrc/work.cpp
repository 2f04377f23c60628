#include "work.h"

#include <ATen/record_function.h>
#include <c10/core/StreamGuard.h>

#include "csrc/runtime/graph.h"

namespace musabridge::mccl {

// Nobody has waited, so the allocator must. That is slower to give the memory back.
Work::~Work() {
  if (!end_ || is_in_bad_fork()) return;
  for (const Tensor& tensor : held_)
    allocator().recordStream(tensor.storage().data_ptr(), communicator_->stream);
}

bool Work::suits(const Tensor& tensor, at::ScalarType type) const {
  TORCH_CHECK_VALUE(tensor.device().type() == kMusa && tensor.layout() == at::kStrided,
                    "Tensors must be on the GPU and dense, and one is ", tensor.layout(), " on ",
                    tensor.device(), ".");
  if (tensor.device() != communicator_->stream.device()) {
    TORCH_WARN_ONCE("A collective's tensor is on ", tensor.device(), ", and is copied through its group's ",
                    communicator_->stream.device(),
                    ". To choose the group's GPU, pass `device_id` to init_process_group.");
    return false;
  }
  return tensor.is_contiguous() && tensor.scalar_type() == type && !tensor.is_conj() && !tensor.is_neg();
}

Tensor Work::scratch(int64_t count, at::ScalarType type) {
  return hold(at::empty({count}, at::device(communicator_->stream.device()).dtype(type)));
}

Tensor Work::read(const Tensor& tensor, std::optional<at::ScalarType> type) {
  const at::ScalarType wanted = type.value_or(tensor.scalar_type());
  TORCH_CHECK(
      !(refuses_nan && tensor.is_floating_point() && tensor.to(at::kFloat).isnan().any().item<bool>()),
      "Rank ", rank_,
      " is about to send a NaN, which TORCH_NCCL_NAN_CHECK forbids.\n  Remedy: look at the step that made "
      "this tensor.");
  return suits(tensor, wanted) ? hold(tensor)
                               : scratch(tensor.numel(), wanted).view(tensor.sizes()).copy_(tensor);
}

Tensor Work::write(const Tensor& tensor, std::optional<at::ScalarType> type) {
  const at::ScalarType wanted = type.value_or(tensor.scalar_type());
  const Tensor memory = suits(tensor, wanted) ? tensor : scratch(tensor.numel(), wanted);
  deliver(tensor, memory);
  return memory;
}

void Work::deliver(const Tensor& result, const Tensor& source) {
  if (!result.is_same(source)) deliveries_.emplace_back(result, source);
  results_.push_back(hold(result));
}

void Work::name_result(const Tensor& tensor, size_t kept) {
  results_.resize(std::min(kept, results_.size()));
  results_.push_back(tensor);
}

void Work::launch(milliseconds timeout) {
  if (!communicator_) return;
  RECORD_USER_SCOPE(title_);
  const c10::Stream stream = communicator_->stream;
  const c10::DeviceGuard on_device(stream.device());
  was_captured_ = any_capture_underway() && is_capturing(current_stream());
  end_ = communicator_->queue(title_, timeout, [&](mcclComm_t handle) {
    const bool is_grouped = calls_.size() > 1;
    mcclResult_t result = mcclSuccess;
    if (is_grouped) check(mcclGroupStart(), title_);
    for (const Call& call : calls_) result = result ? result : call(handle, handle_of(stream));
    if (is_grouped) check(mcclGroupEnd(), title_);
    check(result, title_);
    if (deliveries_.empty()) return;
    const c10::StreamGuard on_stream(stream);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    for (const auto& [to, from] : deliveries_) to.copy_(from.view(to.sizes()));
  });
  calls_.clear();
  deliveries_.clear();

  // Complete at once, as NCCL's is: its callbacks and its `wait` follow the stream.
  std::vector<c10::Device> devices = {stream.device()};
  for (const Tensor& tensor : results_) devices.push_back(tensor.device());
  const c10::StreamGuard on_stream(stream);
  future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::move(devices));
  future_->markCompleted(results_);
}

void Work::synchronize() {
  if (!end_) return;
  communicator_->raise_failure();
  end_->block(current_stream(communicator_->stream.device_index()));
  std::unique_lock lock(mutex_);
  const std::vector<Tensor> released = std::exchange(held_, {});
  lock.unlock();  // Freeing a tensor may need the GIL.
}

bool Work::wait(milliseconds timeout) {
  synchronize();
  if (end_ && !was_captured_ && (blocks_host || timeout > kNoTimeout)) communicator_->await(*end_, timeout);
  return true;
}

bool Work::isCompleted() {
  if (!end_) return !communicator_;
  const c10::DeviceGuard guard(communicator_->stream.device());
  return end_->is_reached() || communicator_->has_failed();
}

void Work::abort() {
  if (communicator_) communicator_->abort();
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture() {
  TORCH_CHECK(future_, "This work has no future: its coalescing block is empty, or has not ended.");
  return future_;
}

}  // namespace musabridge::mccl
