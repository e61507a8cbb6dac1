// Rings of tiles on their way to wgmma. For each tile, a producer calls `load`, and later one calls
// `convert`. Consumers then use the supply as they would any Ring.
#pragma once

#include "hipkiln/nvidia/conversions.h"
#include "hipkiln/nvidia/ring.h"

namespace hipkiln {

// The loading warpgroup comes here whole, or if one thread loads, at least with its first wave.
template <class Loader, class AnyRing, class Copy>
HIPKILN_INLINE void load_into(AnyRing& ring, Copy copy) {
  if (Loader::kThreads > 1 || uniform(wave_index()) % 4 == 0) ring.fill(copy);
}

// Tiles land where wgmma reads them.
template <class Tile, int Stages, class Loader>
class DirectSupply : public Ring<Tile, Stages, Loader::kWrites, Proxy::kAsync> {
 public:
  struct Tiles {
    Tile ready[Stages];
  };

  struct Barriers {
    RingBarriers<Stages> ready;
    HIPKILN_INLINE void init(int reading_waves) { ready.init(Loader::kThreads, reading_waves); }
  };

  HIPKILN_INLINE DirectSupply(Tiles& tiles, Barriers& barriers)
      : DirectSupply::Ring(tiles.ready, barriers.ready) {}

  template <class Copy>
  HIPKILN_INLINE void load(Copy copy) {
    load_into<Loader>(*this, copy);
  }

  HIPKILN_INLINE void convert() {}
};

// Tiles land in a ring of their own, and a whole warpgroup converts them. That warpgroup issues the
// proxy fence, so the readers may treat the tiles as if tensor copies had written them.
template <class Tile, int Stages, class Loader, class Raw, int RawStages>
class ConvertedSupply : public Ring<Tile, Stages, Proxy::kAsync, Proxy::kAsync> {
 public:
  struct Tiles {
    Tile ready[Stages];
    Raw raw[RawStages];
  };

  struct Barriers {
    RingBarriers<Stages> ready;
    RingBarriers<RawStages> raw;
    HIPKILN_INLINE void init(int reading_waves) {
      ready.init(kWarpgroupWaves, reading_waves);
      raw.init(Loader::kThreads, kWarpgroupWaves);
    }
  };

  HIPKILN_INLINE ConvertedSupply(Tiles& tiles, Barriers& barriers)
      : ConvertedSupply::Ring(tiles.ready, barriers.ready),
        loading_(tiles.raw, barriers.raw),
        landed_(tiles.raw, barriers.raw) {}

  template <class Copy>
  HIPKILN_INLINE void load(Copy copy) {
    load_into<Loader>(loading_, copy);
  }

  HIPKILN_INLINE void convert() {
    this->fill([&](Tile& tile, Mbarrier& converted) {
      hipkiln::convert(landed_.acquire(), tile);
      async_proxy_fence();  // Also between these reads and the copy that replaces them.
      landed_.release();
      if (lane_index() == 0) converted.arrive();
    });
  }

 private:
  Ring<Raw, RawStages, Proxy::kGeneric, Proxy::kGeneric> loading_, landed_;
};

// Without RawStages, nothing is converted.
template <class Tile, int Stages, class Loader, class Raw, int RawStages>
using Supply = Either<RawStages == 0, DirectSupply<Tile, Stages, Loader>,
                      ConvertedSupply<Tile, Stages, Loader, Raw, RawStages>>;

}  // namespace hipkiln
