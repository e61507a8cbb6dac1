// The order in which Hopper's pipelines take the tiles of keys.
#pragma once

#include "hipkiln/attention/work.h"

namespace hipkiln::attention {

// The first keys of a span's tiles, in the order in which they are taken. ALiBi's scores rise
// towards the diagonal, so that going forwards, every step would need a new reference.
template <class Config>
struct Steps {
  static constexpr int kStride = Config::kWalksBack ? -Config::kTileKv : Config::kTileKv;

  int count, first;

  HIPKILN_INLINE explicit Steps(Span keys)
      : count(keys.tiles(Config::kTileKv)),
        first(keys.begin + (Config::kWalksBack ? (count - 1) * Config::kTileKv : 0)) {}

  HIPKILN_INLINE int end() const { return first + count * kStride; }
};

}  // namespace hipkiln::attention
