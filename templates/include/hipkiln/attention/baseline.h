// The baseline pipeline, which runs everywhere: one K tile and one V tile in LDS, and the next of
// each on its way into registers.
//
//   write K(t), fetch K(t + 1), barrier  |  scores and softmax from K(t)
//   write V(t), fetch V(t + 1), barrier  |  output from V(t)
//
// Each barrier publishes the tile just written, and frees the other one for the next write.
#pragma once

#include "hipkiln/attention/kv.h"
#include "hipkiln/attention/order.h"
#include "hipkiln/attention/output.h"
#include "hipkiln/attention/products.h"
#include "hipkiln/attention/queries.h"
#include "hipkiln/attention/route.h"
#include "hipkiln/attention/scores.h"
#include "hipkiln/tile/prefetch.h"

namespace hipkiln::attention {

template <class Config, class Order, class Kv, class ScoreRule>
HIPKILN_INLINE void baseline(const Args& args) {
  using T = Tiles<Config>;
  using Keys = TileOfRows<typename T::Mma, Config::kTileKv, Config::kHeadDim, Config::kKeyPitch>;
  using Values = TransposedTile<typename T::Mma, Config::kTileKv, Config::kHeadDimV,
                                Config::kValuePitch, Config::kValueBundle>;
  using Product = Products<Config, Keys, Values>;
  struct Lds : Queries<Config>::Lds {
    Keys keys;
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
      Prefetcher<Keys, typename T::Element, Kv, T::kThreads> keys(
          Kv(args, work, args.k, args.head_dim), counted.begin);
      Prefetcher<Values, typename T::Element, Kv, T::kThreads> values(
          Kv(args, work, args.v, args.head_dim_v), counted.begin);
      keys.fetch();
      const Queries<Config> queries(args, work, lds);  // Loads return in order, and V can wait.
      values.fetch();

      for (int key = counted.begin; key < counted.end; key += Config::kTileKv) {
        keys.store(lds.keys);
        keys.fetch();
        __syncthreads();
        auto scores = Product::scores(lds.keys, queries);
        rule.apply(scores, key);
        softmax.update(scores, output);
        if constexpr (kDrops<Config>) rule.drop(scores, key);
        const auto weights = Product::round(scores);
        softmax.count_rounded(weights.slice);

        values.store(lds.values);
        values.fetch();
        __syncthreads();
        Product::accumulate(output, lds.values, weights);
      }
    }
    store_results<Config, Values, Order>(reread(args), work, softmax, output);
  });
}

}  // namespace hipkiln::attention
