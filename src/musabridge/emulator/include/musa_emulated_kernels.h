// Between the code that the CPU emulator's mcc generates and the runtime that runs it. No SDK has this.
#pragma once

#include <musa_runtime_api.h>

struct uint3 {
  unsigned x, y, z;
};

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 size) : x(size.x), y(size.y), z(size.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

// The default model would call the dynamic linker for each `threadIdx.x`.
#define MUSA_EMULATOR_PER_THREAD __attribute__((tls_model("initial-exec"))) __thread

// Not `musa`, which would make torch's `at::musa` ambiguous under `using namespace at`.
namespace musa_emulated {

namespace builtins {
extern MUSA_EMULATOR_PER_THREAD uint3 threadIdx, blockIdx;
extern MUSA_EMULATOR_PER_THREAD dim3 blockDim, gridDim;
}  // namespace builtins

// The `threadIdx.x` before which a plain loop over threads stops. Zero once any thread has had to wait.
extern MUSA_EMULATOR_PER_THREAD unsigned row_end;

// Host code.

// What stands between the chevrons. While it lives, a call of a kernel on this thread is a launch.
struct Launch {
  Launch(dim3 grid, dim3 block, size_t shared_bytes = 0, musaStream_t stream = nullptr);
  Launch(const Launch&) = delete;
  ~Launch();

  dim3 grid, block;
  size_t shared_bytes;
  musaStream_t stream;
  Launch* outer;
  bool only_asks = false;
  // Filled in by the kernel.
  unsigned bound = 0;
  musaError_t result = musaSuccess;
};

struct Kernel {
  const char* name;
  unsigned launch_bound;
  // The `__MUSA_ARCH__` that it was built for, or 0 if it suits any.
  int architecture;
  // The arguments. `run_row` leaves them as they are, so that a graph can replay the launch.
  void* closure;
  void (*run_row)(const void* closure);
  void (*destroy)(void* closure);
};

// Takes over the closure. It must be called from the kernel's own function, which is how it knows that.
void submit(const Kernel& kernel);
musaError_t allow_dynamic_shared(const void* kernel, int bytes);
int allowed_dynamic_shared(const void* kernel);
// Makes a `__device__` or `__constant__` variable count as memory of the current device.
musaError_t register_symbol(const void* symbol, size_t bytes);

// Device code.

enum class Meeting : unsigned long long { kShuffle, kBallot, kMatch, kBarrier, kConverge, kSpin };

unsigned long long meet_at(unsigned long long meeting, unsigned long long value, unsigned source);

// Waits for the lanes in `mask`, or at a barrier for the block. `source` is the lane that a shuffle reads.
inline unsigned long long meet(Meeting kind, unsigned mask = 0, unsigned long long value = 0,
                               unsigned source = 0) {
  return meet_at(static_cast<unsigned long long>(kind) << 32 | mask, value, source);
}

bool in_kernel();
char* dynamic_shared();
// Returns how many threads came with a true predicate.
unsigned count_at_barrier(bool predicate);
void grid_barrier();
// Waits until no other lane of the warp can go on, and returns the lanes that are then at the same place.
// The lowest place goes first.
unsigned converge(unsigned place);
// Says that the thread may be waiting for another. Every so often, the others get a turn.
void spin();
[[noreturn]] void trap(const char* reason);

}  // namespace musa_emulated
