// The staged schedule, which runs everywhere: one K tile and one V tile in LDS, each refilled
// through registers while the waves compute with the other.
//
//   in flight:  V(t)                      |  K(t + 1)             |
//   computing:  scores and softmax, K(t)  |  output, V(t)         |
//   then:       write V(t), barrier       |  write K(t + 1), barrier
//
// Each barrier publishes the tile just written, and frees the other one for the next write.
#pragma once

#include "hipkiln/attention/kv.h"
#include "hipkiln/attention/order.h"
#include "hipkiln/attention/output.h"
#include "hipkiln/attention/queries.h"
#include "hipkiln/attention/scores.h"
#include "hipkiln/tile/staging.h"

namespace hipkiln::attention {

template <class Config, class Order, class Kv, class ScoreRule>
HIPKILN_INLINE void staged(const Args& args) {
  using T = Tiles<Config>;
  struct Lds : Queries<Config>::Lds {
    typename T::Keys keys;
    typename T::Values values;
  };
  static_assert(sizeof(Lds) == Config::kLdsBytes);
  Lds& lds = allocate_lds<Lds>();

  const Work work = Order::work(args, workgroup_index());
  if (work.rows.size() <= 0) return;

  const ScoreRule rule(args, work);
  Softmax<Config> softmax(rule.softmax_scale());
  typename T::Output output = {};

  if (work.keys.size() > 0) {
    Staging<typename T::Keys, typename T::Element, Kv, T::kThreads> keys(
        Kv(args, work, args.k, args.head_dim), work.keys.begin);
    Staging<typename T::Values, typename T::Element, Kv, T::kThreads> values(
        Kv(args, work, args.v, args.head_dim_v), work.keys.begin);
    keys.fetch();
    const Queries<Config> queries(args, work, lds);

    for (int key = work.keys.begin; key < work.keys.end; key += Config::kTileKv) {
      keys.store(lds.keys);
      __syncthreads();

      values.fetch();
      auto scores = T::scores(lds.keys, queries);
      rule.apply(scores, key);
      const auto weights = softmax.update(scores, output);
      values.store(lds.values);
      __syncthreads();

      keys.fetch();
      T::accumulate(output, lds.values, weights);
    }
  }
  store_results<Config, Order::kSplitsKeys>(args, work, softmax, output);
}

}  // namespace hipkiln::attention
