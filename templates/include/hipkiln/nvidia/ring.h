// Hopper's asynchronous copies into LDS, and the barriers by which they hand tiles to other waves.
#pragma once

#include "hipkiln/nvidia/wave.h"

namespace hipkiln {

// Completes a phase each time that its count of arrivals, and of expected bytes, has come in.
class Mbarrier {
 public:
  HIPKILN_INLINE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(lds_offset(this)), "r"(arrivals));
  }

  HIPKILN_INLINE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(lds_offset(this)) : "memory");
  }

  HIPKILN_INLINE void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 ::"r"(lds_offset(this)), "r"(bytes) : "memory");
  }

  // Arrives once the thread's `copy_chunk`s so far have landed.
  HIPKILN_INLINE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];"
                 ::"r"(lds_offset(this)) : "memory");
  }

  // Until the latest phase of this parity is complete. On a new barrier, parity 1 is.
  HIPKILN_INLINE void wait(u32 parity) {
    asm volatile("{ .reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "  @!done bra again; }" ::"r"(lds_offset(this)), "r"(parity) : "memory");
  }

 private:
  u64 state_;
};

// Waits for the workgroup's first Threads, and for no others.
template <int Threads>
HIPKILN_INLINE void sync_threads() {
  asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory");
}

// The same, and says whether they all voted true.
template <int Threads>
HIPKILN_INLINE bool sync_threads_and(bool vote) {
  u32 all;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; bar.red.and.pred p, 2, %2, p;\n"
               "  selp.b32 %0, 1, 0, p; }" : "=r"(all) : "r"(+vote), "n"(Threads) : "memory");
  return all;
}

// Orders what ordinary instructions did to LDS before what wgmma and tensor copies do to it.
HIPKILN_INLINE void async_proxy_fence() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// 16 bytes; or if not `wanted`, zeros, and nothing is read.
HIPKILN_INLINE void copy_chunk(void* lds, const void* global, bool wanted = true) {
  asm volatile("{ .reg .pred ignore; setp.eq.b32 ignore, %2, 0;\n"
               "  cp.async.cg.shared.global [%0], [%1], 16, ignore; }"
               ::"r"(lds_offset(lds)), "l"(global), "r"(+wanted) : "memory");
}

HIPKILN_INLINE void wait_for_chunks() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// A policy for the L2 cache, which then replaces first what the copy reads. Under any policy, even
// the usual one, copies of what other workgroups also read are slower.
HIPKILN_INLINE u64 read_once() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

// One box of a rank-4 tensor map. What lies outside the tensor comes as zeros.
HIPKILN_INLINE void copy_box(void* lds, const void* map, Mbarrier& landed, int x, int y, int z,
                             int w) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5, %6}], [%2];"
               ::"r"(lds_offset(lds)), "l"(map), "r"(lds_offset(&landed)),
                 "r"(x), "r"(y), "r"(z), "r"(w) : "memory");
}

HIPKILN_INLINE void copy_box(void* lds, const void* map, Mbarrier& landed, int x, int y, int z,
                             int w, u64 policy) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
               ".L2::cache_hint [%0], [%1, {%3, %4, %5, %6}], [%2], %7;"
               ::"r"(lds_offset(lds)), "l"(map), "r"(lds_offset(&landed)),
                 "r"(x), "r"(y), "r"(z), "r"(w), "l"(policy) : "memory");
}

// Only as far as the L2 cache.
HIPKILN_INLINE void prefetch_box(const void* map, int x, int y, int z, int w) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];"
               ::"l"(map), "r"(x), "r"(y), "r"(z), "r"(w) : "memory");
}

// Of one piece, whose size and ends are multiples of 16 bytes.
HIPKILN_INLINE void copy_bulk(void* lds, const void* global, u32 bytes, Mbarrier& landed) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1], %2, [%3];"
               ::"r"(lds_offset(lds)), "l"(global), "r"(bytes), "r"(lds_offset(&landed)) : "memory");
}

// The other way, and each float is added atomically.
HIPKILN_INLINE void add_bulk(float* global, const float* lds, u32 bytes) {
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;\n"
               "cp.async.bulk.commit_group;" ::"l"(global), "r"(lds_offset(lds)), "r"(bytes)
               : "memory");
}

// Until the thread's `add_bulk`s are done with LDS.
HIPKILN_INLINE void wait_for_bulk_reads() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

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
