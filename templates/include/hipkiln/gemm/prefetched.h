// The K loop of arches whose wide loads go through registers. One buffer is a stage in LDS, and the
// others are in registers, of which a CU has several times as many bytes.
//
// While step s is multiplied, the loads of steps s + 1 to s + kBuffers - 1 are in flight. They go
// on past the last step, at repeated addresses: a condition on them makes clang 22 wait for all.
#pragma once

#include "hipkiln/gemm/stage.h"

namespace hipkiln::gemm {

template <class Config>
struct PrefetchedLoop {
  using A = Operand<Config, typename Config::A>;
  using B = Operand<Config, typename Config::B>;
  static constexpr int kStages = 1;

  template <class Scales, class Products>
  HIPKILN_INLINE static void run(const A& a, const B& b, int steps, Stage<Config>* stage,
                                 Scales& scales, Products& products) {
    constexpr int kAhead = Config::kBuffers - 1;
    Chunk of_a[kAhead][A::kMostChunks], of_b[kAhead][B::kMostChunks];
    const auto fetch = [&](int step, int slot) {
      B::for_each([&](int i, u32) {
        const u8* const from = b.source(i, step);
        of_b[slot][i] = kStreamsB<Config> ? load_streamed<Chunk>(from) : load_global<Chunk>(from);
      });
      A::for_each([&](int i, u32) { of_a[slot][i] = load_global<Chunk>(a.source(i, step)); });
      end_phase();
    };
    if (steps == 0) return;
    HIPKILN_UNROLL
    for (int slot = 0; slot < kAhead; ++slot) fetch(slot, slot);

    _Pragma("unroll 1")
    for (int first = 0; first < steps; first += kAhead) {
      HIPKILN_UNROLL
      for (int slot = 0; slot < kAhead; ++slot) {
        const int step = first + slot;
        lds_barrier();
        B::for_each([&](int i, u32 at) { store_lds(stage->b.bytes + at, of_b[slot][i]); });
        A::for_each([&](int i, u32 at) { store_lds(stage->a.bytes + at, of_a[slot][i]); });
        a.trim(stage->a, step);
        b.trim(stage->b, step);
        fetch(step + kAhead, slot);
        lds_barrier();
        if (step >= steps) continue;
        scales.begin_step(step);
        products.add(*stage, scales);
      }
    }
  }
};

}  // namespace hipkiln::gemm
