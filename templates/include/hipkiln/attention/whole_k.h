// The whole_k pipeline, for grids too small to give a SIMD a second wave to hide latency behind.
//
// K passes through LDS a slice of keys at a time, in two buffers, and each slice gives finished
// scores. The registers that a slice leaves are refilled at once, kSlicesAhead slices further on:
//
//   in flight:  V(t), K(t + 1, 0)   | ... K(t + 1, 1)   |                 |
//   computing:  scores, K(t, 0)     | scores, K(t, 1)   | softmax         | output, V(t)
//   before it:  write it, barrier   | write it, barrier | then write V(t) | barrier
#pragma once

#include "hipkiln/attention/kv.h"
#include "hipkiln/attention/output.h"
#include "hipkiln/attention/products.h"
#include "hipkiln/attention/queries.h"
#include "hipkiln/attention/route.h"
#include "hipkiln/attention/scores.h"
#include "hipkiln/attention/xcd_order.h"
#include "hipkiln/tile/prefetch.h"

namespace hipkiln::attention {

template <class Config, class Order, class Kv, class ScoreRule>
HIPKILN_INLINE void whole_k(const Args& args) {
  using T = Tiles<Config>;
  using Keys = TileOfRows<typename T::Mma, Config::kSliceKeys, Config::kHeadDim, Config::kKeyPitch>;
  using Values = TransposedTile<typename T::Mma, Config::kTileKv, Config::kHeadDimV,
                                Config::kValuePitch, Config::kValueBundle>;
  using Product = Products<Config, Keys, Values>;
  constexpr int kSlices = Config::kTileKv / Config::kSliceKeys, kAhead = Config::kSlicesAhead;
  static_assert(kSlices % 2 == 0 && kSlices % kAhead == 0);
  struct Lds : QueriesInRegisters<Config>::Lds {
    Keys keys[2];
    Values values;
  };
  static_assert(sizeof(Lds) == Config::kLdsBytes);
  Lds& lds = allocate_lds<Lds>();

  for_own_work<Order>(args, [&](const Args& args, const Work& work) HIPKILN_INLINE_LAMBDA {
    const ScoreRule rule(args, work);
    Softmax<Config> softmax(rule.softmax_scale());
    typename T::Output output = {};

    const Span counted = counted_keys<Config>(args, work);
    if (counted.size() > 0) {
      Prefetcher<Keys, typename T::Element, Kv, T::kThreads, kAhead> keys(
          Kv(args, work, args.k, args.head_dim), counted.begin);
      Prefetcher<Values, typename T::Element, Kv, T::kThreads> values(
          Kv(args, work, args.v, args.head_dim_v), counted.begin);
      const QueriesInRegisters<Config> queries(args, work, lds);
      HIPKILN_UNROLL
      for (int slice = 0; slice < kAhead; ++slice) keys.fetch(slice);

      for (int key = counted.begin; key < counted.end; key += Config::kTileKv) {
        values.fetch();
        typename T::Scores scores = {};
        HIPKILN_UNROLL
        for (int slice = 0; slice < kSlices; ++slice) {
          keys.store(lds.keys[slice % 2], slice % kAhead);
          keys.fetch(slice % kAhead);
          __syncthreads();
          Product::score_slice(scores, slice, lds.keys[slice % 2], queries);
        }
        rule.apply(scores, key);
        softmax.update(scores, output);
        const auto weights = Product::round(scores);
        softmax.count_rounded(weights.slice);
        values.store(lds.values);
        __syncthreads();
        Product::accumulate(output, lds.values, weights);
      }
    }
    store_results<Config, Values, Order>(reread(args), work, softmax, output);
  });
}

}  // namespace hipkiln::attention
