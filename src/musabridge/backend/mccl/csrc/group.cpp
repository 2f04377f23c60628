// A group's communicators, and how its work gets to them.
#include "group.h"

namespace musabridge::mccl {

Group::Group(c10::intrusive_ptr<c10d::Store> store, int rank, int size, milliseconds timeout,
             std::string name, Settings settings)
    : Backend(rank, size),
      store_(std::move(store)),
      options_(c10::make_intrusive<Options>("mccl", timeout)),
      name_("The process group '" + name + "'"),
      settings_(settings) {}

std::shared_ptr<Communicator> Group::communicator(int peer, c10::Device device) {
  std::unique_lock lock(mutex_);
  if (const auto found = communicators_.find(peer); found != communicators_.end()) return found->second;
  TORCH_CHECK_WITH(DistBackendError, !has_ended_, name_, " has been destroyed or aborted.");
  TORCH_CHECK_VALUE(device.type() == kMusa, "Tensors must be on the GPU, and one is on ", device, ".");
  lock.unlock();  // Connecting waits for other ranks.
  Membership membership = {store_, name_, rank_, size_, settings_.is_high_priority, settings_.ends_process};
  if (peer != kWholeGroup) {
    membership.name +=
        c10::str(" (between its ranks ", std::min(rank_, peer), " and ", std::max(rank_, peer), ")");
    membership.rank = rank_ > peer, membership.size = 2;
  }
  auto made = Communicator::connect(membership, device, options_->timeout);
  lock.lock();
  return communicators_[peer] = std::move(made);
}

std::vector<std::shared_ptr<Communicator>> Group::communicators() {
  std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Communicator>> all;
  for (const auto& [peer, each] : communicators_) all.push_back(each);
  return all;
}

void Group::eagerConnectSingleDevice(at::Device device) {
  communicator(kWholeGroup, device);
  is_eager_ = true;
}

c10::Device Group::barrier_device(const c10d::BarrierOptions& options) {
  if (const auto all = communicators(); !all.empty()) return all[0]->stream.device();
  if (!options.device_ids.empty()) return {kMusa, checked_device(options.device_ids[0])};
  if (const auto bound = getBoundDeviceId()) return *bound;
  // Device 0 is also where a rank is that has not chosen yet.
  return {kMusa,
          current_device() ? current_device() : c10::DeviceIndex(settings_.usual_device % device_count())};
}

c10::intrusive_ptr<Work> Group::run(const Request& request, const std::function<void(Work&)>& fill) try {
  TORCH_CHECK_VALUE(!request.tensors.empty(), "The list of tensors is empty.");
  const at::AutoDispatchBelowADInplaceOrView below_autograd;  // It does not see NCCL either.
  const c10::Device device = request.tensors[0].device();
  const auto make = [&](c10d::OpType type, const char* title) {
    return c10::make_intrusive<Work>(communicator(request.peer, device), rank_, type, title);
  };
  if (is_coalescing_ && !coalesced_) coalesced_ = make(c10d::OpType::COALESCED, "mccl:coalesced");
  const c10::intrusive_ptr<Work> work = is_coalescing_ ? coalesced_ : make(request.type, request.title);
  work->refuses_nan = settings_.refuses_nan && !any_capture_underway();
  work->is_collective |= request.type != c10d::OpType::SEND && request.type != c10d::OpType::RECV;
  fill(*work);
  if (is_coalescing_) return work;
  launch(*work, request.timeout);
  if (!request.is_async) work->synchronize();
  return work;
} catch (...) {
  // torch does not end a block that has raised, and every later collective would vanish into it.
  is_coalescing_ = false;
  coalesced_.reset();
  throw;
}

void Group::launch(Work& work, milliseconds timeout) {
  work.blocks_host |= settings_.waits_block_host;
  work.number = launched_ += work.is_collective;
  work.launch(timeout == c10d::kUnsetTimeout ? options_->timeout : timeout);
}

void Group::startCoalescing() {
  TORCH_CHECK(!is_coalescing_, "Coalescing blocks do not nest, and an earlier one has not ended.");
  is_coalescing_ = true;
}

Pending Group::endCoalescing() {
  TORCH_CHECK(std::exchange(is_coalescing_, false),
              "No coalescing block is open. An error may have ended it.");
  c10::intrusive_ptr<Work> work = std::move(coalesced_);
  if (!work) return c10::make_intrusive<Work>(nullptr, rank_, c10d::OpType::COALESCED, "mccl:coalesced");
  launch(*work, c10d::kUnsetTimeout);
  return work;
}

c10d::ErrorType Group::getError() {
  for (const auto& each : communicators()) {
    if (each->has_failed())
      return each->has_timed_out() ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
  }
  return c10d::ErrorType::SUCCESS;
}

void Group::shutdown() {
  has_ended_ = true;
  for (const auto& each : communicators()) each->close();
}

void Group::abort() {
  has_ended_ = true;
  for (const auto& each : communicators()) each->abort();
}

}  // namespace musabridge::mccl
