// Shares a kernel's blocks out among worker threads, and watches that they get on.
#include "grid.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "allocations.h"

namespace musa_emulated {
namespace {

// As many blocks as this can wait for one another, as they can on a GPU that holds them all at once.
constexpr uint64_t kMaxResidentBlocks = 512, kMaxShare = 16;
constexpr int kTicksPerSecond = 100;

struct Crew {
  Grid grid;
  uint64_t hired = 0, finished = 0;
  std::condition_variable all_finished = {};
};

struct Worker {
  std::shared_ptr<Crew> crew;
  std::condition_variable hired;
};

// It grows on demand, so that kernels on different streams never wait for each other.
struct Pool {
  std::mutex mutex;
  std::vector<Worker*> idle;
}& pool = *new Pool;

void serve(Worker* worker) {
  pthread_setname_np(pthread_self(), "musa-kernel");
  catch_faults();
  std::unique_lock lock(pool.mutex);
  while (true) {
    worker->hired.wait(lock, [&] { return worker->crew != nullptr; });
    lock.unlock();
    run_blocks(worker->crew->grid);
    lock.lock();
    const auto crew = std::move(worker->crew);
    pool.idle.push_back(worker);
    if (++crew->finished == crew->hired) crew->all_finished.notify_one();
  }
}

// Brings the crew to `size` workers. The caller holds the pool's lock.
void hire(const std::shared_ptr<Crew>& crew, uint64_t size) {
  for (; crew->hired < std::min({size, crew->grid.job.blocks(), kMaxResidentBlocks}); ++crew->hired) {
    if (pool.idle.empty()) std::thread(serve, pool.idle.emplace_back(new Worker)).detach();
    pool.idle.back()->crew = crew;
    pool.idle.back()->hired.notify_one();
    pool.idle.pop_back();
  }
}

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) ? std::thread::hardware_concurrency() : CPU_COUNT(&cores);
}

}  // namespace

void fail(const Job& job, musaError_t error, const std::string& reason) {
  musa::emulator::poison(error, std::string("kernel ") + job.name + ": " + reason);
}

void run_grid(const Job& job) {
  static const long patience = musa::emulator::number("MUSABRIDGE_EMULATOR_TIMEOUT", 30);
  const musa::emulator::KernelAccess access(job.device);
  const uint64_t share = std::clamp<uint64_t>(job.blocks() / kMaxResidentBlocks, 1, kMaxShare);
  const std::shared_ptr<Crew> crew(new Crew{{job, share}});
  Grid& grid = crew->grid;
  std::unique_lock lock(pool.mutex);
  hire(crew, usable_cores());
  const auto tick = std::chrono::milliseconds(1000 / kTicksPerSecond);
  // Ticks are counted, not timed, so that a process that was suspended is not blamed.
  long idle_ticks = 0;
  uint64_t progress = 0;
  while (!crew->all_finished.wait_for(lock, tick, [&] { return crew->finished == crew->hired; })) {
    const uint64_t taken = grid.taken;
    idle_ticks = std::exchange(progress, taken) == taken ? idle_ticks + 1 : 0;
    if (idle_ticks && grid.spinning.exchange(false) && taken < job.blocks()) hire(crew, 2 * crew->hired);
    // A worker that is stuck cannot be stopped safely, so it is left behind.
    if (cancelled() && idle_ticks > kTicksPerSecond) break;
    if (patience > 0 && idle_ticks > patience * kTicksPerSecond) {
      fail(job, musaErrorLaunchFailure,
           "no block has finished for " + std::to_string(patience) +
               " s, so it is taken to hang. If it is only slow, raise MUSABRIDGE_EMULATOR_TIMEOUT.");
    }
  }
  lock.unlock();
  std::fflush(stdout);  // A GPU's printf has appeared by the time that the host sees the kernel end.
}

}  // namespace musa_emulated
