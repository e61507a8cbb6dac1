// The K loop of arches that copy 16 bytes a lane straight into LDS. Every buffer is a stage there.
//
// While step s is multiplied, the copies of steps s + 1 to s + kBuffers - 1 are in flight. A step's
// one barrier publishes its own stage, and frees that of the step before for the next copy.
#pragma once

#include "hipkiln/gemm/stage.h"

namespace hipkiln::gemm {

template <class Config>
struct CopiedLoop {
  using A = Operand<Config, typename Config::A>;
  using B = Operand<Config, typename Config::B>;
  static constexpr int kStages = Config::kBuffers;

  template <class Scales, class Products>
  HIPKILN_INLINE static void run(const A& a, const B& b, int steps, Stage<Config>* stages,
                                 Scales& scales, Products& products) {
    const auto start_copies = [&](int step, Stage<Config>& stage) {
      B::for_each([&](int i, u32 at) {
        if constexpr (kStreamsB<Config>) {
          stream_to_lds(b.source(i, step), stage.b.bytes + at);
        } else {
          copy_to_lds(b.source(i, step), stage.b.bytes + at);
        }
      });
      A::for_each([&](int i, u32 at) { copy_to_lds(a.source(i, step), stage.a.bytes + at); });
    };
    _Pragma("unroll 1")
    for (int step = 0; step < least(steps, kStages - 1); ++step) start_copies(step, stages[step]);

    _Pragma("unroll 1")
    for (int step = 0, current = 0, vacant = kStages - 1; step < steps; ++step) {
      wait_until_pending<kStages - 2>(steps - 1 - step);
      a.trim(stages[current].a, step);
      b.trim(stages[current].b, step);
      lds_barrier();
      if constexpr (kLoadsWaitForCopies) scales.begin_step(step);
      if (step + kStages - 1 < steps) start_copies(step + kStages - 1, stages[vacant]);
      if constexpr (!kLoadsWaitForCopies) scales.begin_step(step);
      products.add(stages[current], scales);
      vacant = current;
      current = current + 1 == kStages ? 0 : current + 1;
    }
  }

 private:
  // On CDNA they share a counter, so the wait for scales must not follow the newest copies.
#if HIPKILN_FAMILY_CDNA
  static constexpr bool kLoadsWaitForCopies = true;
#else
  static constexpr bool kLoadsWaitForCopies = false;
#endif

  // Until only the copies of the last least(Most, steps) steps may be pending.
  template <int Most>
  HIPKILN_INLINE static void wait_until_pending(int steps) {
    constexpr int kLargestCount = 62;
    if constexpr (Most > 0) {
      if (steps < Most) return wait_until_pending<Most - 1>(steps);
    }
    wait_for_copies<least(Most * (A::kFewestChunks + B::kFewestChunks), kLargestCount)>();
  }
};

}  // namespace hipkiln::gemm
