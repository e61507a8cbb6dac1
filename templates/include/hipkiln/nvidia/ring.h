// Ring buffers in LDS, through which the waves that load hand tiles to those that compute.
#pragma once

#include "hipkiln/nvidia/barriers.h"
#include "hipkiln/nvidia/copies.h"

namespace hipkiln {

template <int Stages>
struct RingBarriers {
  Mbarrier filled[Stages], freed[Stages];

  HIPKILN_INLINE void init(int filling_threads, int reading_waves) {
    for (int stage = 0; stage < Stages; ++stage) {
      filled[stage].init(filling_threads);
      freed[stage].init(reading_waves);
    }
  }
};

// One side's place in a ring of tiles, which a producer fills in order and consumers read in order.
//
// Writes and Reads are the paths by which they do so. Where those differ, a barrier is not enough:
// a tensor copy can overtake the loads that came before a release. The ring adds the fences.
template <class Tile, int Stages, Proxy Writes, Proxy Reads>
class Ring {
 public:
  HIPKILN_INLINE Ring(Tile (&tiles)[Stages], RingBarriers<Stages>& barriers)
      : tiles_(tiles), barriers_(barriers) {}

  // `copy(tile, barrier)` starts the copies, and has them arrive on the barrier.
  template <class Copy>
  HIPKILN_INLINE void fill(Copy copy) {
    barriers_.freed[stage_].wait(parity_ ^ 1);
    copy(tiles_[stage_], barriers_.filled[stage_]);
    advance();
  }

  HIPKILN_INLINE Tile& acquire() {
    await();
    if constexpr (Writes != Proxy::kAsync && Reads != Proxy::kGeneric) async_proxy_fence();
    return current();
  }

  // Tells ptxas that the place is the same in all lanes, where it has lost track of that. Else it
  // builds each wgmma's descriptor in vector registers.
  HIPKILN_INLINE void make_uniform() { stage_ = uniform(stage_); }

  HIPKILN_INLINE u32 stage() const { return stage_; }
  HIPKILN_INLINE Tile& current() const { return tiles_[stage_]; }

  // The wave has finished with the tile that it acquired, and has waited for its multiplies.
  HIPKILN_INLINE void release() { release_later()(); }

  // Moves on at once, and returns the rest of `release`. That may then be called under a branch,
  // where a move would take the ring's place out of the uniform registers.
  HIPKILN_INLINE auto release_later() {
    Mbarrier& freed = barriers_.freed[stage_];
    advance();
    return [&freed] {
      if constexpr (Reads != Proxy::kAsync) {
        if constexpr (Writes != Proxy::kGeneric) async_proxy_fence();
        __syncwarp();
      }
      if (is_elected()) freed.arrive();
    };
  }

  // Releases the next tile unread.
  HIPKILN_INLINE void skip() {
    await();
    release();
  }

 private:
  HIPKILN_INLINE void await() { barriers_.filled[stage_].wait(parity_); }

  HIPKILN_INLINE void advance() {
    stage_ = (stage_ + 1) % Stages;
    parity_ ^= stage_ == 0;
  }

  Tile (&tiles_)[Stages];
  RingBarriers<Stages>& barriers_;
  u32 stage_ = 0, parity_ = 0;
};

}  // namespace hipkiln
