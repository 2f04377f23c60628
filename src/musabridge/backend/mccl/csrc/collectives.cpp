// Each collective as MCCL's calls. Those that only move data move bytes, so they take every dtype.
#include "group.h"
#include "reduction.h"

namespace musabridge::mccl {
namespace {

using c10d::OpType;

// Several would be one for each GPU of this process, which NCCL no longer takes either.
template <class Item>
Item& only(std::vector<Item>& items, int64_t place = 0) {
  TORCH_CHECK_VALUE(items.size() == 1, "Expecting one tensor only but got ", items.size(), ".");
  TORCH_CHECK_VALUE(place == 0, "invalid root tensor: ", place);
  return items[0];
}

void check_fits(const Tensor& output, const Tensor& input, int64_t outputs_each = 1,
                int64_t inputs_each = 1) {
  TORCH_CHECK_TYPE(output.dtype() == input.dtype(), "Inputs and outputs must have the same type, not ",
                   input.scalar_type(), " and ", output.scalar_type(), ".");
  TORCH_CHECK_VALUE(output.numel() * inputs_each == input.numel() * outputs_each, "An input of shape ",
                    input.sizes(), " does not fit its output of shape ", output.sizes(), ".");
}

void check_pairs(const Tensors& outputs, const Tensors& inputs) {
  TORCH_CHECK_VALUE(outputs.size() == inputs.size(), "There are ", inputs.size(), " inputs and ",
                    outputs.size(), " outputs.");
}

bool are_alike(const Tensors& tensors) {
  return std::ranges::all_of(tensors, [&](const Tensor& each) { return each.numel() == tensors[0].numel(); });
}

// One rank's part in the collectives of a work. A call of no bytes is left out, on every rank alike.
class Calls {
 public:
  Calls(Work& work, const c10d::Backend& group)
      : work_(work), rank_(group.getRank()), size_(group.getSize()) {}

  void send(const Tensor& tensor, int peer) {
    const Tensor from = work_.read(tensor);
    add(from, [=](auto... on) { return mcclSend(from.data_ptr(), from.nbytes(), mcclUint8, peer, on...); });
  }

  void receive(const Tensor& tensor, int peer) {
    const Tensor to = work_.write(tensor);
    add(to, [=](auto... on) { return mcclRecv(to.data_ptr(), to.nbytes(), mcclUint8, peer, on...); });
  }

  void broadcast(const Tensor& tensor, int root) {
    check_root(root);
    const Tensor data = rank_ == root ? work_.read(tensor) : work_.write(tensor);
    if (rank_ == root) work_.name_result(tensor);
    add(data, [=](auto... on) {
      return mcclBroadcast(data.data_ptr(), data.data_ptr(), data.nbytes(), mcclUint8, root, on...);
    });
  }

  void all_reduce(const Tensor& tensor, const c10d::ReduceOp& op) {
    const Reduction how(op, tensor.scalar_type());
    const Tensor data = how.operand(work_, tensor);
    work_.deliver(tensor, data);
    add(data, [=](auto... on) {
      return mcclAllReduce(data.data_ptr(), data.data_ptr(), how.count(data), how.type, how.op, on...);
    });
  }

  // Only the root's output is used.
  void reduce(const Tensor& output, const Tensor& input, const c10d::ReduceOp& op, int root) {
    check_root(root);
    const Reduction how(op, input.scalar_type());
    const Tensor from = how.operand(work_, input),
                 to = rank_ == root ? work_.write(output, how.carrier) : from;
    add(from, [=](auto... on) {
      return mcclReduce(from.data_ptr(), to.data_ptr(), how.count(from), how.type, how.op, root, on...);
    });
  }

  void reduce_scatter(const Tensor& output, const Tensor& input, const c10d::ReduceOp& op) {
    check_fits(output, input, 1, size_);
    const Reduction how(op, input.scalar_type());
    const Tensor from = how.operand(work_, input), to = work_.write(output, how.carrier);
    add(to, [=](auto... on) {
      return mcclReduceScatter(from.data_ptr(), to.data_ptr(), how.count(to), how.type, how.op, on...);
    });
  }

  void reduce_scatter(const Tensor& output, const Tensors& inputs, const c10d::ReduceOp& op) {
    check_parts(inputs, output);
    if (!are_alike(inputs)) {
      for (int root = 0; root < size_; ++root) reduce(output, inputs[root], op, root);
      return;
    }
    Tensors flat;
    for (const Tensor& each : inputs) flat.push_back(each.reshape(-1));
    reduce_scatter(output, at::cat(flat), op);
  }

  void all_gather(const Tensor& output, const Tensor& input) {
    check_fits(output, input, size_);
    gather_all_into(work_.write(output), input);
  }

  void all_gather(const Tensors& outputs, const Tensor& input) {
    check_parts(outputs, input);
    if (!are_alike(outputs)) return exchange(outputs, Tensors(size_, input));
    const Tensor joined =
        work_.scratch(size_ * input.numel(), input.scalar_type()).view({size_, input.numel()});
    gather_all_into(joined, input);
    for (int peer = 0; peer < size_; ++peer) work_.deliver(outputs[peer], joined[peer]);
  }

  // Sends each input to the rank at its place, and receives each output from there, but for the undefined.
  void exchange(const Tensors& outputs, const Tensors& inputs) {
    const Tensor& sample = check_count(inputs)[rank_];
    if (sample.defined()) check_parts(outputs, sample), check_parts(inputs, outputs[rank_]);
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_ && sample.defined()) {
        work_.deliver(outputs[peer], work_.read(sample));
        continue;
      }
      if (inputs[peer].defined()) send(inputs[peer], peer);
      if (outputs[peer].defined()) receive(outputs[peer], peer);
    }
  }

  Tensors only_at(int root, const Tensor& tensor) const {
    check_root(root);
    Tensors tensors(size_);
    tensors[root] = tensor;
    return tensors;
  }

  // Splits the rows among the ranks: by `counts`, or evenly if that is empty.
  Tensors rows(const Tensor& tensor, std::vector<int64_t> counts) const {
    TORCH_CHECK_VALUE(!counts.empty() || tensor.size(0) % size_ == 0, "The tensor's ", tensor.size(0),
                      " rows do not divide among ", size_, " ranks.");
    if (counts.empty()) counts.assign(size_, tensor.size(0) / size_);
    return tensor.split_with_sizes(counts);
  }

 private:
  void add(const Tensor& data, Call call) {
    if (data.numel()) work_.add(std::move(call));
  }

  void gather_all_into(const Tensor& to, const Tensor& input) {
    const Tensor from = work_.read(input);
    add(from, [=](auto... on) {
      return mcclAllGather(from.data_ptr(), to.data_ptr(), from.nbytes(), mcclUint8, on...);
    });
  }

  void check_root(int root) const {
    TORCH_CHECK_VALUE(root >= 0 && root < size_, "invalid root rank: ", root);
  }

  const Tensors& check_count(const Tensors& parts) const {
    TORCH_CHECK_VALUE(std::ssize(parts) == size_, "Expected a list of ", size_,
                      " tensors, one for each rank, not ", parts.size(), ".");
    return parts;
  }

  // This rank's own part must match `own`.
  void check_parts(const Tensors& parts, const Tensor& own) const {
    for (const Tensor& part : check_count(parts)) {
      if (part.defined()) check_fits(part, own, 0, 0);
    }
    check_fits(parts[rank_], own);
  }

  Work& work_;
  const int rank_, size_;
};

}  // namespace

Pending Group::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  return run(request(OpType::BROADCAST, "mccl:broadcast", tensors, options), [&](Work& work) {
    Calls(work, *this).broadcast(only(tensors, options.rootTensor), options.rootRank);
  });
}

Pending Group::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  TORCH_CHECK(!options.sparseIndices,
              "all_reduce cannot be limited to `sparse_indices`.\n  Remedy: pass a sparse tensor.");
  if (only(tensors).is_sparse()) return allreduce_sparse_tensor(tensors[0], options);
  return run(request(OpType::ALLREDUCE, "mccl:all_reduce", tensors, options),
             [&](Work& work) { Calls(work, *this).all_reduce(tensors[0], options.reduceOp); });
}

// Reduces the tensor as a dense one. The host waits, to learn how many values there are.
Pending Group::allreduce_sparse_tensor(const Tensor& tensor, const c10d::AllreduceOptions& options) {
  const mcclRedOp_t op = Reduction(options.reduceOp, tensor.scalar_type()).op;
  TORCH_CHECK((op == mcclSum || op == mcclAvg) && !is_coalescing_,
              "A sparse tensor can only be summed or averaged, and not in a coalescing block.\n  Remedy: "
              "call to_dense() first.");
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  Tensors dense = {tensor.to_dense()};
  allreduce(dense, options)->wait();
  tensor.copy_(dense[0].to_sparse(tensor.sparse_dim()));
  return run(request(OpType::ALLREDUCE, "mccl:all_reduce", tensor, options),
             [&](Work& work) { work.name_result(tensor); });
}

Pending Group::allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) {
  return run(request(OpType::COALESCED, "mccl:allreduce_coalesced", tensors, options), [&](Work& work) {
    for (const Tensor& tensor : tensors) Calls(work, *this).all_reduce(tensor, options.reduceOp);
  });
}

Pending Group::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  return run(request(OpType::REDUCE, "mccl:reduce", tensors, options), [&](Work& work) {
    Calls(work, *this)
        .reduce(tensors[0], only(tensors, options.rootTensor), options.reduceOp, options.rootRank);
    if (rank_ != options.rootRank) work.name_result(tensors[0]);
  });
}

Pending Group::allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                         const c10d::AllgatherOptions& options) {
  return run(request(OpType::ALLGATHER, "mccl:all_gather", inputs, options),
             [&](Work& work) { Calls(work, *this).all_gather(only(outputs), only(inputs)); });
}

Pending Group::allgather_coalesced(std::vector<Tensors>& by_rank, Tensors& inputs,
                                   const c10d::AllgatherOptions& options) {
  return run(request(OpType::ALLGATHER_COALESCED, "mccl:all_gather_coalesced", inputs, options),
             [&](Work& work) {
               for (size_t at = 0; at < inputs.size(); ++at) {
                 Tensors outputs;
                 for (const Tensors& each : by_rank) check_pairs(each, inputs), outputs.push_back(each[at]);
                 Calls(work, *this).all_gather(outputs, inputs[at]);
               }
             });
}

Pending Group::_allgather_base(Tensor& output, Tensor& input, const c10d::AllgatherOptions& options) {
  return run(request(OpType::_ALLGATHER_BASE, "mccl:_all_gather_base", input, options),
             [&](Work& work) { Calls(work, *this).all_gather(output, input); });
}

Pending Group::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                               const c10d::AllgatherOptions& options) {
  return run(request(OpType::COALESCED, "mccl:all_gather_into_tensor_coalesced", inputs, options),
             [&](Work& work) {
               check_pairs(outputs, inputs);
               for (size_t at = 0; at < inputs.size(); ++at)
                 Calls(work, *this).all_gather(outputs[at], inputs[at]);
             });
}

Pending Group::reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                              const c10d::ReduceScatterOptions& options) {
  return run(request(OpType::REDUCE_SCATTER, "mccl:reduce_scatter", outputs, options), [&](Work& work) {
    Calls(work, *this).reduce_scatter(only(outputs), only(inputs), options.reduceOp);
  });
}

Pending Group::_reduce_scatter_base(Tensor& output, Tensor& input,
                                    const c10d::ReduceScatterOptions& options) {
  return run(request(OpType::_REDUCE_SCATTER_BASE, "mccl:_reduce_scatter_base", input, options),
             [&](Work& work) { Calls(work, *this).reduce_scatter(output, input, options.reduceOp); });
}

Pending Group::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                               const c10d::ReduceScatterOptions& options) {
  return run(request(OpType::COALESCED, "mccl:reduce_scatter_tensor_coalesced", inputs, options),
             [&](Work& work) {
               check_pairs(outputs, inputs);
               for (size_t at = 0; at < inputs.size(); ++at)
                 Calls(work, *this).reduce_scatter(outputs[at], inputs[at], options.reduceOp);
             });
}

Pending Group::gather(std::vector<Tensors>& outputs, Tensors& inputs, const c10d::GatherOptions& options) {
  return run(request(OpType::GATHER, "mccl:gather", inputs, options), [&](Work& work) {
    Calls calls(work, *this);
    calls.exchange(rank_ == options.rootRank ? only(outputs) : Tensors(size_),
                   calls.only_at(options.rootRank, only(inputs)));
  });
}

Pending Group::gather_into_tensor(Tensor& output, Tensor& input, const c10d::GatherOptions& options) {
  return run(request(OpType::GATHER, "mccl:gather", input, options), [&](Work& work) {
    Calls calls(work, *this);
    const Tensors inputs = calls.only_at(options.rootRank, input);
    if (rank_ != options.rootRank) return calls.exchange(Tensors(size_), inputs);
    check_fits(output, input, size_);
    calls.exchange(output.view({size_, input.numel()}).unbind(), inputs);
  });
}

Pending Group::scatter(Tensors& outputs, std::vector<Tensors>& inputs, const c10d::ScatterOptions& options) {
  return run(request(OpType::SCATTER, "mccl:scatter", outputs, options), [&](Work& work) {
    Calls calls(work, *this);
    calls.exchange(calls.only_at(options.rootRank, only(outputs)),
                   rank_ == options.rootRank ? only(inputs) : Tensors(size_));
  });
}

Pending Group::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  return run(request(OpType::ALLTOALL, "mccl:all_to_all", inputs, options),
             [&](Work& work) { Calls(work, *this).exchange(outputs, inputs); });
}

Pending Group::alltoall_base(Tensor& output, Tensor& input, std::vector<int64_t>& output_rows,
                             std::vector<int64_t>& input_rows, const c10d::AllToAllOptions& options) {
  return run(request(OpType::ALLTOALL_BASE, "mccl:all_to_all", input, options), [&](Work& work) {
    Calls calls(work, *this);
    const size_t earlier = work.result().size();
    // In place, a part could be overwritten before it has been sent.
    calls.exchange(calls.rows(output, output_rows),
                   calls.rows(input.is_alias_of(output) ? input.clone() : input, input_rows));
    work.name_result(output, earlier);
  });
}

// Tags are ignored, as NCCL does.
Pending Group::transfer(OpType type, const char* title, Tensors& tensors, int peer) {
  // With its own communicator, a pair does not need the other ranks to come.
  const bool is_apart = !is_coalescing_ && !is_eager_;
  const auto check_peer = [&] {
    TORCH_CHECK_VALUE(peer >= 0 && peer < size_ && (is_coalescing_ || peer != rank_),
                      "invalid peer rank: ", peer);
  };
  if (is_apart) check_peer();
  return run({.type = type, .title = title, .tensors = tensors, .peer = is_apart ? peer : kWholeGroup},
             [&](Work& work) {
               Calls calls(work, *this);
               check_peer();
               const int place = is_apart ? peer > rank_ : peer;
               if (type == OpType::SEND)
                 return calls.send(only(tensors), place), work.name_result(tensors[0]);
               calls.receive(only(tensors), place);
               work.source = peer;
             });
}

Pending Group::send(Tensors& tensors, int peer, int) {
  return transfer(OpType::SEND, "mccl:send", tensors, peer);
}

Pending Group::recv(Tensors& tensors, int peer, int) {
  return transfer(OpType::RECV, "mccl:recv", tensors, peer);
}

Pending Group::recvAnysource(Tensors& tensors, int tag) {
  TORCH_CHECK(size_ == 2,
              "MCCL cannot receive from any of several ranks, as NCCL cannot.\n  Remedy: name `src`.");
  return recv(tensors, 1 - rank_, tag);
}

Pending Group::barrier(const c10d::BarrierOptions& options) {
  const Tensor token = at::zeros({1}, at::device(barrier_device(options)).dtype(at::kFloat));
  return run(request(OpType::BARRIER, "mccl:all_reduce_barrier", token, options), [&](Work& work) {
    Calls(work, *this).all_reduce(token, c10d::ReduceOp::SUM);
    work.blocks_host = true;
  });
}

}  // namespace musabridge::mccl
