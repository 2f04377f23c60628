// Switching between stacks. glibc's way makes a system call each time, so x86-64 has its own.
#pragma once

#include <cstddef>

#if defined(__x86_64__) && !defined(MUSA_EMULATOR_PORTABLE_FIBERS)

extern "C" {
__attribute__((visibility("hidden"))) void musa_fiber_switch(void** save, void* resume);
__attribute__((visibility("hidden"))) void musa_fiber_start(void** save, void* stack_top, void (*entry)());
}

// Saves the registers that a call must keep, and takes the stack in the second argument.
#define MUSA_FIBER_LEAVE(name)                                                 \
  ".pushsection .text; .p2align 4; .weak " #name "; .hidden " #name "; " #name \
  ": push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi); mov %rsi, %rsp;"
asm(MUSA_FIBER_LEAVE(
    musa_fiber_switch) "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret; .popsection");
asm(MUSA_FIBER_LEAVE(musa_fiber_start) "xor %ebp, %ebp; call *%rdx; ud2; .popsection");
#undef MUSA_FIBER_LEAVE

namespace musa_emulated {

// Where a suspended fiber goes on. Both calls suspend the caller into this one.
class Fiber {
 public:
  void switch_to(Fiber& other) { musa_fiber_switch(&stack_pointer_, other.stack_pointer_); }
  // `entry` must not return.
  void start(char* stack, size_t size, void (*entry)()) {
    musa_fiber_start(&stack_pointer_, stack + size, entry);
  }

 private:
  void* stack_pointer_;
};

}  // namespace musa_emulated

#else

#include <ucontext.h>

namespace musa_emulated {

class Fiber {
 public:
  void switch_to(Fiber& other) { swapcontext(&context_, &other.context_); }
  void start(char* stack, size_t size, void (*entry)()) {
    ucontext_t fresh;
    getcontext(&fresh);
    fresh.uc_stack.ss_sp = stack;
    fresh.uc_stack.ss_size = size;
    fresh.uc_link = nullptr;
    makecontext(&fresh, entry, 0);
    swapcontext(&context_, &fresh);
  }

 private:
  ucontext_t context_;
};

}  // namespace musa_emulated

#endif
