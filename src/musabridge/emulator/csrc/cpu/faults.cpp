// Turns what would end the process into a failure of the kernel that did it.
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "grid.h"

namespace musa_emulated {
namespace {

struct Fault {
  int signal;
  musaError_t error;
  const char* reason;
  struct sigaction previous = {};
} faults[] = {
    {SIGSEGV, musaErrorIllegalAddress, "it used an invalid or misaligned address, or overflowed its stack"},
    {SIGBUS, musaErrorIllegalAddress, "it used an invalid or misaligned address"},
    {SIGFPE, musaErrorLaunchFailure, "it divided an integer by zero"},
    {SIGILL, musaErrorLaunchFailure, "it reached a trap, or the end of a function that must return a value"},
};

void on_fault(int signal, siginfo_t* info, void* context) {
  const Fault* fault = faults;
  while (fault->signal != signal) ++fault;
  if (in_kernel() && info->si_code > 0) abandon(fault->error, fault->reason);
  if (fault->previous.sa_flags & SA_SIGINFO) return fault->previous.sa_sigaction(signal, info, context);
  sigaction(signal, &fault->previous, nullptr);
  if (info->si_code <= 0) raise(signal);  // Sent by a process, so it would not recur.
}

}  // namespace

void catch_faults() {
  static std::once_flag once;
  std::call_once(once, [] {
    struct sigaction action = {};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;  // The handler may never return.
    for (Fault& fault : faults) sigaction(fault.signal, &action, &fault.previous);
  });
  stack_t stack = {};
  stack.ss_size = 128 << 10;
  stack.ss_sp = std::malloc(stack.ss_size);
  sigaltstack(&stack, nullptr);
}

void trap(const char* reason) {
  if (in_kernel()) abandon(musaErrorLaunchFailure, reason);
  std::fprintf(stderr, "musabridge: %s\n", reason);
  std::abort();
}

}  // namespace musa_emulated

// mcc puts this in place of the C library's __assert_fail.
extern "C" [[noreturn]] void musaEmulatorAssertFail(const char* condition, const char* file, unsigned line,
                                                    const char*) {
  char text[1024];
  std::snprintf(text, sizeof text, "%s:%u: Assertion `%s` failed", file, line, condition);
  if (musa_emulated::in_kernel()) musa_emulated::abandon(musaErrorAssert, text);
  musa_emulated::trap(text);
}
