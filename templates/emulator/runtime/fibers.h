// Stacks, and the switch between them. libc's swapcontext makes a system call each time.
#pragma once

#include <sys/mman.h>

#include "emulator/calls.h"

namespace hipkiln::emulator {

// A suspended fiber is its stack pointer, under which lie its registers.
using Fiber = void*;

inline constexpr int kSavedRegisters = 6;

[[gnu::naked, gnu::noinline]] inline void switch_fiber(Fiber* from, Fiber to) {
  asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
      "mov %rsp, (%rdi); mov %rsi, %rsp\n"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
      "ret");
}

// Address space that faults when touched. Null if there is none left.
inline u8* reserve(u64 bytes) {
  void* start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start == MAP_FAILED ? nullptr : static_cast<u8*>(start);
}

class Stack {
 public:
  bool allocate() {
    if (top_) return true;
    u8* start = reserve(kBytes + 2 * kGuardBytes);
    if (!start || mprotect(start + kGuardBytes, kBytes, PROT_READ | PROT_WRITE)) return false;
    top_ = start + kGuardBytes + kBytes;
    return true;
  }

  // `entry` must not return. Fibers that take turns get different colours, which keeps the same
  // local variable of each out of the same cache set.
  Fiber start(void (*entry)(), u32 colour) const {
    void** frame = reinterpret_cast<void**>(top_ - colour % 64 * 17 * 64);
    frame[-1] = nullptr;
    frame[-2] = reinterpret_cast<void*>(entry);
    return frame - 2 - kSavedRegisters;
  }

 private:
  static constexpr u64 kBytes = 320 << 10;
  static constexpr u64 kGuardBytes = 16 << 10;
  u8* top_ = nullptr;
};

}  // namespace hipkiln::emulator
