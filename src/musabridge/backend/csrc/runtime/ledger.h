// Who still needs the memory that a process has lent to others.
//
// A lender keeps an entry for each block, in a file that its borrowers open. The entry counts the handles
// that are on their way, and each borrower holds a lock on it. So a borrower that is killed gives the block
// back too.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace musabridge {

class Ledger {
 public:
  // Names an entry, and is never zero. It expires when the entry is closed.
  using Ticket = int64_t;

  static Ledger& own();
  // Null if the lender has ended.
  static std::shared_ptr<Ledger> open(const std::string& name);
  Ledger(std::string name, int file);
  ~Ledger();

  const std::string& name() const { return name_; }
  bool is_own() const;

  // For the lender.
  Ticket open_entry();
  void count_sent(Ticket ticket);
  // Closes the entry only if no borrower needs the block.
  bool close_entry(Ticket ticket);

  // For a borrower. `hold` fails if the ticket has expired.
  void count_arrived(Ticket ticket);
  bool hold(Ticket ticket);
  void release(Ticket ticket);

 private:
  struct Entry {
    std::atomic<Ticket> ticket;
    std::atomic<int64_t> on_their_way;
  };
  static constexpr int64_t kEntries = 1 << 22;

  Entry& entry(Ticket ticket) { return entries_[static_cast<uint64_t>(ticket) % kEntries]; }
  bool set_lock(Ticket ticket, short kind, int command);

  const std::string name_;
  const int file_;
  Entry* entries_;
  std::mutex mutex_;
  // The locks of one process do not nest, and do not exclude each other.
  std::map<Ticket, int> held_here_;
  std::vector<Ticket> expired_;
  int64_t entries_used_ = 0;
};

}  // namespace musabridge
