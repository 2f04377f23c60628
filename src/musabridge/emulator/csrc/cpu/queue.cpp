#include "queue.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

namespace musa::emulator {
namespace {

constexpr uint64_t kQueueDepth = 4096;
std::atomic<bool> stopped = false;
std::atomic<int> running = 0;

// Signals meant for the process belong to the program's own threads.
void block_process_signals() {
  sigset_t signals;
  sigfillset(&signals);
  for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&signals, fault);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace

bool Position::reached() const {
  if (!queue) return true;
  std::lock_guard lock(queue->mutex_);
  return queue->finished_count_ >= count;
}

void Position::wait() const {
  if (!queue) return;
  std::unique_lock lock(queue->mutex_);
  while (queue->finished_count_ < count) {
    queue->awaited_count_ = std::min(queue->awaited_count_, count);
    queue->finished_.wait(lock);
  }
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
  if (full) Position{position.queue, position.count - kQueueDepth / 2}.wait();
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
  if (!stopped && !poisoned()) compute(work);
  --running;
}

void stop_device_work() {
  stopped = true;
  while (running > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

bool device_work_stopped() { return stopped; }

}  // namespace musa::emulator
