#include "sharing.h"

#include <cstring>

#include "allocator.h"
#include "checks.h"

namespace musabridge {
namespace {

struct SharedSegment {
  musaIpcMemHandle_t handle;
  // For a tensor that comes back to the lender, which cannot open its own handle.
  char* address;
};

template <class Handle>
std::string to_bytes(const Handle& handle) {
  return {reinterpret_cast<const char*>(&handle), sizeof handle};
}

template <class Handle>
Handle from_bytes(const std::string& bytes) {
  TORCH_CHECK_VALUE(bytes.size() == sizeof(Handle), "A handle has ", sizeof(Handle), " bytes, and this has ",
                    bytes.size(), ".\n  Remedy: pass on the handle as the other process made it.");
  Handle handle;
  std::memcpy(&handle, bytes.data(), sizeof handle);
  return handle;
}

struct Borrowed {
  std::shared_ptr<Ledger> ledger;
  Ledger::Ticket ticket;
  std::pair<c10::DeviceIndex, std::string> segment;
  std::vector<c10::Stream> streams;
};

struct Borrowings {
  struct Mapping {
    void* address;
    int users;
  };

  std::mutex mutex;
  // A process may open a handle only once for each device.
  std::map<decltype(Borrowed::segment), Mapping> mappings;
  // Deleted during a capture, when the host cannot wait.
  std::vector<Borrowed*> deleted;
}& borrowings = *new Borrowings;

void add_stream(Borrowed& borrowed, c10::Stream stream) {
  std::lock_guard lock(borrowings.mutex);
  if (std::ranges::find(borrowed.streams, stream) == borrowed.streams.end())
    borrowed.streams.push_back(stream);
}

char* map_segment(const Borrowed& borrowed, const SharedSegment& segment) {
  if (borrowed.ledger->is_own()) return segment.address;
  std::lock_guard lock(borrowings.mutex);
  if (!borrowings.mappings.contains(borrowed.segment)) {
    void* address;
    MUSABRIDGE_CHECK(musaIpcOpenMemHandle(&address, segment.handle, musaIpcMemLazyEnablePeerAccess));
    borrowings.mappings[borrowed.segment] = {address, 0};
  }
  Borrowings::Mapping& mapping = borrowings.mappings[borrowed.segment];
  ++mapping.users;
  return static_cast<char*>(mapping.address);
}

void unmap_segment(const Borrowed& borrowed) {
  std::lock_guard lock(borrowings.mutex);
  const auto found = borrowings.mappings.find(borrowed.segment);
  if (found == borrowings.mappings.end() || --found->second.users > 0) return;
  const OnDevice selected(borrowed.segment.first);
  MUSABRIDGE_CHECK(musaIpcCloseMemHandle(borrowings.mappings.extract(found).mapped().address));
}

// The lender may reuse the memory at once, so this process's work on it must be over.
void give_back(const Borrowed& borrowed) {
  try {
    for (c10::Stream stream : borrowed.streams) {
      const OnDevice selected(stream.device_index());
      MUSABRIDGE_CHECK(musaStreamSynchronize(handle_of(stream)));
    }
    unmap_segment(borrowed);
    borrowed.ledger->release(borrowed.ticket);
  } catch (const std::exception&) {
    // A destructor must not throw. The work may go on, so the loan lasts as long as this process.
    new std::shared_ptr<Ledger>(borrowed.ledger);
  }
}

void give_back_deleted() {
  if (any_capture_underway()) return;
  std::unique_lock lock(borrowings.mutex);
  const std::vector<Borrowed*> deleted = std::exchange(borrowings.deleted, {});
  lock.unlock();
  for (Borrowed* each : deleted) give_back(*std::unique_ptr<Borrowed>(each));
}

void delete_borrowed(void* context) {
  if (is_in_bad_fork()) return;
  auto* borrowed = static_cast<Borrowed*>(context);
  add_stream(*borrowed, current_stream(borrowed->segment.first));
  {
    std::lock_guard lock(borrowings.mutex);
    borrowings.deleted.push_back(borrowed);
  }
  give_back_deleted();
}

}  // namespace

thread_local musaEvent_t event_to_adopt = nullptr;

Loan Allocator::lend(void* address) {
  std::lock_guard lock(mutex_);
  reclaim_returned();
  const auto found = allocated_.find(address);
  TORCH_CHECK(found != allocated_.end(),
              "This tensor's memory is not from torch's allocator, so it cannot be ",
              "shared with another process.\n  Remedy: send tensor.clone().");
  Block *block = found->second, *first = block;
  while (first->previous) first = first->previous;
  SharedSegment segment = {{}, first->address};
  MUSABRIDGE_CHECK(musaIpcGetMemHandle(&segment.handle, segment.address));
  Ledger& ledger = Ledger::own();
  if (!block->ticket) block->ticket = ledger.open_entry();
  ledger.count_sent(block->ticket);
  return {to_bytes(segment), static_cast<size_t>(block->address - first->address), ledger.name(),
          block->ticket};
}

void Allocator::collect_returned() {
  std::lock_guard lock(mutex_);
  reclaim_returned();
}

void Allocator::reclaim_returned() {
  std::erase_if(lent_, [this](Block* block) {
    return Ledger::own().close_entry(block->ticket) && (retire(block), true);
  });
}

Loan lend(const c10::Storage& storage) {
  TORCH_CHECK(
      storage.data_ptr().get_deleter() != delete_borrowed,
      "Attempted to send a GPU tensor received from another process.\n  Remedy: send tensor.clone().");
  const OnDevice selected(storage.device().index());
  void* address = storage.mutable_data();  // A lazy clone gets its own memory here.
  synchronize_stream(current_stream());
  return allocator().lend(address);
}

c10::Storage borrow(const Loan& loan, size_t bytes, c10::DeviceIndex device) {
  const auto segment = from_bytes<SharedSegment>(loan.segment);
  const OnDevice selected(device);
  const c10::Stream stream = current_stream();
  std::unique_ptr<Borrowed> borrowed(
      new Borrowed{Ledger::open(loan.ledger), loan.ticket, {stream.device_index(), loan.segment}, {stream}});
  TORCH_CHECK(borrowed->ledger,
              "The process that sent this GPU tensor has ended, or is hidden from this one.\n",
              "  Remedy: keep it running until the tensor has arrived, as the same user and in the same PID ",
              "namespace; or send tensor.cpu().");
  TORCH_CHECK(borrowed->ledger->hold(loan.ticket), "The GPU tensor of this handle has been freed.\n",
              "  Remedy: keep the tensor in its sender for as long as a handle of it may be opened again.");
  borrowed->ledger->count_arrived(loan.ticket);
  char* address;
  try {
    address = map_segment(*borrowed, segment) + loan.offset;
  } catch (const c10::Error&) {
    borrowed->ledger->release(loan.ticket);
    throw;
  }
  return {c10::Storage::use_byte_size_t(), bytes,
          c10::DataPtr(address, borrowed.release(), delete_borrowed, stream.device())};
}

void record_borrower(const c10::DataPtr& data, c10::Stream stream) {
  if (auto* borrowed = data.cast_context<Borrowed>(delete_borrowed)) add_stream(*borrowed, stream);
}

void collect_loans() {
  if (!is_initialized()) return;
  give_back_deleted();
  allocator().collect_returned();
}

musaEvent_t create_shared_event(c10::DeviceIndex device, bool blocking) {
  const OnDevice selected(device);
  const unsigned flags =
      musaEventInterprocess | musaEventDisableTiming | (blocking ? musaEventBlockingSync : 0);
  musaEvent_t event;
  MUSABRIDGE_CHECK(musaEventCreateWithFlags(&event, flags));
  return event;
}

musaEvent_t open_shared_event(c10::DeviceIndex device, const std::string& handle) {
  const OnDevice selected(device);
  musaEvent_t event;
  MUSABRIDGE_CHECK(musaIpcOpenEventHandle(&event, from_bytes<musaIpcEventHandle_t>(handle)));
  return event;
}

std::string share_event(c10::DeviceIndex device, musaEvent_t event) {
  const OnDevice selected(device);
  musaIpcEventHandle_t handle = {};
  MUSABRIDGE_CHECK(musaIpcGetEventHandle(&handle, event));
  return to_bytes(handle);
}

}  // namespace musabridge
