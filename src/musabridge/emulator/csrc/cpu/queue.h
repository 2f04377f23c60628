// A queue of work with its own thread: what a stream is, on the CPU.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>

#include "../common.h"

namespace musa::emulator {

class Queue;

// A place in a queue. It is reached when all the work before it has run.
struct Position {
  std::shared_ptr<Queue> queue;
  uint64_t count = 0;

  bool reached() const;
  // Whether it was reached within a moment.
  bool wait_briefly() const;
  void wait() const;
  // After a Ctrl-C it may throw. The work goes on.
  void wait_interruptibly() const;
};

class Queue : public std::enable_shared_from_this<Queue> {
 public:
  // Blocks while the queue is full, as a driver does.
  Position push(Work work);
  Position end();
  // Lets the thread finish once the queue is empty.
  void close();

 private:
  friend struct Position;
  void serve();

  std::mutex mutex_;
  std::condition_variable pushed_, finished_;
  std::deque<Work> pending_;
  uint64_t pushed_count_ = 0, finished_count_ = 0;
  // The earliest count that a thread waits for: waking it for each item would slow the worker.
  uint64_t awaited_count_ = UINT64_MAX;
  bool serving_ = false, closed_ = false;
};

// Runs work that touches device memory, unless the process is exiting or the device is poisoned.
void run_on_device(const Work& work);
void stop_device_work();
bool device_work_stopped();

// While it lives, no device work runs. Only one may exist.
struct PausedDevices {
  PausedDevices();
  ~PausedDevices();
};

}  // namespace musa::emulator
