// The host's side of kernels: checks a launch and queues it.
#include <unwind.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <utility>

#include "allocations.h"
#include "grid.h"

namespace musa_emulated {
namespace {

namespace emulator = musa::emulator;

thread_local Launch* innermost_launch = nullptr;

struct Allowances {
  std::mutex mutex;
  std::map<std::pair<int, const void*>, int> by_device_and_kernel;
}& allowances = *new Allowances;

std::string spelled(dim3 size) {
  return "(" + std::to_string(size.x) + ", " + std::to_string(size.y) + ", " + std::to_string(size.z) + ")";
}

bool fits(dim3 size, const int (&limit)[3]) {
  return size.x - 1 < unsigned(limit[0]) && size.y - 1 < unsigned(limit[1]) &&
         size.z - 1 < unsigned(limit[2]);
}

// It is also printed, because many programs never ask whether a launch failed.
musaError_t refuse(const Kernel& kernel, musaError_t error, const std::string& reason) {
  emulator::remember(error, std::string("kernel ") + kernel.name + ": " + reason);
  std::fprintf(stderr, "musabridge: %s\n", musaGetErrorString(error));
  return error;
}

musaError_t check(const Kernel& kernel, void* inside_kernel, const Launch& launch) {
  musaDeviceProp limits;
  RETURN_IF_FAILED(musaGetDeviceProperties(&limits, emulator::current_device()));
  const int architecture = limits.major * 100 + limits.minor * 10;
  // Where no card is chosen, the emulator is the one that the kernel was built for.
  if (*emulator::played_card()->name && kernel.architecture && kernel.architecture != architecture) {
    return refuse(kernel, musaErrorNoKernelImageForDevice,
                  "it was built for mp_" + std::to_string(kernel.architecture / 10) +
                      ", and the card is mp_" + std::to_string(architecture / 10) +
                      ". Build it again with this --card.");
  }
  const dim3 grid = launch.grid, block = launch.block;
  const unsigned threads = block.x * block.y * block.z;
  if (!fits(grid, limits.maxGridSize) || !fits(block, limits.maxThreadsDim) || threads > kMaxThreads) {
    return refuse(kernel, musaErrorInvalidConfiguration,
                  "the device cannot run a grid of " + spelled(grid) + " with blocks of " + spelled(block));
  }
  if (threads > kernel.launch_bound) {
    return refuse(kernel, musaErrorInvalidValue,
                  "blocks of " + spelled(block) + " exceed its __launch_bounds__ of " +
                      std::to_string(kernel.launch_bound));
  }
  if (launch.shared_bytes <= limits.sharedMemPerBlock) return musaSuccess;
  const size_t allowed = allowed_dynamic_shared(_Unwind_FindEnclosingFunction(inside_kernel));
  if (launch.shared_bytes <= allowed) return musaSuccess;
  return refuse(kernel, musaErrorInvalidValue,
                std::to_string(launch.shared_bytes) + " bytes of dynamic shared memory exceed the " +
                    std::to_string(allowed) +
                    " that the card and its MaxDynamicSharedMemorySize attribute allow");
}

}  // namespace

Launch::Launch(dim3 grid, dim3 block, size_t shared_bytes, musaStream_t stream)
    : grid(grid), block(block), shared_bytes(shared_bytes), stream(stream) {
  outer = std::exchange(innermost_launch, this);
}

Launch::~Launch() { innermost_launch = outer; }

void submit(const Kernel& kernel) {
  const std::shared_ptr<void> closure(kernel.closure, kernel.destroy);
  if (in_kernel()) trap("the CPU emulator has no dynamic parallelism");
  if (!innermost_launch) {
    refuse(kernel, musaErrorInvalidConfiguration, "it was called without <<< >>>");
    return;
  }
  Launch& launch = *innermost_launch;
  launch.bound = std::min(kernel.launch_bound, kMaxThreads);
  if (launch.only_asks || (launch.result = check(kernel, __builtin_return_address(0), launch))) return;
  const Job job{kernel.name, closure, kernel.run_row, launch.grid, launch.block, emulator::current_device()};
  const emulator::Activity activity = {.kind = emulator::Activity::kKernel,
                                       .name = job.name,
                                       .grid = {job.grid.x, job.grid.y, job.grid.z},
                                       .block = {job.block.x, job.block.y, job.block.z}};
  launch.result = emulator::launch(launch.stream, [job] { run_grid(job); }, activity);
}

musaError_t allow_dynamic_shared(const void* kernel, int bytes) {
  RETURN_IF_FAILED(emulator::enter());
  const size_t most = emulator::played_card()->most_shared_kib << 10;
  if (bytes < 0 || size_t(bytes) > most) {
    return emulator::remember(musaErrorInvalidValue,
                              "the card has " + std::to_string(most) + " bytes of shared memory for a block");
  }
  std::lock_guard lock(allowances.mutex);
  allowances.by_device_and_kernel[{emulator::current_device(), kernel}] = bytes;
  return musaSuccess;
}

int allowed_dynamic_shared(const void* kernel) {
  if (emulator::enter()) return 0;
  const int unasked = emulator::played_card()->shared_kib << 10;
  std::lock_guard lock(allowances.mutex);
  const auto found = allowances.by_device_and_kernel.find({emulator::current_device(), kernel});
  return found == allowances.by_device_and_kernel.end() ? unasked : found->second;
}

musaError_t register_symbol(const void* symbol, size_t bytes) {
  RETURN_IF_FAILED(emulator::enter());
  if (emulator::adopt_as_device_memory(symbol, bytes) == emulator::current_device()) return musaSuccess;
  return emulator::remember(musaErrorNotSupported,
                            "the CPU emulator has one copy of each __device__ and __constant__ variable, and "
                            "another device has used this one");
}

}  // namespace musa_emulated
