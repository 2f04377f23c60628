// Switching between stacks. glibc's way makes a system call each time, so x86-64 has its own.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__x86_64__) && !defined(MUSA_EMULATOR_PORTABLE_FIBERS)

extern "C" {
__attribute__((visibility("hidden"))) uint64_t musa_fiber_switch(void** save, void* resume, uint64_t value);
__attribute__((visibility("hidden"))) uint64_t musa_fiber_start(void** save, void* stack_top,
                                                                void (*entry)());
}

// Saves the registers that a call must keep, and takes the stack in the second argument.
#define MUSA_FIBER_LEAVE(name)                                                 \
  ".pushsection .text; .p2align 4; .weak " #name "; .hidden " #name "; " #name \
  ": push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi); mov %rsi, %rsp;"
asm(MUSA_FIBER_LEAVE(
    musa_fiber_switch) "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; mov %rdx, %rax; ret; .popsection");
asm(MUSA_FIBER_LEAVE(musa_fiber_start) "xor %ebp, %ebp; call *%rdx; ud2; .popsection");
#undef MUSA_FIBER_LEAVE

namespace musa_emulated {

// Where a suspended fiber goes on. Both calls suspend the caller into this one, and return the value
// that it is resumed with.
class Fiber {
 public:
  uint64_t switch_to(Fiber& other, uint64_t value) {
    return musa_fiber_switch(&stack_pointer_, other.stack_pointer_, value);
  }
  // `entry` must not return.
  uint64_t start(char* stack, size_t size, void (*entry)()) {
    return musa_fiber_start(&stack_pointer_, stack + size, entry);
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
  uint64_t switch_to(Fiber& other, uint64_t value) {
    other.value_ = value;
    swapcontext(&context_, &other.context_);
    return value_;
  }
  uint64_t start(char* stack, size_t size, void (*entry)()) {
    ucontext_t fresh;
    getcontext(&fresh);
    fresh.uc_stack.ss_sp = stack;
    fresh.uc_stack.ss_size = size;
    fresh.uc_link = nullptr;
    makecontext(&fresh, entry, 0);
    swapcontext(&context_, &fresh);
    return value_;
  }

 private:
  ucontext_t context_;
  uint64_t value_;
};

}  // namespace musa_emulated

#endif
