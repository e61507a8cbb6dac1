// The latent_wgmma pipeline, for Hopper, at head dims whose output fills two warpgroups' registers.
// Both have the same 64 queries, and half of V's columns. The leader computes the weights, and
// hands them to the follower. A third warpgroup only loads, and a fourth widens an FP8 cache.
//
//   leader:    | scores(t) | softmax(t) | output(t), left half  | scores(t + 1)
//   follower:                           | output(t), right half |
//
// One ring holds K and V in turn. Where V is the first columns of K, it holds only K.
#pragma once

#include "hipkiln/attention/loaders.h"
#include "hipkiln/attention/output.h"
#include "hipkiln/attention/quick_softmax.h"
#include "hipkiln/attention/work_queue.h"
#include "hipkiln/attention/xcd_order.h"
#include "hipkiln/nvidia/supply.h"

namespace hipkiln::attention {

template <class Config, class Order, class ScoreRule>
class LatentWgmma {
  using T = Tiles<Config>;
  using Element = typename T::Element;
  using Output = typename T::Output;
  using Loader = PagedLoader<Config, Config::kHeadDim>;
  using QueryTile = SwizzledTile<Config::kTileQ, Config::kHeadDim, Element>;
  using KvTile = SwizzledTile<Config::kTileKv, Config::kHeadDim, Element>;
  using RawTile = SwizzledTile<Config::kTileKv, Config::kHeadDim, typename Config::Cache>;
  using KvSupply = Supply<KvTile, Config::kStages, Loader, RawTile, Config::kRawStages>;
  using Works = WorkQueue<Config, Order, Loader::kThreads>;
  static_assert(Config::kHeadDim >= Config::kHeadDimV);
  static constexpr bool kWidens = Config::kRawStages > 0;
  static constexpr int kValueSteps = Weights<Config>::kSteps;
  enum Role { kLeader, kFollower, kProducer, kWidener };

  struct Step {
    Weights<Config> weights;
    Floats<T::kColumns> factors;  // For the output so far.
  };

  struct Totals {
    typename Softmax<Config>::Result of[T::kColumns];
    HIPKILN_INLINE auto result(int column) const { return of[column]; }
  };

  // A thread of the leader writes for its twin in the follower: each step, and then the totals.
  union Handover {
    struct {
      Words<4> weights[kValueSteps][kWarpgroupThreads];
      Floats<T::kColumns> factors[kWarpgroupThreads];
    } step;
    Totals totals[kWarpgroupThreads];
  };

  struct Lds {
    QueryTile queries[1];
    typename KvSupply::Tiles tiles;
    Handover handover[1];
    Work works[Works::kSlots];
    RingBarriers<Works::kSlots> work_barriers;
    RingBarriers<1> query_barriers, handover_barriers;
    typename KvSupply::Barriers tile_barriers;
  };
  static_assert(sizeof(Lds) == Config::kLdsBytes);

 public:
  HIPKILN_INLINE static void run(const MappedArgs& maps) {
    const Args& args = maps.args;
    Lds& lds = allocate_lds<Lds>();
    if (thread_index() == 0) {
      lds.work_barriers.init(1, Config::kWaves + kWidens * kWarpgroupWaves);
      lds.query_barriers.init(Loader::kThreads, kWarpgroupWaves);
      lds.handover_barriers.init(kWarpgroupThreads, kWarpgroupWaves);
      lds.tile_barriers.init(Config::kWaves);
      async_proxy_fence();
    }
    __syncthreads();

    LatentWgmma self(lds);
    const int role = warpgroup_index();
    if (role == kProducer) {
      keep_registers<Config::kProducerRegisters>();
      self.works_.announce_all(args, [&](const Work& work) { self.produce(maps, work); });
      wait_for_chunks();
    } else if (kWidens && role == kWidener) {
      keep_registers<Config::kProducerRegisters>();
      self.works_.for_each([&](const Work& work) {
        _Pragma("unroll 1")
        for (int n = tile_count(args, work); n > 0; --n) self.tiles_.convert();
      });
    } else if (role == kLeader) {
      take_registers<Config::kLeaderRegisters>();
      self.works_.for_each([&](const Work& work) { self.lead(args, work); });
    } else {
      take_registers<Config::kFollowerRegisters>();
      self.works_.for_each([&](const Work& work) { self.follow(args, work); });
    }
  }

 private:
  HIPKILN_INLINE explicit LatentWgmma(Lds& lds)
      : works_(lds.works, lds.work_barriers),
        queries_(lds.queries, lds.query_barriers),
        tiles_(lds.tiles, lds.tile_barriers),
        handover_(lds.handover, lds.handover_barriers) {}

  HIPKILN_INLINE static int tile_count(const Args& args, const Work& work) {
    return Steps<Config>(counted_keys<Config>(args, work)).count * (args.v_in_k ? 1 : 2);
  }

  HIPKILN_INLINE void produce(const MappedArgs& maps, const Work& work) {
    const int tiles = tile_count(maps.args, work);
    if (tiles == 0) return;
    Loader loader(maps, work);
    _Pragma("unroll 1")
    for (int n = 0; n < tiles; ++n) {
      tiles_.load([&](RawTile& tile, Mbarrier& landed) {
        if (maps.args.v_in_k || n % 2 == 0) {
          loader.next_keys(tile, landed);
        } else {
          loader.next_values(tile, landed);
        }
      });
      if (n == 0) {  // Their buffer comes free after that of the first keys.
        queries_.fill([&](QueryTile& tile, Mbarrier& landed) { loader.queries(tile, landed); });
      }
    }
  }

  HIPKILN_INLINE void lead(const Args& args, const Work& work) {
    const ScoreRule rule(args, work);
    QuickSoftmax<Config, ScoreRule> softmax(rule);
    Output output = {};

    const Span counted = counted_keys<Config>(args, work);
    if (counted.size() > 0) walk(args, counted, softmax, output);
    const Totals totals = {softmax.result(0), softmax.result(1)};
    hand_over([&](Handover& to) { to.totals[twin()] = totals; });
    store_results<Config, KvTile, Order>(args, works_.current(), totals, output);
  }

  HIPKILN_INLINE void walk(const Args& args, Span counted,
                           QuickSoftmax<Config, ScoreRule>& softmax, Output& output) {
    const WgmmaQueries<Config, QueryTile> queries(queries_.acquire(), 0, softmax);
    for (int key = counted.begin; key < counted.end; key += Config::kTileKv) {
      tiles_.make_uniform();
      typename T::Scores scores;
      queries.start_multiplies_by(tiles_.acquire(), scores);
      wait_for_multiplies<0>(scores);
      if (!args.v_in_k) tiles_.release();
      if (key + Config::kTileKv >= counted.end) queries_.release();

      Step step;
      step.weights = softmax.weigh(scores, key, [&](auto found) { step.factors = found.factors; });
      hand_over([&](Handover& to) {
        HIPKILN_UNROLL
        for (int s = 0; s < kValueSteps; ++s) to.step.weights[s][twin()] = step.weights.step[s];
        to.step.factors[twin()] = step.factors;
      });
      if (!args.v_in_k) tiles_.acquire();
      accumulate(output, step, 0);
    }
  }

  HIPKILN_INLINE void follow(const Args& args, const Work& work) {
    Output output = {};
    const Span counted = counted_keys<Config>(args, work);
    for (int key = counted.begin; key < counted.end; key += Config::kTileKv) {
      if (!args.v_in_k) tiles_.skip();
      tiles_.acquire();
      Step step;
      const Handover& from = handover_.acquire();
      HIPKILN_UNROLL
      for (int s = 0; s < kValueSteps; ++s) step.weights.step[s] = from.step.weights[s][twin()];
      step.factors = from.step.factors[twin()];
      handover_.release();
      accumulate(output, step, T::kWaveDimV);
    }
    const Totals totals = handover_.acquire().totals[twin()];
    handover_.release();
    store_results<Config, KvTile, Order>(args, works_.current(), totals, output);
  }

  HIPKILN_INLINE void accumulate(Output& output, const Step& step, int first_dim) {
    if (__builtin_expect(any_lane(step.factors[0] != 1 || step.factors[1] != 1), false)) {
      HIPKILN_UNROLL
      for (int c = 0; c < T::kColumns; ++c) output.scale(c, step.factors[c]);
    }
    WgmmaProducts<Config>::start_output(output, step.weights, tiles_.current(), true, first_dim);
    wait_for_multiplies<0>(output);
    tiles_.release();
  }

  template <class Write>
  HIPKILN_INLINE void hand_over(Write write) {
    handover_.fill([&](Handover& to, Mbarrier& written) { write(to), written.arrive(); });
  }

  HIPKILN_INLINE static u32 twin() { return thread_index() % kWarpgroupThreads; }

  Works works_;
  Ring<QueryTile, 1, Loader::kQueryWrites, Proxy::kAsync> queries_;
  KvSupply tiles_;
  Ring<Handover, 1, Proxy::kGeneric, Proxy::kGeneric> handover_;
};

}  // namespace hipkiln::attention
