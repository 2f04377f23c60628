#include "communicator.h"

#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include <future>
#include <thread>

#include "csrc/runtime/checks.h"
#include "csrc/runtime/graph.h"
#include "routing/csrc/failures.h"

namespace musabridge::mccl {
namespace {

using namespace std::chrono_literals;

constexpr milliseconds kWatchInterval = 50ms, kTimeToMeetFailure = 5s, kTimeToFinish = 10s,
                       kHeadStart = 100ms;
constexpr char kRemedy[] =
    "\n  Remedy: look for an error on the other ranks, and check that all make the same calls in the same "
    "order. If one is only slow, give the group a longer `timeout`.";

// A capture forbids other threads to allocate or to query events, unless they say this.
void ignore_captures() {
  musaStreamCaptureMode mode = musaStreamCaptureModeRelaxed;
  (void)call_if_present("musaThreadExchangeStreamCaptureMode", &mode);
}

// For MCCL's calls that may wait for a lost rank. The thread is left behind if they do.
template <class Call>
auto in_background(c10::Device device, Call call) {
  std::packaged_task<decltype(call())()> task([=] {
    ignore_captures();
    set_device(device.index());
    return call();
  });
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

template <class Condition>
bool poll_until(Clock::time_point deadline, Condition holds) {
  for (std::chrono::microseconds pause = 10us; !holds(); pause += pause < 1ms ? pause / 4 : 0us) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(pause);
  }
  return true;
}

// The program may share a stream from the pool, and a wait for a peer would then hold up the program's work.
c10::Stream own_stream(c10::Device device, bool is_high_priority) {
  const c10::DeviceGuard guard(device);
  int least, greatest;
  musaStream_t stream;
  MUSABRIDGE_CHECK(musaDeviceGetStreamPriorityRange(&least, &greatest));
  MUSABRIDGE_CHECK(
      musaStreamCreateWithPriority(&stream, musaStreamNonBlocking, is_high_priority ? greatest : least));
  return stream_from(stream, device.index());
}

}  // namespace

// One for the process.
class Watchdog {
 public:
  static Watchdog& get() {
    static auto* instance = new Watchdog;  // Leaked, since threads outlive static destructors.
    return *instance;
  }

  void add(std::shared_ptr<Communicator> communicator) {
    std::lock_guard lock(mutex_);
    all_.push_back(std::move(communicator));
  }

  // `ending` is its abort or destruction, which the process should not outrun.
  void remove(const Communicator* communicator, std::shared_future<void> ending) {
    std::lock_guard lock(mutex_);
    std::erase_if(all_, [&](const auto& each) { return each.get() == communicator; });
    std::erase_if(endings_, [](const auto& each) { return each.wait_for(0s) == std::future_status::ready; });
    endings_.push_back(std::move(ending));
  }

  std::vector<std::shared_ptr<Communicator>> all() {
    std::lock_guard lock(mutex_);
    return all_;
  }

  void announce(const std::string& failure, bool ends_process) {
    std::lock_guard lock(mutex_);
    if (!news_.empty()) return;
    news_ = failure;
    last_moment_ = ends_process ? Clock::now() + kTimeToMeetFailure : Clock::time_point::max();
  }

  // Empty if there is no failure that the program has yet to meet.
  std::string take_news() {
    std::lock_guard lock(mutex_);
    return std::exchange(news_, {});
  }

  static void raise_news() {
    if (const std::string news = get().take_news(); !news.empty()) C10_THROW_ERROR(DistBackendError, news);
  }

  void finish(bool has_failed) {
    is_finishing_ = true;
    thread_.join();
    const Clock::time_point deadline = Clock::now() + kTimeToFinish;
    for (const auto& each : all()) {
      if (!poll_until(has_failed ? Clock::now() : deadline, [&] { return !each->inspect(); })) each->abort();
    }
    if (const std::string news = take_news(); !news.empty()) fail_at_exit(news.c_str());
    std::lock_guard lock(mutex_);
    for (const auto& ending : endings_) ending.wait_until(deadline + 1s);
  }

 private:
  Watchdog() : thread_([this] { watch(); }) { check_after_waits(raise_news); }

  void watch() {
    ignore_captures();
    for (; !is_finishing_; std::this_thread::sleep_for(kWatchInterval)) {
      for (const auto& each : all()) each->inspect();
      std::lock_guard lock(mutex_);
      if (news_.empty() || Clock::now() < last_moment_) continue;
      std::fprintf(stderr, "musabridge: ending the process. %s\n", news_.c_str());
      std::_Exit(1);
    }
  }

  std::mutex mutex_;
  std::vector<std::shared_ptr<Communicator>> all_;
  std::vector<std::shared_future<void>> endings_;
  std::string news_;
  Clock::time_point last_moment_;
  std::atomic<bool> is_finishing_ = false;
  std::thread thread_;
};

void check(mcclResult_t result, const char* action) {
  TORCH_CHECK_WITH(DistBackendError, result == mcclSuccess, "MCCL error in ", action, ": ",
                   mcclGetErrorString(result),
                   ".\n  Remedy: check that each rank has a GPU of its own, and run with NCCL_DEBUG=INFO.");
}

Marker::~Marker() {
  if (!is_in_bad_fork()) (void)musaEventDestroy(event_);
}

bool Marker::is_reached() const { return is_ready(musaEventQuery(event_)); }

void Marker::block(c10::Stream stream) const {
  const c10::DeviceGuard guard(stream.device());
  MUSABRIDGE_CHECK(musaStreamWaitEvent(handle_of(stream), event_, 0));
}

std::shared_ptr<Communicator> Communicator::connect(const Membership& membership, c10::Device device,
                                                    milliseconds timeout) {
  Watchdog::raise_news();
  const Clock::time_point deadline = Clock::now() + timeout;
  const auto& [store, name, rank, size, is_high_priority, ends_process] = membership;
  // A store may outlive a group, and serve the next one of the same name.
  const std::string key = c10::str(name, "/", (store->add(name + "/joined", 1) - 1) / size);
  mcclUniqueId id;
  auto* id_bytes = reinterpret_cast<uint8_t*>(&id);
  if (rank == 0) {
    check(mcclGetUniqueId(&id), "mcclGetUniqueId");
    store->set(key, std::vector<uint8_t>(id_bytes, id_bytes + sizeof id));
  } else {
    try {
      store->wait({key}, timeout);
      std::copy_n(store->get(key).begin(), sizeof id, id_bytes);
    } catch (const c10::Error& error) {
      C10_THROW_ERROR(
          DistBackendError,
          c10::str(name, " has not heard from its first rank: ", error.what_without_backtrace(), kRemedy));
    }
  }
  auto handle = in_background(device, [id, rank = rank, size = size] {
    mcclComm_t made;
    check(mcclCommInitRank(&made, size, id, rank), "mcclCommInitRank");
    return made;
  });
  TORCH_CHECK_WITH(DistBackendError, handle.wait_until(deadline) == std::future_status::ready, name,
                   " timed out: not all ranks have joined after ", timeout.count(), " ms.", kRemedy);
  auto communicator = std::make_shared<Communicator>(membership, device, handle.get());
  Watchdog::get().add(communicator);
  return communicator;
}

Communicator::Communicator(const Membership& membership, c10::Device device, mcclComm_t handle)
    : stream(own_stream(device, membership.is_high_priority)),
      name_(membership.name),
      ends_process_(membership.ends_process),
      handle_(handle) {}

std::shared_ptr<Marker> Communicator::queue(const char* title, milliseconds timeout,
                                            const std::function<void(mcclComm_t)>& calls) {
  const std::lock_guard calling(calling_);
  raise_failure();
  const c10::Stream current = current_stream(stream.device_index());
  const bool is_captured = is_capturing(current);
  Marker(current).block(stream);
  {
    std::lock_guard lock(mutex_);
    TORCH_CHECK_WITH(DistBackendError, !is_closed_, name_, " has been destroyed.");
    call_ = {title, timeout};
    was_captured_ |= is_captured;
  }
  try {
    const auto leave = c10::make_scope_exit([&] {
      std::lock_guard lock(mutex_);
      call_.reset();
    });
    calls(handle_);
  } catch (const c10::Error& error) {
    // The other ranks may have queued theirs, so the next call would be matched with the wrong one.
    fail(c10::str(title, " could not be queued: ", error.what_without_backtrace()));
    raise_failure();
  }

  auto end = std::make_shared<Marker>(stream);
  const auto watch = [self = shared_from_this(), title, timeout](std::shared_ptr<Marker> marker) {
    std::lock_guard lock(self->mutex_);
    self->watched_.push_back({title, timeout, Clock::now(), std::move(marker)});
  };
  if (!is_captured) {
    watch(end);
  } else if (Graph* graph = Graph::capturing()) {
    graph->follow_replays(this, [self = shared_from_this(), watch] {
      self->raise_failure();
      watch(std::make_shared<Marker>(current_stream()));
    });
  }
  return end;
}

void Communicator::raise_failure() {
  std::unique_lock lock(mutex_);
  const std::string failure = failure_;
  lock.unlock();
  Watchdog::raise_news();
  TORCH_CHECK_WITH(DistBackendError, failure.empty(), failure);
}

void Communicator::await(const Marker& marker, milliseconds timeout) {
  const Clock::time_point deadline = timeout > 0ms ? Clock::now() + timeout : Clock::time_point::max();
  if (!poll_until(deadline, [&] { return marker.is_reached() || (inspect(), has_failed()); })) {
    has_timed_out_ = true;
    fail(c10::str("a wait timed out after ", timeout.count(), " ms.", kRemedy));
  }
  raise_failure();
  raise_failed_checks();
}

bool Communicator::has_failed() {
  std::lock_guard lock(mutex_);
  return !failure_.empty();
}

bool Communicator::is_busy() {
  std::lock_guard lock(mutex_);
  try {
    const c10::DeviceGuard guard(stream.device());
    return call_ || !(watched_.empty() || (!any_capture_underway() && watched_.back().end->is_reached()));
  } catch (const c10::Error&) {
    return true;  // The device itself has failed.
  }
}

bool Communicator::inspect() {
  std::unique_lock lock(mutex_);
  if (!failure_.empty() || is_closed_) return false;
  // Not every runtime lets an event be queried while its stream is captured.
  if (any_capture_underway()) return !watched_.empty();
  std::string cause;
  mcclResult_t error = mcclSuccess;
  try {
    const c10::DeviceGuard guard(stream.device());
    while (!watched_.empty() && watched_.front().end->is_reached()) watched_.pop_front();
    check(mcclCommGetAsyncError(handle_, &error), "mcclCommGetAsyncError");
  } catch (const c10::Error& failure) {
    cause = failure.what_without_backtrace();
  }
  if (error != mcclSuccess)
    cause = c10::str("MCCL reports: ", mcclGetErrorString(error), ". A rank may have died.", kRemedy);
  const auto check_time = [&, now = Clock::now()](const Watched& work) {
    if (!cause.empty() || now - work.start < work.timeout) return;
    has_timed_out_ = true;
    cause = c10::str(work.title, " timed out after ", work.timeout.count(), " ms.", kRemedy);
  };
  std::ranges::for_each(watched_, check_time);
  if (call_) check_time(*call_);
  if (cause.empty()) return !watched_.empty();
  lock.unlock();
  fail(cause);
  return false;
}

void Communicator::fail(const std::string& cause) {
  static auto& one_at_a_time = *new std::mutex;
  const std::lock_guard lock(one_at_a_time);
  if (has_failed()) return;
  const std::string failure = c10::str(name_, " has failed: ", cause);
  Watchdog::get().announce(failure, ends_process_);
  // Work that is queued behind this one's would send its wrong values to ranks that know of no failure.
  bool any_other = false;
  for (const auto& other : Watchdog::get().all()) {
    if (other.get() == this || !other->is_busy()) continue;
    other->stop(c10::str(other->name_, " has been aborted, because ", failure), 0ms);
    any_other = true;
  }
  stop(failure, any_other ? kHeadStart : 0ms);
}

void Communicator::stop(const std::string& reason, milliseconds delay) {
  {
    std::lock_guard lock(mutex_);
    if (!failure_.empty() || is_closed_) return;
    failure_ = reason;
  }
  Watchdog::get().remove(this, in_background(stream.device(), [self = shared_from_this(), delay] {
                           std::this_thread::sleep_for(delay);
                           // A call that does not return is waiting for a lost rank, and only the abort can
                           // end it.
                           if (self->calling_.try_lock_for(1s)) self->calling_.unlock();
                           (void)mcclCommAbort(self->handle_);
                         }));
}

void Communicator::close() {
  poll_until(Clock::time_point::max(), [&] { return !inspect(); });
  Watchdog::raise_news();
  {
    std::lock_guard lock(mutex_);
    // A graph may still be replayed, and NCCL's destruction waits until none is left.
    if (!failure_.empty() || is_closed_ || was_captured_) return;
    is_closed_ = true;
  }
  const auto ending =
      in_background(stream.device(), [handle = handle_] { (void)mcclCommDestroy(handle); }).share();
  Watchdog::get().remove(this, ending);
  ending.wait_for(kTimeToFinish);
}

void finish_at_exit(bool has_failed) {
  if (!is_in_bad_fork()) Watchdog::get().finish(has_failed);
}

}  // namespace musabridge::mccl
