// The emulator's runtime: one translation unit, compiled once and shared by every instance.
#include "emulator/runtime/exchange.h"
#include "emulator/runtime/global.h"
#include "emulator/runtime/lds.h"
#include "emulator/runtime/matrix.h"
#include "emulator/runtime/signals.h"

namespace hipkiln::emulator {
namespace {

bool allocate(const Kernel& kernel) {
  if (!lds.window) lds.window = reserve(kMaxLdsBytes);
  for (u32 thread = 0; thread < kernel.threads; ++thread)
    if (!stacks[thread].allocate()) return false;
  return lds.window;
}

void run_workgroup(const Launch& launch, u64 index) {
  workgroup.id[0] = index % launch.grid[0];
  workgroup.id[1] = index / launch.grid[0] % launch.grid[1];
  workgroup.id[2] = index / launch.grid[0] / launch.grid[1];
  start_waves(*launch.kernel);
  start_lds(*launch.kernel);
  start_hand_off();
  current = workgroup.lanes;
  SignalGuard::ticks_before_workgroup = SignalGuard::ticks;
  SignalGuard::armed = true;
  while (run_waves_to_barrier()) publish_accesses();
}

// The GPU keeps denormals and rounds to nearest, whatever the host program has chosen.
struct DefaultFloatMode {
  const u32 outer = __builtin_ia32_stmxcsr();
  DefaultFloatMode() { __builtin_ia32_ldmxcsr(0x1f80); }
  ~DefaultFloatMode() { __builtin_ia32_ldmxcsr(outer); }
};

}  // namespace

#pragma GCC visibility push(default)

extern "C" const u32 hipkiln_emulator_version = kInterfaceVersion;

// Runs the first few of these workgroups and returns how many. It returns every tick or so, which
// lets Python see a Ctrl-C.
extern "C" u64 hipkiln_emulator_run(const Launch* launch, const u32* workgroups, u64 count,
                                    Report* outcome) {
  workgroup.launch = launch;
  report = outcome;
  lds_trace = launch->lds_trace;
  const DefaultFloatMode float_mode;
  const SignalGuard guard;
  volatile u64 done = 0;
  if (!allocate(*launch->kernel) || !guard.has_timer()) {
    snprintf(report->text, sizeof(report->text), "the host refused stacks or a timer: %m");
  } else if (sigsetjmp(abandon_launch, true) == 0) {
    for (; done < count && SignalGuard::ticks == 0; done = done + 1)
      run_workgroup(*launch, workgroups[done]);
  }
  SignalGuard::armed = false;
  return done;
}

#pragma GCC visibility pop

}  // namespace hipkiln::emulator
