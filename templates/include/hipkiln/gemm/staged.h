// The K loop of arches whose wide loads go through registers. One buffer is a stage in LDS, and the
// others are in registers, of which a CU has several times as many bytes.
//
// While step s is multiplied, the loads of steps s + 1 to s + kBuffers - 1 are in flight. They are
// issued even past the end, because the compiler cannot count loads that are behind a condition.
#pragma once

#include "hipkiln/gemm/stage.h"

namespace hipkiln::gemm {

template <class Config>
struct StagedLoop {
  using A = OperandA<Config>;
  using B = OperandB<Config>;
  static constexpr int kStages = 1;

  template <class Multiply>
  HIPKILN_INLINE static void run(const A& a, const B& b, int steps,
                                 Stage<Config> (&stages)[kStages], Multiply multiply) {
    constexpr int kAhead = Config::kBuffers - 1;
    Chunk of_a[kAhead][A::kMostChunks], of_b[kAhead][B::kMostChunks];
    const auto fetch = [&](int step, int slot) {
      b.for_each_source(step, [&](int i, const u8* at) { of_b[slot][i] = load_global<Chunk>(at); });
      a.for_each_source(step, [&](int i, const u8* at) { of_a[slot][i] = load_global<Chunk>(at); });
      end_phase();
    };
    if (steps == 0) return;
    HIPKILN_UNROLL
    for (int slot = 0; slot < kAhead; ++slot) fetch(slot, slot);

    Stage<Config>& stage = stages[0];
    _Pragma("unroll 1")
    for (int step = 0;;) {
      HIPKILN_UNROLL
      for (int slot = 0; slot < kAhead; ++slot) {
        B::for_each([&](int i) { store_lds(B::place(stage, i), of_b[slot][i]); });
        A::for_each([&](int i) { store_lds(A::place(stage, i), of_a[slot][i]); });
        a.trim(stage, step);
        b.trim(stage, step);
        fetch(step + kAhead, slot);
        lds_barrier();
        multiply(stage, step);
        if (++step == steps) return;
        lds_barrier();
      }
    }
  }
};

}  // namespace hipkiln::gemm
