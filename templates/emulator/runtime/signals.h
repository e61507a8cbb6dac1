// Turns a kernel's crash, or its endless loop, into a fault.
#pragma once

#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "emulator/runtime/lds.h"

namespace hipkiln::emulator {

inline constexpr double kTickS = 0.1;  // Of this thread's CPU time, so a busy host changes nothing.

// While one exists, this thread's signals are the emulator's.
class SignalGuard {
 public:
  static inline volatile sig_atomic_t armed;
  static inline volatile sig_atomic_t ticks;
  static inline volatile sig_atomic_t ticks_before_workgroup;

  SignalGuard() {
    thread_ = syscall(SYS_gettid);
    ticks = ticks_before_workgroup = 0;
    // Handlers get their own stack, since the lane's may be what overflowed.
    static u8 memory[256 << 10];
    const stack_t stack{.ss_sp = memory, .ss_size = sizeof(memory)};
    sigaltstack(&stack, &outer_stack_);

    struct sigaction action = {};
    action.sa_sigaction = handle;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
    sigfillset(&action.sa_mask);
    for (int signal : kSignals) sigaction(signal, &action, &outer_actions_[signal]);

    // glibc's wrappers are in librt before version 2.34, and that may not be loaded.
    sigevent event = {.sigev_signo = SIGVTALRM, .sigev_notify = SIGEV_THREAD_ID};
    event._sigev_un._tid = thread_;
    const timespec tick{.tv_nsec = long(kTickS * 1e9)};
    const itimerspec period{tick, tick};
    if (syscall(SYS_timer_create, CLOCK_THREAD_CPUTIME_ID, &event, &timer_) == 0)
      syscall(SYS_timer_settime, timer_, 0, &period, nullptr);
  }

  ~SignalGuard() {
    syscall(SYS_timer_delete, timer_);
    for (int signal : kSignals) sigaction(signal, &outer_actions_[signal], nullptr);
    sigaltstack(&outer_stack_, nullptr);
  }

  bool has_timer() const { return timer_ >= 0; }

 private:
  static constexpr int kSignals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGVTALRM};
  static inline struct sigaction outer_actions_[NSIG];
  static inline long thread_;
  stack_t outer_stack_;
  int timer_ = -1;

  static void handle(int signal, siginfo_t* info, void*) {
    const bool ours = armed && syscall(SYS_gettid) == thread_;
    if (signal == SIGVTALRM) {
      if (ours) tick();
    } else if (ours) {
      crash(signal, static_cast<const u8*>(info->si_addr));
    } else {
      sigaction(signal, &outer_actions_[signal], nullptr);  // The instruction will fault again.
    }
  }

  static void tick() {
    ticks = ticks + 1;
    const double limit_s = workgroup.launch->time_limit_s;
    if ((ticks - ticks_before_workgroup - 1) * kTickS >= limit_s)
      fault(current->site, "endless kernel: this workgroup took over %g s of CPU time", limit_s);
  }

  [[noreturn]] static void crash(int signal, const u8* address) {
    const char* cause =
        "an access to memory that is not there or not made through a primitive, "
        "or a stack overflow";
    if (signal == SIGFPE) cause = "an integer division by zero";
    if (signal == SIGILL || signal == SIGTRAP) cause = "a trap, or code that cannot be reached";
    if (signal == SIGSEGV && u64(address) - u64(lds.window) < kMaxLdsBytes)
      cause = "an LDS access that is not made through a primitive";
    fault(current->site, "crash at or after this line: %s", cause);
  }
};

}  // namespace hipkiln::emulator
