#include "queue.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "interrupts.h"

namespace musa::emulator {
namespace {

constexpr uint64_t kQueueDepth = 4096;
std::atomic<bool> stopped = false, paused = false;
std::atomic<int> running = 0;

void resume() {
  paused = false;
  paused.notify_all();
}

// Signals meant for the process belong to the program's own threads.
void block_process_signals() {
  sigset_t signals;
  sigfillset(&signals);
  for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&signals, fault);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

// The destructors of torch's libraries must not run under a kernel. A program that has failed or been
// interrupted skips them, rather than wait for a long one.
void outlast_running_work(int status, void*) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  while (running > 0) {
    if ((status != 0 || was_ever_interrupted()) && std::chrono::steady_clock::now() > deadline) {
      std::fflush(nullptr);
      _exit(status);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

bool Position::reached() const {
  if (!queue) return true;
  std::lock_guard lock(queue->mutex_);
  return queue->finished_count_ >= count;
}

bool Position::wait_briefly() const {
  if (!queue) return true;
  std::unique_lock lock(queue->mutex_);
  return queue->finished_.wait_for(lock, kInterruptLatency, [&] {
    if (queue->finished_count_ >= count) return true;
    queue->awaited_count_ = std::min(queue->awaited_count_, count);
    return false;
  });
}

void Position::wait() const {
  while (!wait_briefly()) continue;
}

void Position::wait_interruptibly() const {
  while (!wait_briefly()) handle_interrupt();
}

Position Queue::push(Work work) {
  std::unique_lock lock(mutex_);
  if (!serving_) std::thread([self = shared_from_this()] { self->serve(); }).detach();
  serving_ = true;
  pending_.push_back(std::move(work));
  const Position position{shared_from_this(), ++pushed_count_};
  const bool full = pending_.size() >= kQueueDepth;
  lock.unlock();
  pushed_.notify_one();
  if (!full) return position;
  const Position half_empty{position.queue, position.count - kQueueDepth / 2};
  while (!may_overfill() && !half_empty.wait_briefly()) continue;
  return position;
}

Position Queue::end() {
  std::lock_guard lock(mutex_);
  return {shared_from_this(), pushed_count_};
}

void Queue::close() {
  std::lock_guard lock(mutex_);
  closed_ = true;
  pushed_.notify_one();
}

void Queue::serve() {
  block_process_signals();
  pthread_setname_np(pthread_self(), "musa-stream");
  std::unique_lock lock(mutex_);
  while (true) {
    pushed_.wait(lock, [&] { return closed_ || !pending_.empty(); });
    if (pending_.empty()) return;
    {
      const Work work = std::move(pending_.front());
      pending_.pop_front();
      lock.unlock();
      work();
    }
    lock.lock();
    if (++finished_count_ >= awaited_count_) {
      awaited_count_ = UINT64_MAX;
      finished_.notify_all();
    }
  }
}

void run_on_device(const Work& work) {
  ++running;
  while (paused && !musaEmulatorIsComputing()) {  // A graph that has begun runs to its end.
    --running;
    paused.wait(true);
    ++running;
  }
  if (!stopped && !poisoned()) compute(work);
  --running;
}

PausedDevices::PausedDevices() {
  // Running work may be waiting for work that has yet to start, so that gets a turn now and then.
  for (int tries = 1; paused = true, running > 0; ++tries) {
    if (tries % 1000 == 0) resume();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

PausedDevices::~PausedDevices() { resume(); }

void stop_device_work() {
  stopped = true;
  if (running > 0) on_exit(outlast_running_work, nullptr);  // The last one registered runs first.
}

bool device_work_stopped() { return stopped; }

}  // namespace musa::emulator
