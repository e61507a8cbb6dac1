// The direct_k pipeline. It is for a wave that may have a SIMD to itself, because the head dim is
// large or the grid is small, and so must hide its own latencies: operands are read a few matrix
// instructions before their use, and the softmax and the loads of K are interleaved with them.
//
//   in flight:  K(t + 2) and V(t + 1), each to the place that the step before has read
//   computing:  scores, K(t + 1) | output, V(t) | barrier
#pragma once

#include "hipkiln/attention/bit_mask.h"
#include "hipkiln/attention/key_streams.h"
#include "hipkiln/attention/kv.h"
#include "hipkiln/attention/output.h"
#include "hipkiln/attention/queries.h"
#include "hipkiln/attention/route.h"
#include "hipkiln/attention/scores.h"
#include "hipkiln/attention/xcd_order.h"

namespace hipkiln::attention {

template <class Config, class Order, class Kv, class KeyStream, class ValueFeed, class ScoreRule>
HIPKILN_INLINE void direct_k(const Args& args) {
  using Scores = typename Tiles<Config>::Scores;
  using Values = typename ValueFeed::Tile;
  using Math = InterleavedProducts<Config, typename KeyStream::Tile, Values>;
  using ValueSlices = ValueOperands<Config, Values, kOperandsAhead<Config>>;
  struct Lds : KeyStream::Lds, QueriesInRegisters<Config>::Lds {
    Values values[2];
  };
  static_assert(sizeof(Lds) == Config::kLdsBytes);
  Lds& lds = allocate_lds<Lds>();
  constexpr int kCopies = KeyStream::kCopies + ValueFeed::kCopies;
  // A small tile's step is hardly longer than its copies take, so they start at once.
  constexpr int kEarlyCopies = Config::kTileQ == 64 ? KeyStream::kCopies / 2 : 0;
  const auto publish = [] { end_transfers<0, (kCopies > 0)>(); };

  for_own_work<Order>(args, [&](const Args& args, const Work& work) HIPKILN_INLINE_LAMBDA {
    const ScoreRule rule(args, work);
    Softmax<Config> softmax(rule.softmax_scale());
    typename Tiles<Config>::Output output = {};

    const Span counted = counted_keys<Config>(args, work);
    if (counted.size() > 0) {
      Math math(softmax, output);
      KeyStream key_stream(Kv(args, work, args.k, args.head_dim), counted.begin, lds);
      ValueFeed value_feed(Kv(args, work, args.v, args.head_dim_v), counted.begin);
      value_feed.prepare();
      const QueriesInRegisters<Config> queries(args, work, lds);
      publish();
      refill(value_feed, lds.values[0]);
      auto&& first_keys = key_stream.next(0);
      repeat<KeyStream::kCopies>([&](int i) HIPKILN_INLINE_LAMBDA { key_stream.copy(i, 0); });
      Scores latest = math.first_scores(first_keys, queries, rule, counted.begin);
      publish();

      const auto step = [&](int parity, int key, Scores& scores,
                            Scores& next) HIPKILN_INLINE_LAMBDA {
        const auto copy = [&](int i) HIPKILN_INLINE_LAMBDA {
          if (i < KeyStream::kCopies) return key_stream.copy(i, 1 - parity);
          if (i < kCopies) value_feed.copy(i - KeyStream::kCopies, lds.values[1 - parity]);
        };
        auto&& keys = key_stream.next(1 - parity);
        repeat<kEarlyCopies>(copy);
        if constexpr (kEarlyCopies > 0) end_phase();
        value_feed.begin_fill(lds.values[1 - parity]);
        value_feed.prepare();
        math.follow(scores);
        const auto multiply = [&]() HIPKILN_INLINE_LAMBDA {
          next = math.template next_scores<kCopies>(
              scores, keys, queries, [&](int i) HIPKILN_INLINE_LAMBDA { copy(kEarlyCopies + i); });
        };
        // Where K does not come from LDS, V's first reads have it to themselves during the scores.
        if constexpr (KeyStream::kCopies > 0) multiply();
        ValueSlices values(lds.values[parity]);
        if constexpr (KeyStream::kCopies == 0) multiply();
        rule.apply(next, key);
        math.accumulate(scores, values, next);
        publish();
      };
      ValueSlices values(lds.values[Math::for_each_step(counted, latest, step)]);
      math.follow(latest);
      math.accumulate_last(latest, values);
    }
    store_results<Config, Values, Order>(reread(args), work, softmax, output);
  });
}

}  // namespace hipkiln::attention
