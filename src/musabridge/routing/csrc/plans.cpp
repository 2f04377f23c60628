#include "plans.h"

#include <ATen/Context.h>
#include <c10/util/ScopeExit.h>

#include "foreign.h"
#include "signature.h"

namespace musabridge {
namespace {

struct Plan {
  // Bytes from the start of a block. The first blocks are the arguments, and the rest are allocated.
  struct Address {
    int block = -1;
    int64_t offset = 0;
  };
  struct Action {
    c10::SmallVector<Address, 4> addresses;
    Step step;
  };
  // Memory is held from the first action that uses it to the last. A result's memory is held to the end.
  struct Allocation {
    size_t bytes;
    size_t last_action = 0;
  };
  // An argument, a new tensor, or else the constant.
  struct Result {
    c10::IValue constant;
    Address address = {};
    at::DimVector sizes = {}, strides = {};
    caffe2::TypeMeta type = {};
  };

  void follow(const Signature& call, torch::jit::Stack& stack, size_t argument_count, size_t& taken) const {
    const size_t given = call.tensors().size();
    c10::Allocator* allocator = c10::GetAllocator(c10::kPrivateUse1);
    c10::SmallVector<c10::Storage, 8> held(allocations.size());
    const auto storage = [&](size_t index) -> const c10::Storage& {
      if (!held[index])
        held[index] =
            c10::Storage(c10::Storage::use_byte_size_t(), allocations[index].bytes, allocator, true);
      return held[index];
    };
    const auto resolve = [&](const Address& address) -> void* {
      const size_t block = address.block;
      if (address.block < 0) return nullptr;
      void* start = block < given ? call.tensors()[block]->data_ptr() : storage(block - given).mutable_data();
      return static_cast<char*>(start) + address.offset;
    };

    for (const Action& action : actions) {
      c10::SmallVector<void*, 12> addresses;
      for (const Address& address : action.addresses) addresses.push_back(resolve(address));
      action.step(addresses.data());
      for (const Address& address : action.addresses) {
        const int64_t index = address.block - static_cast<int64_t>(given);
        if (index >= 0 && allocations[index].last_action == taken) held[index] = {};
      }
      ++taken;
    }

    c10::SmallVector<c10::IValue, 3> values;
    for (const Result& result : results) {
      const size_t block = result.address.block;
      if (result.address.block < 0) {
        values.push_back(result.constant);
      } else if (block < given) {
        values.emplace_back(*call.tensors()[block]);
      } else {
        at::Tensor x = at::detail::make_tensor<c10::TensorImpl>(
            c10::Storage(storage(block - given)), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
            result.type);
        x.unsafeGetTensorImpl()->set_sizes_and_strides(at::IntArrayRef(result.sizes), result.strides,
                                                       result.address.offset / x.element_size());
        values.emplace_back(std::move(x));
      }
    }
    torch::jit::drop(stack, argument_count);
    for (c10::IValue& value : values) stack.push_back(std::move(value));
  }

  std::vector<int64_t> signature;
  std::vector<Allocation> allocations;
  std::vector<Action> actions;
  std::vector<Result> results;
};

class Recording {
 public:
  Recording(const Signature& call, c10::Device device) : given_(call.tensors()), device_(device) {
    plan_.signature = call.words().vec();
    for (const at::Tensor* x : given_)
      blocks_.push_back({x->storage().getWeakStorageImpl(), x->data_ptr(), x->storage().nbytes()});
  }

  void spoil() { is_spoiled_ = true; }

  void add_allocation(const at::Tensor& x) {
    if (x.device() != device_) return spoil();
    blocks_.push_back({x.storage().getWeakStorageImpl(), x.storage().data(), x.storage().nbytes()});
    plan_.allocations.push_back({x.storage().nbytes()});
  }

  void add_action(c10::ArrayRef<Place> places, Step step) {
    Plan::Action action = {{}, std::move(step)};
    for (const Place& place : places) {
      action.addresses.push_back(place.address() ? locate(place.tensor, place.address()) : Plan::Address());
      keep_until(action.addresses.back(), plan_.actions.size());
    }
    plan_.actions.push_back(std::move(action));
  }

  bool holds(const void* address) const {
    return std::ranges::any_of(blocks_, [&](const Block& block) {
      return block.start && block.start <= address &&
             address <= static_cast<const char*>(block.start) + block.bytes;
    });
  }

  // Null if the recording is spoiled.
  std::shared_ptr<const Plan> finish(c10::ArrayRef<c10::IValue> results) {
    for (const c10::IValue& value : results) {
      if (value.isTensor() && value.toTensor().defined()) {
        add_result(value.toTensor());
      } else {
        is_spoiled_ |= !value.isTensor() && !value.isNone() && !value.isInt();
        plan_.results.push_back({value});
      }
    }
    return is_spoiled_ ? nullptr : std::make_shared<const Plan>(std::move(plan_));
  }

 private:
  struct Block {
    // Weak, so that memory is freed as usual and yet no other storage takes this one's identity.
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    const void* start;
    size_t bytes = 0;
  };

  Plan::Address locate(const at::Tensor& x, const void* address) {
    // Searches backwards, because an empty storage is entered again when it grows.
    for (int block = std::ssize(blocks_) - 1; block >= 0; --block) {
      const auto& [storage, start, bytes] = blocks_[block];
      if (start && storage._unsafe_get_target() == x.storage().unsafeGetStorageImpl())
        return {block, static_cast<const char*>(address) - static_cast<const char*>(start)};
    }
    return spoil(), Plan::Address();
  }

  void keep_until(Plan::Address address, size_t action) {
    if (address.block >= std::ssize(given_))
      plan_.allocations[address.block - given_.size()].last_action = action;
  }

  void add_result(const at::Tensor& x) {
    for (int block = 0; block < std::ssize(given_); ++block) {
      if (x.is_same(*given_[block])) return plan_.results.push_back({{}, {block}});
    }
    const bool is_plain = x.key_set().has(c10::DispatchKey::Dense) && x.device() == device_ && !x.is_conj() &&
                          !x.is_neg() && !x._is_zerotensor();
    if (!is_plain) return spoil();
    if (x.numel() == 0) {
      plan_.allocations.push_back({0});
      blocks_.push_back({x.storage().getWeakStorageImpl(), nullptr});
    }
    const Plan::Address address =
        x.numel() ? locate(x, x.data_ptr()) : Plan::Address{static_cast<int>(blocks_.size()) - 1};
    if (address.block < std::ssize(given_)) return spoil();  // A view of an argument.
    keep_until(address, SIZE_MAX);
    plan_.results.push_back({{}, address, at::DimVector(x.sizes()), at::DimVector(x.strides()), x.dtype()});
  }

  c10::ArrayRef<const at::Tensor*> given_;
  c10::Device device_;
  std::vector<Block> blocks_;
  Plan plan_;
  bool is_spoiled_ = false;
};

thread_local Recording* recording = nullptr;

// By the hash of the signature. Recording costs a little, so it waits until a signature comes again.
class Plans {
 public:
  struct Entry {
    std::shared_ptr<const Plan> plan;
    int64_t calls = 0;
  };

  Entry count_call(uint64_t hash) {
    constexpr size_t kMostEntries = 8192;
    std::lock_guard lock(mutex_);
    if (entries_.size() > kMostEntries) entries_.clear();
    Entry& entry = entries_[hash];
    ++entry.calls;
    followed += entry.plan != nullptr;
    return entry;
  }

  void set(uint64_t hash, std::shared_ptr<const Plan> plan) {
    std::lock_guard lock(mutex_);
    entries_[hash].plan = std::move(plan);
  }

  void clear() {
    std::lock_guard lock(mutex_);
    entries_.clear();
  }

  int64_t followed = 0;

 private:
  std::mutex mutex_;
  std::unordered_map<uint64_t, Entry> entries_;
}& plans = *new Plans;

std::shared_ptr<const Plan> record(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                                   c10::Stream stream, uint64_t settings, c10::function_ref<void()> run) {
  // Copies, since `run` takes the arguments off the stack.
  const torch::jit::Stack arguments = torch::jit::last(stack, op.schema().arguments().size()).vec();
  const Signature call(op, arguments, stream, settings);
  Recording own(call, stream.device());
  {
    const ForeignKernelWatch<spoil_plan> watch;
    recording = &own;
    const auto stop = c10::make_scope_exit([] { recording = nullptr; });
    run();
  }
  // A step cannot reshape an argument.
  if (Signature(op, arguments, stream, settings).words() != call.words()) own.spoil();
  return own.finish(torch::jit::last(stack, op.schema().returns().size()));
}

}  // namespace

void run_planned(const c10::OperatorHandle& op, torch::jit::Stack& stack, c10::Stream stream,
                 uint64_t settings, c10::function_ref<void()> run) {
  // Routes go other ways in these two modes, and raise errors that a plan would not.
  if (recording || at::globalContext().deterministicAlgorithms() || any_capture_underway()) return run();
  const size_t count = op.schema().arguments().size();
  const Signature call(op, torch::jit::last(stack, count), stream, settings);
  if (!call.is_complete()) return run();
  const auto [plan, calls] = plans.count_call(call.hash());
  if (calls == 2) return plans.set(call.hash(), record(op, stack, stream, settings, run));
  if (!plan || call.words() != at::IntArrayRef(plan->signature)) return run();
  size_t taken = 0;
  try {
    return plan->follow(call, stack, count, taken);
  } catch (const StepFailure& failure) {
    if (!failure.is_refusal || (taken && op.schema().is_mutable())) throw;
  }
  plans.set(call.hash(), nullptr);
  run();
}

bool is_recording() { return recording; }

void record_step(c10::ArrayRef<Place> places, Step step) {
  // Recording pauses, because whatever the step calls is part of the step.
  Recording* own = std::exchange(recording, nullptr);
  bool is_taken = false;
  const auto resume = c10::make_scope_exit([&] {
    recording = own;
    if (!is_taken) own->spoil();
  });
  take_step(places, step);
  is_taken = true;
  own->add_action(places, std::move(step));
}

void record_allocation(const at::Tensor& fresh) {
  if (recording) recording->add_allocation(fresh);
}

bool may_be_address(int64_t number) {
  return number > UINT32_MAX || (recording && recording->holds(reinterpret_cast<const void*>(number)));
}

void spoil_plan() {
  if (recording) recording->spoil();
}

int64_t planned_calls() { return plans.followed; }

void forget_plans() { plans.clear(); }

}  // namespace musabridge
