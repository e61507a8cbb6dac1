// The split_kv pipeline, for decode: baseline's loop over small tiles, whose keys are shared out
// evenly among all workgroups. A second kernel, of merge.h, joins the tiles that a share cuts.
#pragma once

#include "hipkiln/attention/baseline.h"
#include "hipkiln/attention/shares.h"

namespace hipkiln::attention {

template <class Config, class Order, class Kv, class ScoreRule>
HIPKILN_INLINE void split_kv(const Args& args) {
  static_assert(Order::kSharesKeys);
  baseline<Config, Order, Kv, ScoreRule>(args);
}

}  // namespace hipkiln::attention
