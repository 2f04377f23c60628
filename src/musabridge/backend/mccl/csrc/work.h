// What one collective, or one coalescing block, puts on a communicator's stream.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "communicator.h"

namespace musabridge::mccl {

using at::Tensor;
using Call = std::function<mcclResult_t(mcclComm_t, musaStream_t)>;

// A work is filled with calls, launched once, and then awaited.
class Work final : public c10d::Work {
 public:
  Work(std::shared_ptr<Communicator> communicator, int rank, c10d::OpType type, const char* title)
      : c10d::Work(rank, type), communicator_(std::move(communicator)), title_(title) {}
  ~Work() override;

  // Each gives memory for MCCL: contiguous, on the communicator's device, and of `type` if one is given. That
  // is the tensor's own where possible.
  Tensor read(const Tensor& tensor, std::optional<at::ScalarType> type = {});
  Tensor write(const Tensor& tensor, std::optional<at::ScalarType> type = {});
  Tensor scratch(int64_t count, at::ScalarType type);
  // `result` gets the value of `source` once all the calls are done.
  void deliver(const Tensor& result, const Tensor& source);
  // For `result()` and the future. It takes the place of all but the first `kept`.
  void name_result(const Tensor& tensor, size_t kept = SIZE_MAX);
  void add(Call call) { calls_.push_back(std::move(call)); }
  void launch(milliseconds timeout);

  // The current stream waits. The host does too, given a timeout or `blocks_host`.
  bool wait(milliseconds timeout) override;
  void synchronize() override;
  void blockCurrentStream() { synchronize(); }  // Newer torch declares it.
  bool isCompleted() override;
  bool isSuccess() const override { return !communicator_ || !communicator_->has_failed(); }
  void abort() override;
  int sourceRank() const override { return source; }
  std::vector<Tensor> result() override { return results_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  uint64_t getSequencenumber() const override { return number; }

  bool blocks_host = false, refuses_nan = false;
  int source = -1;
  // Only collectives are numbered, since every rank takes part in those.
  bool is_collective = false;
  uint64_t number = 0;

 private:
  bool suits(const Tensor& tensor, at::ScalarType type) const;
  Tensor hold(Tensor tensor) { return held_.emplace_back(std::move(tensor)); }

  // Null for a coalescing block that had nothing in it.
  const std::shared_ptr<Communicator> communicator_;
  const char* const title_;
  std::vector<Call> calls_;
  std::vector<std::pair<Tensor, Tensor>> deliveries_;
  // Kept from the allocator until a stream has waited.
  std::vector<Tensor> held_;
  std::vector<Tensor> results_;
  std::shared_ptr<Marker> end_;
  bool was_captured_ = false;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace musabridge::mccl
