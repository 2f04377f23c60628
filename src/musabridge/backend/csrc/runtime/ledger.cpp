#include "ledger.h"

#include <c10/util/Exception.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <random>

namespace musabridge {
namespace {

// A ledger's name is the path of its file, a space, and the file's own name, which no other has.
std::string linked_name(const std::string& path) {
  char target[128];
  return {target, static_cast<size_t>(std::max<ssize_t>(0, readlink(path.c_str(), target, sizeof target)))};
}

struct OpenLedgers {
  std::mutex mutex;
  // Closing any descriptor of a file drops the process's locks on it, so each file is opened once.
  std::map<std::string, std::shared_ptr<Ledger>> by_name;
}& open_ledgers = *new OpenLedgers;

}  // namespace

Ledger& Ledger::own() {
  static Ledger* ledger = [] {
    std::random_device random;
    const int file =
        memfd_create(c10::str("musabridge-loans-", random(), "-", random()).c_str(), MFD_CLOEXEC);
    TORCH_CHECK(file >= 0 && ftruncate(file, kEntries * sizeof(Entry)) == 0,
                "A tensor cannot be shared, since no file can be made in memory: ", std::strerror(errno),
                ".\n  Remedy: raise `ulimit -n` and `ulimit -f`, or send tensor.cpu().");
    const std::string path = c10::str("/proc/", getpid(), "/fd/", file);
    const auto made = std::make_shared<Ledger>(path + " " + linked_name(path), file);
    std::lock_guard lock(open_ledgers.mutex);
    return (open_ledgers.by_name[made->name_] = made).get();
  }();
  return *ledger;
}

std::shared_ptr<Ledger> Ledger::open(const std::string& name) {
  const std::string path = name.substr(0, name.find(' '));
  std::lock_guard lock(open_ledgers.mutex);
  std::erase_if(open_ledgers.by_name,
                [](const auto& each) { return each.second.use_count() == 1 && !each.second->is_own(); });
  if (const auto found = open_ledgers.by_name.find(name); found != open_ledgers.by_name.end())
    return found->second;
  if (name != path + " " + linked_name(path)) return nullptr;
  const int file = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  return file < 0 ? nullptr : open_ledgers.by_name[name] = std::make_shared<Ledger>(name, file);
}

Ledger::Ledger(std::string name, int file) : name_(std::move(name)), file_(file) {
  void* pages = mmap(nullptr, kEntries * sizeof(Entry), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  TORCH_CHECK(pages != MAP_FAILED, "The list of shared tensors cannot be mapped: ", std::strerror(errno),
              ".\n  Remedy: raise `ulimit -v`, or send tensor.cpu().");
  entries_ = static_cast<Entry*>(pages);
}

Ledger::~Ledger() {
  munmap(entries_, kEntries * sizeof(Entry));
  close(file_);
}

bool Ledger::is_own() const { return name_.starts_with(c10::str("/proc/", getpid(), "/")); }

bool Ledger::set_lock(Ticket ticket, short kind, int command) {
  struct flock range = {};
  range.l_type = kind, range.l_whence = SEEK_SET, range.l_start = &entry(ticket) - entries_, range.l_len = 1;
  int result;
  while ((result = fcntl(file_, command, &range)) && errno == EINTR) continue;
  return result == 0;
}

Ledger::Ticket Ledger::open_entry() {
  std::lock_guard lock(mutex_);
  if (expired_.empty()) {
    TORCH_CHECK(entries_used_ < kEntries, "Too many tensors are shared with other processes.\n",
                "  Remedy: receive those that were sent, and delete those that were received.");
    expired_.push_back(entries_used_++);
  }
  const Ticket ticket = expired_.back() + kEntries;  // The same entry, under a new number.
  expired_.pop_back();
  entry(ticket).on_their_way = 0;
  return entry(ticket).ticket = ticket;
}

void Ledger::count_sent(Ticket ticket) { ++entry(ticket).on_their_way; }

bool Ledger::close_entry(Ticket ticket) {
  std::lock_guard lock(mutex_);
  if (entry(ticket).on_their_way > 0 || held_here_.contains(ticket) || !set_lock(ticket, F_WRLCK, F_SETLK))
    return false;
  entry(ticket).ticket = 0;
  set_lock(ticket, F_UNLCK, F_SETLK);
  expired_.push_back(ticket);
  return true;
}

void Ledger::count_arrived(Ticket ticket) {
  if (entry(ticket).ticket != ticket) return;
  // A program may give one handle to several processes.
  std::atomic<int64_t>& count = entry(ticket).on_their_way;
  for (int64_t seen = count; seen > 0 && !count.compare_exchange_weak(seen, seen - 1);) continue;
}

bool Ledger::hold(Ticket ticket) {
  std::lock_guard lock(mutex_);
  if (!held_here_.contains(ticket)) {
    if (entry(ticket).ticket != ticket) return false;
    TORCH_CHECK(set_lock(ticket, F_RDLCK, F_SETLKW),
                "A shared tensor cannot be locked: ", std::strerror(errno),
                ".\n  Remedy: send tensor.cpu().");
    if (entry(ticket).ticket != ticket) return set_lock(ticket, F_UNLCK, F_SETLK), false;
  }
  ++held_here_[ticket];
  return true;
}

void Ledger::release(Ticket ticket) {
  std::lock_guard lock(mutex_);
  if (--held_here_[ticket] > 0) return;
  held_here_.erase(ticket);
  set_lock(ticket, F_UNLCK, F_SETLK);
}

}  // namespace musabridge
