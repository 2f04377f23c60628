// The `mccl` backend of torch.distributed.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "work.h"

namespace musabridge::mccl {

using Tensors = std::vector<Tensor>;
using Pending = c10::intrusive_ptr<c10d::Work>;

struct Settings {
  // For a barrier that comes before any tensor.
  int usual_device = 0;
  bool is_high_priority = false, waits_block_host = false, refuses_nan = false, ends_process = true;
};

// Methods that only newer torch declares carry no `override`.
class Group final : public c10d::Backend {
 public:
  Group(c10::intrusive_ptr<c10d::Store> store, int rank, int size, milliseconds timeout, std::string name,
        Settings settings);

  const std::string getBackendName() const override { return "mccl"; }
  c10::intrusive_ptr<Options> getBackendOptions() { return options_; }
  void setTimeout(milliseconds timeout) { options_->timeout = timeout; }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return launched_; }
  c10d::ErrorType getError() override;
  void eagerConnectSingleDevice(at::Device device) override;
  void shutdown() override;
  void abort() override;

  bool supportsCoalescing() const override { return true; }
  void startCoalescing() override;
  Pending endCoalescing() override;

  // In collectives.cpp.
  Pending broadcast(Tensors&, const c10d::BroadcastOptions&) override;
  Pending allreduce(Tensors&, const c10d::AllreduceOptions&) override;
  Pending allreduce_coalesced(Tensors&, const c10d::AllreduceCoalescedOptions&) override;
  Pending reduce(Tensors&, const c10d::ReduceOptions&) override;
  Pending allgather(std::vector<Tensors>&, Tensors&, const c10d::AllgatherOptions&) override;
  Pending allgather_coalesced(std::vector<Tensors>&, Tensors&, const c10d::AllgatherOptions&) override;
  Pending _allgather_base(Tensor&, Tensor&, const c10d::AllgatherOptions&) override;
  Pending allgather_into_tensor_coalesced(Tensors&, Tensors&, const c10d::AllgatherOptions&) override;
  Pending reduce_scatter(Tensors&, std::vector<Tensors>&, const c10d::ReduceScatterOptions&) override;
  Pending _reduce_scatter_base(Tensor&, Tensor&, const c10d::ReduceScatterOptions&) override;
  Pending reduce_scatter_tensor_coalesced(Tensors&, Tensors&, const c10d::ReduceScatterOptions&) override;
  Pending gather(std::vector<Tensors>&, Tensors&, const c10d::GatherOptions&) override;
  Pending gather_into_tensor(Tensor&, Tensor&, const c10d::GatherOptions&);
  Pending scatter(Tensors&, std::vector<Tensors>&, const c10d::ScatterOptions&) override;
  Pending alltoall(Tensors&, Tensors&, const c10d::AllToAllOptions&) override;
  Pending alltoall_base(Tensor&, Tensor&, std::vector<int64_t>&, std::vector<int64_t>&,
                        const c10d::AllToAllOptions&) override;
  Pending send(Tensors&, int peer, int tag) override;
  Pending recv(Tensors&, int peer, int tag) override;
  Pending recvAnysource(Tensors&, int tag) override;
  Pending barrier(const c10d::BarrierOptions&) override;

 private:
  static constexpr int kWholeGroup = -1;

  struct Request {
    c10d::OpType type;
    const char* title;
    // The first one gives a new communicator its device.
    at::TensorList tensors;
    milliseconds timeout = c10d::kUnsetTimeout;
    bool is_async = true;
    // The other end of a send or receive that has a communicator of its own.
    int peer = kWholeGroup;
  };

  template <class Given>
  static Request request(c10d::OpType type, const char* title, at::TensorList tensors, const Given& options) {
    Request made = {type, title, tensors, options.timeout};
    if constexpr (requires { options.asyncOp; }) made.is_async = options.asyncOp;
    return made;
  }

  // `fill` adds to a new work, which is then launched, or to that of the open coalescing block.
  c10::intrusive_ptr<Work> run(const Request& request, const std::function<void(Work&)>& fill);
  void launch(Work& work, milliseconds timeout);
  std::shared_ptr<Communicator> communicator(int peer, c10::Device device);
  std::vector<std::shared_ptr<Communicator>> communicators();
  c10::Device barrier_device(const c10d::BarrierOptions& options);
  Pending transfer(c10d::OpType type, const char* title, Tensors& tensors, int peer);
  Pending allreduce_sparse_tensor(const Tensor& tensor, const c10d::AllreduceOptions& options);

  const c10::intrusive_ptr<c10d::Store> store_;
  const c10::intrusive_ptr<Options> options_;
  const std::string name_;
  const Settings settings_;
  std::atomic<uint64_t> launched_ = 0;
  std::atomic<bool> has_ended_ = false;
  bool is_coalescing_ = false;
  c10::intrusive_ptr<Work> coalesced_;
  // Then every rank is in the group's communicator, so a pair needs none of its own.
  bool is_eager_ = false;

  std::mutex mutex_;
  // By peer.
  std::map<int, std::shared_ptr<Communicator>> communicators_;
};

}  // namespace musabridge::mccl
