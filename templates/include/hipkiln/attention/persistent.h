// The persistent pipeline. Two groups of waves run the same loop one barrier apart, so that on
// each SIMD one wave multiplies from registers while the other moves data:
//
//   group 0:  | fill V, read K | scores         | fill K, read V | output         |
//   group 1:  | output         | fill V, read K | scores         | fill K, read V |
//
// Both groups have read a buffer two barriers after the first began, and it is refilled at once.
// Copies then have a whole turn of the loop to land, in the second of two buffers. Prefetched
// tiles spend half a turn in registers, which K and V use alternately, and need only one buffer.
// With kReadsLate they have two, so that half of the operands can be read between the products.
#pragma once

#include "hipkiln/attention/bit_mask.h"
#include "hipkiln/attention/interleaving.h"
#include "hipkiln/attention/kv.h"
#include "hipkiln/attention/output.h"
#include "hipkiln/attention/queries.h"
#include "hipkiln/attention/route.h"
#include "hipkiln/attention/scores.h"
#include "hipkiln/attention/xcd_order.h"
#include "hipkiln/tile/feeds.h"
#include "hipkiln/tile/stagger.h"

namespace hipkiln::attention {

template <class Config, class Order, class Kv, class KeyFeed, class ValueFeed, class ScoreRule>
class Persistent {
  using Scores = typename Tiles<Config>::Scores;
  using Keys = typename KeyFeed::Tile;
  using Values = typename ValueFeed::Tile;
  using Math = InterleavedProducts<Config, Keys, Values>;
  static constexpr int kKeyOperands = Scores::kRowBlocks * Keys::Depth::kCount;
  static constexpr int kAhead = Config::kReadsLate ? kKeyOperands / 4 * 2 : kAllOperands;
  using KeySlices = KeyOperands<Config, Keys, kAhead>;
  using ValueSlices = ValueOperands<Config, Values, kAhead>;
  using Groups = Stagger<Config::kWaves, Config::kProductsFirst>;
  static constexpr int kCopies = KeyFeed::kCopies + ValueFeed::kCopies;
  static constexpr bool kHasCopies = kCopies > 0;
  static constexpr int kLead = kHasCopies;  // The steps by which a fill starts earlier.
  static constexpr int kBuffers = kHasCopies || Config::kReadsLate ? 2 : 1;
  static_assert(!kHasCopies || !Config::kReadsLate);

  struct Lds : QueriesInRegisters<Config>::Lds {
    Keys keys[kBuffers];
    Values values[kBuffers];
  };
  static_assert(sizeof(Lds) == Config::kLdsBytes);

 public:
  HIPKILN_INLINE static void run(const Args& args) {
    Lds& lds = allocate_lds<Lds>();
    with_sums<Config>(args, [&](Sums sums) HIPKILN_INLINE_LAMBDA {
      for_each_work<Order>(args, [&](const Work& work) HIPKILN_INLINE_LAMBDA {
        const ScoreRule rule(reread(args), work);
        Softmax<Config> softmax(rule.softmax_scale(), sums);
        typename Tiles<Config>::Output output = {};
        const Span counted = counted_keys<Config>(reread(args), work);
        if (counted.size() > 0) {
          attend(reread(args), work, counted, rule, Math(softmax, output), lds);
        }
        store_results<Config, Values, Order>(reread(args), work, softmax, output);
      });
    });
  }

 private:
  HIPKILN_INLINE static void attend(const Args& args, const Work& work, Span counted,
                                    const ScoreRule& rule, Math math, Lds& lds) {
    const auto& q = args.q;
    load_together(q.data, q.batch_stride, q.token_stride, q.head_stride, args.head_dim);
    KeyFeed key_feed(Kv(args, work, args.k, args.head_dim), counted.begin);
    ValueFeed value_feed(Kv(args, work, args.v, args.head_dim_v), counted.begin);
    key_feed.prepare();
    const QueriesInRegisters<Config> queries(args, work, lds);

    __syncthreads();  // The work before this one has left the buffers.
    HIPKILN_UNROLL
    for (int buffer = 0; buffer <= kLead; ++buffer) key_feed.fill(lds.keys[buffer]);
    if constexpr (kHasCopies) value_feed.fill(lds.values[0]);
    key_feed.prepare();
    value_feed.prepare();
    end_transfers<kCopies, kHasCopies>();
    KeySlices first_keys(lds.keys[0]);
    Scores latest = math.first_scores(first_keys, queries, rule, counted.begin);
    __syncthreads();
    key_feed.fill(lds.keys[(1 + kLead) % kBuffers]);
    end_transfers<kCopies, kHasCopies>();

    const auto step = [&](int parity, int key, Scores& scores, Scores& next) HIPKILN_INLINE_LAMBDA {
      const int own = parity % kBuffers, other = (parity + 1) % kBuffers;
      const int vacant = (parity + kLead) % kBuffers;
      value_feed.fill(lds.values[vacant]);
      key_feed.prepare();
      math.follow(scores);
      KeySlices keys(lds.keys[other]);
      end_transfers<kCopies, kHasCopies>();

      Groups::begin_products();
      next = math.next_scores(scores, keys, queries);
      Groups::end_products();

      key_feed.fill(lds.keys[vacant]);
      value_feed.prepare();
      rule.apply_early(next, key);
      ValueSlices values(lds.values[own]);
      rule.apply_late(next, key);
      end_transfers<kCopies, kHasCopies>();

      Groups::begin_products();
      math.accumulate(scores, values, next);
      Groups::end_products();
    };

    Groups::part();
    const int last = Math::for_each_step(counted, latest, step) % kBuffers;
    if constexpr (!kHasCopies) value_feed.fill(lds.values[last]);
    math.follow(latest);
    end_transfers<0, kHasCopies>();
    Groups::rejoin();

    ValueOperands<Config, Values, kOperandsAhead<Config>> values(lds.values[last]);
    math.accumulate_last(latest, values);
  }
};

}  // namespace hipkiln::attention
