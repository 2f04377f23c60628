// One of MCCL's communicators with its stream, and the watch that is kept over both.
//
// Work that waits for a lost rank would hold up its stream for ever. Aborting it frees the stream, and leaves
// wrong values behind. So a failure is first put where the program's next wait or collective will raise it.
#pragma once

#include <mccl.h>

#include <chrono>
#include <deque>
#include <mutex>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "csrc/runtime/runtime.h"

namespace musabridge::mccl {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

void check(mcclResult_t result, const char* action);

// A place in a stream.
class Marker {
 public:
  explicit Marker(c10::Stream stream) : event_(mark_end(stream).event) {}
  Marker(const Marker&) = delete;
  ~Marker();
  bool is_reached() const;
  void block(c10::Stream stream) const;

 private:
  musaEvent_t event_;
};

struct Membership {
  c10::intrusive_ptr<c10d::Store> store;
  // In the store, and in messages.
  std::string name;
  int rank, size;
  bool is_high_priority;
  // Whether a failure that the program has not met in time ends the process.
  bool ends_process;
};

class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  // Waits for the other ranks.
  static std::shared_ptr<Communicator> connect(const Membership& membership, c10::Device device,
                                               milliseconds timeout);
  Communicator(const Membership& membership, c10::Device device, mcclComm_t handle);

  // `calls` queues MCCL's work on `stream`, after all that is on the current stream. Gives the place after
  // it.
  std::shared_ptr<Marker> queue(const char* title, milliseconds timeout,
                                const std::function<void(mcclComm_t)>& calls);
  // Throws if this communicator has failed, or if another has and the program does not know yet.
  void raise_failure();
  // Blocks the host. Zero leaves only the work's own timeout.
  void await(const Marker& marker, milliseconds timeout);
  bool has_failed();
  bool has_timed_out() const { return has_timed_out_; }

  // Waits for the queued work first.
  void close();
  // At the program's wish, which therefore is not told.
  void abort() { stop(name_ + " has been aborted.", milliseconds(0)); }

  const c10::Stream stream;

 private:
  friend class Watchdog;

  struct Watched {
    const char* title;
    milliseconds timeout;
    Clock::time_point start = Clock::now();
    // Null while the host is still in MCCL's call.
    std::shared_ptr<Marker> end = nullptr;
  };

  // Forgets finished work, and fails if some is late or MCCL has an error. Says whether any remains.
  bool inspect();
  bool is_busy();
  void fail(const std::string& cause);
  void stop(const std::string& reason, milliseconds delay);

  const std::string name_;
  const bool ends_process_;
  const mcclComm_t handle_;
  // Held during MCCL's calls that queue work.
  std::timed_mutex calling_;
  std::atomic<bool> has_timed_out_ = false;

  std::mutex mutex_;
  std::deque<Watched> watched_;
  std::optional<Watched> call_;
  std::string failure_;
  bool is_closed_ = false, was_captured_ = false;
};

// Before Python ends. A program that has failed waits for no queued work.
void finish_at_exit(bool has_failed);

}  // namespace musabridge::mccl
