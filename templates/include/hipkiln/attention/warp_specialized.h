// The warp_specialized pipeline, for Hopper. One warpgroup only loads: it runs ahead through the
// workgroup's tiles, and fills rings in LDS. Each warpgroup before it is a consumer of 64 queries.
//
// A consumer starts the scores of tile t and the output of tile t - 1 together. It finds the
// maximum of t while the output runs, and takes the exponentials while another consumer multiplies.
// Consumers take turns to start, which staggers their softmaxes:
//
//   matrix unit:  | 0: S(t) O(t-1) | 1: S(t) O(t-1) | 0: S(t+1) O(t) |
//   consumer 0:           | softmax(t)        |            | softmax(t+1)
//   consumer 1:    softmax(t-1) |      | softmax(t)        |
//
// At large head dims in FP8, a tile's output needs the registers of its scores. A consumer then
// does one thing at a time, and takes no turns.
//
// An FP8 cache is widened by one more warpgroup. With FP8 queries, the one that loads transposes V.
// With kSchedulesApart, yet another finds the tiles, so that the loads never pause for that.
#pragma once

#include "hipkiln/attention/bias_chunks.h"
#include "hipkiln/attention/loaders.h"
#include "hipkiln/attention/output.h"
#include "hipkiln/attention/quick_softmax.h"
#include "hipkiln/attention/wgmma_products.h"
#include "hipkiln/attention/work_queue.h"
#include "hipkiln/attention/xcd_order.h"
#include "hipkiln/nvidia/supply.h"

namespace hipkiln::attention {

template <class Config, class Order, class Loader, class ScoreRule>
class WarpSpecialized : WgmmaProducts<Config> {
  using P = WgmmaProducts<Config>;
  using typename P::KeyTile, typename P::QueryTile, typename P::ValueTile;
  using typename P::Output, typename P::Queries, typename P::Scores;
  using OwnSteps = Steps<Config>;
  using OwnSoftmax = QuickSoftmax<Config, ScoreRule>;

  using RawKeys = SwizzledTile<Config::kTileKv, Config::kHeadDim, typename Config::Cache>;
  using RawValues = SwizzledTile<Config::kTileKv, Config::kHeadDimV, typename Config::Cache>;
  using Keys = Supply<KeyTile, Config::kStages, Loader, RawKeys, P::kFp8 ? 0 : Config::kRawStages>;
  using Values = Supply<ValueTile, Config::kStages, Loader, RawValues, Config::kRawStages>;

  static constexpr int kConsumers = Config::kTileQ / kWarpgroupRows;
  static constexpr int kLoader = kConsumers + Config::kSchedulesApart;
  static constexpr bool kWidens = Config::kWarpgroups > kLoader + 1;
  static constexpr int kLoadingThreads = P::kFp8 ? kWarpgroupThreads : Loader::kThreads;
  using OwnTurns = Turns<Config::kOverlaps ? kConsumers : 1>;
  // With fewer consumers, passing over hidden tiles costs registers and saves no time.
  static constexpr bool kPassesOverTiles = kConsumers > 2 && !kHasSpans<Config>;
  using Works = WorkQueue<Config, Order, kLoadingThreads>;

  struct Lds : ScoreRule::Lds {
    QueryTile queries[1];
    typename Keys::Tiles keys;
    typename Values::Tiles values;
    Work works[Works::kSlots];
    RingBarriers<Works::kSlots> work_barriers;
    RingBarriers<1> query_barriers;
    typename Keys::Barriers key_barriers;
    typename Values::Barriers value_barriers;
  };
  static_assert(sizeof(Lds) == Config::kLdsBytes);

 public:
  HIPKILN_INLINE static void run(const MappedArgs& maps) {
    Lds& lds = allocate_lds<Lds>();
    if (thread_index() == 0) {
      lds.work_barriers.init(1, (Config::kWarpgroups - 1) * kWarpgroupWaves);
      lds.query_barriers.init(Loader::kThreads, Config::kWaves);
      lds.key_barriers.init(Config::kWaves);
      lds.value_barriers.init(Config::kWaves);
      async_proxy_fence();
    }
    __syncthreads();

    WarpSpecialized self(lds);
    if (Config::kSchedulesApart && self.warpgroup_ == kConsumers) {
      keep_registers<Config::kProducerRegisters>();
      if (thread_index() % kWarpgroupThreads >= arch::kWaveSize) return;
      self.works_.announce_all(maps.args, [](const Work&) {});
    } else if (self.warpgroup_ == kLoader) {
      if constexpr (Config::kWarpgroups > 2) keep_registers<Config::kProducerRegisters>();
      if (thread_index() % kWarpgroupThreads >= most(kLoadingThreads, arch::kWaveSize)) return;
      if constexpr (P::kFp8) {
        for (ValueTile& tile : lds.values.ready) tile.write_ones();
      }
      const auto produce = [&](const Work& work) { self.produce(maps, work); };
      if constexpr (Config::kSchedulesApart) {
        self.works_.for_each(produce);
      } else {
        self.works_.announce_all(maps.args, produce);
      }
      wait_for_chunks();
    } else if (kWidens && self.warpgroup_ > kLoader) {
      keep_registers<Config::kProducerRegisters>();
      self.works_.for_each([&](const Work& work) { self.widen(maps.args, work); });
    } else {
      if constexpr (Config::kWarpgroups > 2) take_registers<Config::kConsumerRegisters>();
      const OwnTurns turns(self.warpgroup_);
      with_sums<Config>(maps.args, [&](Sums sums) HIPKILN_INLINE_LAMBDA {
        self.works_.for_each([&](const Work& work) HIPKILN_INLINE_LAMBDA {
          self.consume(maps.args, work, turns, sums);
        });
      });
    }
  }

 private:
  HIPKILN_INLINE explicit WarpSpecialized(Lds& lds)
      : works_(lds.works, lds.work_barriers),
        queries_(lds.queries, lds.query_barriers),
        keys_(lds.keys, lds.key_barriers),
        values_(lds.values, lds.value_barriers) {}

  HIPKILN_INLINE void produce(const MappedArgs& maps, const Work& work) {
    const Span counted = counted_keys<Config>(maps.args, work);
    if (counted.size() <= 0) return;
    Loader loader(maps, work);
    const auto queries = [&](auto& tile, Mbarrier& landed) { loader.queries(tile, landed); };
    const auto keys = [&](auto& tile, Mbarrier& landed) { loader.next_keys(tile, landed); };
    const auto values = [&](auto& tile, Mbarrier& landed) { loader.next_values(tile, landed); };
    const int steps = OwnSteps(counted).count;

    // Tiles load in the order in which their buffers come free: V a tile behind K, unless it has
    // yet to be transposed, and queries that stay in LDS after the first K. So do those that go by
    // chunks, which take long to start.
    constexpr bool kQueriesFollow = Config::kQueriesInLds || Loader::kThreads > 1;
    if (!kQueriesFollow) load_into<Loader>(queries_, queries);
    _Pragma("unroll 1")
    for (int step = 0; step <= steps; ++step) {
      if (step < steps) keys_.load(keys);
      if (P::kFp8 ? step < steps : step > 0) values_.load(values);
      if (P::kFp8 && step > 0) values_.convert();
      if (step == 0 && kQueriesFollow) load_into<Loader>(queries_, queries);
    }
  }

  HIPKILN_INLINE void widen(const Args& args, const Work& work) {
    const int steps = OwnSteps(counted_keys<Config>(args, work)).count;
    _Pragma("unroll 1")
    for (int step = 0; step <= steps; ++step) {
      if (step < steps) keys_.convert();
      if (step > 0) values_.convert();
    }
  }

  HIPKILN_INLINE void consume(const Args& args, const Work& work, const OwnTurns& turns,
                              Sums sums) {
    const ScoreRule rule(args, work);
    OwnSoftmax softmax(rule, sums);
    Output output;

    const OwnSteps all(counted_keys<Config>(args, work));
    if (all.count == 0 || (Order::kSharesKeys && work.rows.size() <= warpgroup_ * kWarpgroupRows)) {
      if (all.count > 0) sit_out(all.count, turns);
      output = {};
    } else {
      const OwnSteps own = kPassesOverTiles ? OwnSteps(own_keys(args, work)) : all;
      const Queries queries(queries_.acquire(), warpgroup_, softmax);
      if (!Config::kQueriesInLds) queries_.release();
      pass_over((own.first - all.first) / all.kStride, turns);
      walk(own, queries, softmax, output, turns);
      pass_over((all.end() - own.end()) / all.kStride, turns);
    }
    store_results<Config, ValueTile, Order>(args, works_.current(), softmax, output);
  }

  HIPKILN_INLINE void walk(OwnSteps steps, const Queries& queries, OwnSoftmax& softmax,
                           Output& output, const OwnTurns& turns) requires Config::kOverlaps {
    if constexpr (P::kFp8) output = {};
    Scores first = scores_alone(queries);
    auto weights = softmax.template weigh<true>(first, steps.first, [](auto) {});

    bool has_output = false;
    for (int key = steps.first + steps.kStride; key != steps.end(); key += steps.kStride) {
      if (Config::kWalksBack) keys_.make_uniform(), values_.make_uniform();
      const KeyTile& keys = keys_.acquire();
      Scores scores;
      turns.await();
      queries.start_multiplies_by(keys, scores);
      typename P::RunningOutput running(output, weights, values_.acquire(), has_output);
      turns.pass();
      has_output = true;

      wait_for_multiplies<1>(scores);
      keys_.release();
      const auto release_values = values_.release_later();
      // With the exponentials before this wait, a call took up to 5% longer on an H100.
      weights = softmax.weigh(scores, key, [&](auto rescaling) HIPKILN_INLINE_LAMBDA {
        running.finish(output, softmax, rescaling.factors);
        release_values();
        if (__builtin_expect(rescaling.is_needed, false)) {
          HIPKILN_UNROLL
          for (int c = 0; c < Output::kColumns; ++c) output.scale(c, rescaling.factors[c]);
        }
      });
    }
    if (Config::kQueriesInLds) queries_.release();
    typename P::RunningOutput last(output, weights, values_.acquire(), has_output);
    last.finish(output, softmax);
    values_.release();
  }

  HIPKILN_INLINE void walk(OwnSteps steps, const Queries& queries, OwnSoftmax& softmax,
                           Output& output, const OwnTurns&) requires (!Config::kOverlaps) {
    output = {};
    int key = steps.first;
    do {
      Scores scores = scores_alone(queries);
      if (Config::kQueriesInLds && key + steps.kStride == steps.end()) queries_.release();
      typename OwnSoftmax::Rescaling rescaling;
      const auto weights = softmax.weigh(scores, key, [&](auto found) { rescaling = found; });
      const ValueTile& values = values_.acquire();
      typename P::template Slice<0> first(weights, values);
      P::add_output(first, output, rescaling.factors, weights, values, softmax);
      values_.release();
    } while ((key += steps.kStride) != steps.end());
  }

  HIPKILN_INLINE Scores scores_alone(const Queries& queries) {
    Scores scores;
    queries.start_multiplies_by(keys_.acquire(), scores);
    wait_for_multiplies<0>(scores);
    keys_.release();
    return scores;
  }

  // What the mask leaves this warpgroup of the Work's keys, from the start of a tile.
  HIPKILN_INLINE Span own_keys(const Args& args, const Work& work) const {
    const auto visible = [&](int row) {
      const Query query = work.query(warpgroup_ * kWarpgroupRows + row);
      return work.sequence.visible_keys(args, query.position);
    };
    const u32 hidden = most(least(visible(0).begin, work.keys.end - 1) - work.keys.begin, 0);
    const int begin = work.keys.begin + int(hidden - hidden % Config::kTileKv);
    return {begin, most(least(visible(kWarpgroupRows - 1).end, work.keys.end), begin + 1)};
  }

  // Tiles that only other consumers see.
  HIPKILN_INLINE void pass_over(int steps, const OwnTurns& turns) {
    _Pragma("unroll 1")
    for (int step = 0; step < steps; ++step) {
      turns.await();
      turns.pass();
      keys_.skip();
      values_.skip();
    }
  }

  // For a consumer that has none of the Work's rows.
  HIPKILN_INLINE void sit_out(int steps, const OwnTurns& turns) {
    queries_.skip();
    keys_.skip();
    pass_over(steps - 1, turns);
    values_.skip();
  }

  int warpgroup_ = warpgroup_index();
  Works works_;
  Ring<QueryTile, 1, Loader::kQueryWrites, Queries::kReads> queries_;
  Keys keys_;
  Values values_;
};

}  // namespace hipkiln::attention
