// Storages and events that several processes use, through the runtime's IPC calls.
#pragma once

#include "ledger.h"
#include "runtime.h"

namespace musabridge {

// What another process needs to open a storage.
struct Loan {
  // The runtime's handle of the segment, and then its address in the lender.
  std::string segment;
  size_t offset;
  std::string ledger;
  Ledger::Ticket ticket;
};

// Waits for the current stream, so that the borrower need not.
Loan lend(const c10::Storage& storage);
c10::Storage borrow(const Loan& loan, size_t bytes, c10::DeviceIndex device);
// Notes that a stream uses this memory, if it is borrowed.
void record_borrower(const c10::DataPtr& data, c10::Stream stream);
// Gives back what was deleted during a capture, and frees what other processes have given back.
void collect_loans();

musaEvent_t create_shared_event(c10::DeviceIndex device, bool blocking);
musaEvent_t open_shared_event(c10::DeviceIndex device, const std::string& handle);
std::string share_event(c10::DeviceIndex device, musaEvent_t event);
// torch's events make their own handles, at their first record. The next one on this thread takes this
// instead, and records nothing.
extern thread_local musaEvent_t event_to_adopt;

}  // namespace musabridge
