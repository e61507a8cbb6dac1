// Checks that workspace which one workgroup hands to another is fenced as the primitives require.
//
// Workgroups run one at a time, so a missing fence never spoils a result here. And a workgroup may
// update a counter for other reasons than to publish. So a writer's lapse is only noted, and
// becomes a fault when a workgroup that has used a counter reads what this launch wrote.
#pragma once

#include "emulator/runtime/races.h"

namespace hipkiln::emulator {

// Steps count from 1, and those before `first_step` belong to earlier workgroups.
inline struct {
  u64 first_step;
  u64 counter_step;  // Of the latest atomic.
  u32 counter_wave;
  struct {
    Site store;  // Its latest to the workspace.
    u64 store_step;
    u64 release_step;  // Of the first release since that store, or 0.
    u64 acquire_step;
  } threads[kMaxThreads];
} hand_off;

inline void start_hand_off() { hand_off.first_step = workgroup.step + 1; }

inline void note_lapse(const char* missing, Site store) {
  if (!report->lapse.missing) report->lapse = {missing, store};
}

inline void note_workspace_store(Site site) {
  auto& own = hand_off.threads[current->thread];
  own = {site, workgroup.step, 0, own.acquire_step};
  if (hand_off.counter_step >= horizon.barrier && hand_off.counter_wave != current->wave->index)
    note_lapse("barrier", site);
}

inline void note_counter_update() {
  hand_off.counter_step = workgroup.step;
  hand_off.counter_wave = current->wave->index;
  for (u32 thread = 0; thread < workgroup.launch->kernel->threads; ++thread) {
    const auto& writer = hand_off.threads[thread];
    if (writer.store_step < hand_off.first_step) continue;
    if (!writer.release_step) note_lapse("release fence", writer.store);
    if (writer.release_step >= horizon.barrier && workgroup.lanes[thread].wave != current->wave)
      note_lapse("barrier", writer.store);
  }
}

// For a load of workspace that this launch wrote.
inline void check_hand_off(Site site) {
  if (hand_off.counter_step < hand_off.first_step) return;
  if (const auto& [missing, store] = report->lapse; missing)
    fault(site, "unsafe hand-off: no %s between a store to the workspace (%s:%u) and its "
          "workgroup's update of a counter", missing, store.file, store.line);
  if (hand_off.threads[current->thread].acquire_step < hand_off.counter_step)
    fault(site, "unsafe hand-off: no acquire fence between the counter and this load of workspace");
}

void release_fence() {
  u64& step = hand_off.threads[current->thread].release_step;
  if (!step) step = workgroup.step;
}

void acquire_fence() { hand_off.threads[current->thread].acquire_step = workgroup.step; }

}  // namespace hipkiln::emulator
