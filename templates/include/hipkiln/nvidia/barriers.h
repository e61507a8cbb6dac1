// Hopper's barriers for a part of a workgroup, and the fence between its two paths to LDS.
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

  // Waits until the latest phase of this parity is complete. On a new barrier, parity 1 is.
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

}  // namespace hipkiln
