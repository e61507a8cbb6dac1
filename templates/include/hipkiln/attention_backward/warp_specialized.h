// The warp_specialized pipeline, for Hopper. One wave loads, and two warpgroups each own 64 rows.
// Nothing keeps those in step, so one multiplies while the other works on its scores:
//
//   matrix unit:  S(t) | dP(t) | dV(t) |  dQ(t - 1)  | dK(t)
//   other units:       | P(t)  | dS(t) | share dS(t) | add up dQ(t - 1)
//
// dQ needs both warpgroups' dS, so it runs a step late. A key pass that is not fused lacks it, and
// a query pass also lacks dV. Where dK and dV together outgrow the registers, both warpgroups own
// the same keys, and each sums up one of the two.
#pragma once

#include "hipkiln/attention_backward/gradients.h"
#include "hipkiln/attention_backward/notes.h"
#include "hipkiln/attention_backward/results.h"
#include "hipkiln/attention_backward/tensor_loader.h"
#include "hipkiln/attention_backward/wgmma_dq.h"

namespace hipkiln::attention::backward {

template <class Pass>
class WarpSpecialized {
  using MappedArgs = hipkiln_backward_mapped_args;
  using Element = typename Pass::Mma::Element;
  using Scores = ScoreTile<Pass>;
  using Factors = Weights<First<Pass>>;
  using OwnTiles = TilePair<Pass, Pass::kOwn>;
  using WalkedTiles = TilePair<Pass, Pass::kStep>;
  using WholeFirst = Pair<Pass, 0, 1>;
  using WholeSecond = Pair<Pass, 1, 1>;
  using Dq = Either<Pass::kIsFused, WgmmaDq<Pass>, NoWgmmaDq>;
  static constexpr int kConsumers = Pass::kWaves / kWarpgroupWaves;

  struct Nothing {};
  struct alignas(16) LoadedStep : Step {
    u32 tile;  // Its number in the workspace.
  };

  struct Lds : Dq::Tiles {
    OwnTiles own[1];
    WalkedTiles walked[Pass::kStages];
    Either<Pass::kOwnsKeys, NoteTile<Pass>, Nothing> notes[Pass::kStages];
    Work<Pass> work;  // Here it costs no registers.
    LoadedStep steps[Pass::kStages];
    RingBarriers<1> own_barriers;
    RingBarriers<Pass::kStages> walked_barriers;
    typename Dq::Barriers dq_barriers;
    Mbarrier edge;
  };
  static_assert(sizeof(Lds) == Pass::kLdsBytes);

 public:
  HIPKILN_INLINE static void run(const MappedArgs& maps) {
    Lds& lds = allocate_lds<Lds>();
    if (thread_index() == 0) {
      lds.own_barriers.init(1, Pass::kWaves);
      lds.walked_barriers.init(1, Pass::kWaves);
      lds.dq_barriers.init();
      lds.edge.init(1);
      async_proxy_fence();
    } else if (wave_index() == 1) {
      const Work<Pass> work(maps.args);
      if (lane_index() == 0) lds.work = work;
    } else if (thread_index() == 2 * arch::kWaveSize) {
      for (int i = 0; i < 2; ++i) {
        prefetch_tensor_map(maps.own[i]), prefetch_tensor_map(maps.walked[i]);
      }
    }
    __syncthreads();
    if (uniform(lds.work.own.size()) <= 0) return;

    WarpSpecialized self(maps.args, lds);
    if (self.warpgroup_ == kConsumers) {
      keep_registers<Pass::kProducerRegisters>();
      if (uniform(wave_index()) == Pass::kWaves && self.steps_ > 0) self.produce(maps);
    } else {
      take_registers<Pass::kConsumerRegisters>();
      if constexpr (Pass::kParts == 1) {
        self.template consume<true, Pass::kOwnsKeys>();
      } else if (self.warpgroup_ == 0) {
        self.template consume<true, false>();
      } else {
        self.template consume<false, true>();
      }
    }
  }

 private:
  HIPKILN_INLINE WarpSpecialized(const Args& args, Lds& lds)
      : args_(args),
        work_(lds.work),
        lds_(lds),
        own_(lds.own, lds.own_barriers),
        walked_(lds.walked, lds.walked_barriers) {}

  HIPKILN_INLINE void produce(const MappedArgs& maps) {
    const auto batch = [&](bool of_keys) {
      return (of_keys ? args_.cu_seqlens_k : args_.cu_seqlens_q).data ? 0 : work_.sequence.index;
    };
    TensorLoader loader(lds_.edge);
    own_.fill([&](OwnTiles& tiles, Mbarrier& filled) {
      loader.load(tiles, filled, {maps.own, batch(Pass::kOwnsKeys), work_.own_origin(), work_.seen},
                  {work_.own.begin, work_.head}, 0, [](Mbarrier&) {});
    });

    const TensorLoader::Source source = {maps.walked, batch(!Pass::kOwnsKeys),
                                         work_.walked_origin(), work_.walked};
    const QueryRecords<Pass> records(args_, work_.sequence.index);
    constexpr u32 kNoteBytes = Pass::kOwnsKeys ? sizeof(NoteTile<Pass>) : 0;
    Step step = work_.first_step;
    _Pragma("unroll 1")
    for (int n = 0; n < steps_; ++n, step = work_.after(step)) {
      walked_.fill([&](WalkedTiles& tiles, Mbarrier& filled) {
        const u32 tile = records.tile(step.head, step.first);
        if (lane_index() == 0) lds_.steps[walked_.stage()] = {step, tile};
        __syncwarp();
        loader.load(tiles, filled, source, step, kNoteBytes, [&](Mbarrier& landed) {
          if constexpr (Pass::kOwnsKeys) {
            copy_bulk(&lds_.notes[walked_.stage()], records.notes(tile), kNoteBytes, landed);
          }
        });
      });
    }
  }

  template <bool SumsFirst, bool SumsSecond>
  HIPKILN_INLINE void consume() {
    typename Tiles<WholeFirst>::Output first_sums = {};
    typename Tiles<WholeSecond>::Output second_sums = {};
    if (steps_ > 0) walk<SumsFirst, SumsSecond>(first_sums, second_sums);
    admit_next_kernel();
    using Columns = decltype(WalkedTiles::first);
    if constexpr (SumsFirst) store_gradients<WholeFirst, Columns>(args_, work_, first_sums);
    if constexpr (SumsSecond) store_gradients<WholeSecond, Columns>(args_, work_, second_sums);
    if constexpr (Pass::kIsFused) wait_for_bulk_reads();
  }

  template <bool SumsFirst, bool SumsSecond>
  HIPKILN_INLINE void walk(auto& first_sums, auto& second_sums) {
    const RuleOf<Pass> rule(args_, work_);
    Either<Pass::kOwnsKeys, NotesInLds<Pass>, OwnNotes<Pass>> notes(args_, work_);
    Dq dq(args_, lds_, lds_.dq_barriers);
    own_.acquire();
    u32 last_tile;

    const auto take_step = [&]<bool HasLast>(u32 n) HIPKILN_INLINE_LAMBDA {
      const OwnTiles& own = own_tiles(n);
      const WalkedTiles& walked = walked_.acquire();
      if constexpr (Pass::kOwnsKeys) notes.tile = &lds_.notes[walked_.stage()];
      Scores p, dp = {};
      start_dot_products(p, own.first, walked.first);
      if constexpr (SumsFirst) start_dot_products(dp, own.second, walked.second);
      const LoadedStep step = lds_.steps[walked_.stage()];
      wait_for_multiplies<SumsFirst>(p);
      rule.weigh(p, step, notes);

      // In the longest steps, P does not fit beside S and dP.
      constexpr bool kIsEarly = SumsSecond && rule.kWeighsEarly && Pass::kStep < 128;
      if constexpr (kIsEarly) start_sums(second_sums, Factors(rule.finished(p)), walked.second);
      if constexpr (SumsFirst) wait_for_multiplies<kIsEarly>(dp);
      rule.differentiate(p, dp, step, notes);
      const Factors gradients(dp);
      if constexpr (SumsSecond && !kIsEarly) {
        start_sums(second_sums, Factors(rule.finished(p)), walked.second);
      }

      typename Dq::Sums dq_sums;
      if constexpr (HasLast) dq.start(dq_sums, own.first);
      if constexpr (SumsFirst) start_sums(first_sums, gradients, walked.first);
      dq.share(gradients, [&]() HIPKILN_INLINE_LAMBDA {
        if constexpr (HasLast) dq.template write<1>(dq_sums);
      });
      if constexpr (HasLast) dq.add(last_tile);
      last_tile = step.tile;
      if constexpr (SumsFirst) wait_for_multiplies<0>(first_sums);
      if constexpr (SumsSecond) wait_for_multiplies<0>(second_sums);
      walked_.release();
    };

    if constexpr (Pass::kIsFused) take_step.template operator()<false>(0);
    _Pragma("unroll 1")
    for (u32 n = Pass::kIsFused; n != steps_; ++n) take_step.template operator()<Pass::kIsFused>(n);
    dq.finish(own_tiles(0).first, last_tile);
  }

  // They are the same in every step. If ptxas knew that, it would spill to keep each descriptor.
  HIPKILN_INLINE const OwnTiles& own_tiles(u32 step) const { return lds_.own[step >> 31]; }

  template <class Own>
  HIPKILN_INLINE void start_dot_products(Scores& scores, const Own& all, const auto& walked) const {
    const Own& own = all.from(Pass::kParts == 1 ? warpgroup_ * kWarpgroupRows : 0, 0);
    start_multiplies<Own::kColumns / kWgmmaDepth<Element>>(scores, [&](int s) {
      wgmma<Element, false>(scores.block, own.columns(s), walked.columns(s), s > 0);
    });
  }

  HIPKILN_INLINE static void start_sums(auto& sums, const Factors& factors, const auto& walked) {
    start_multiplies<Factors::kSteps>(
        sums, [&](int s) { wgmma<Element, true>(sums.block, factors.step[s], walked.rows(s), 1); });
  }

  const Args& args_;
  const Work<Pass>& work_;
  Lds& lds_;
  int warpgroup_ = warpgroup_index(), steps_ = uniform(work_.steps);
  Ring<OwnTiles, 1, Proxy::kAsync, Proxy::kAsync> own_;
  // Ordinary loads read the notes, but they feed multiplies that end before the stage is released.
  // So the release needs no fence.
  Ring<WalkedTiles, Pass::kStages, Proxy::kAsync, Proxy::kAsync> walked_;
};

template <class Pass>
HIPKILN_INLINE void warp_specialized(const hipkiln_backward_mapped_args& all) {
  WarpSpecialized<Pass>::run(all);
}

}  // namespace hipkiln::attention::backward
