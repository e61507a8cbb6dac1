// Hopper's asynchronous copies between global memory and LDS: of chunks, of boxes of a tensor map
// (TMA), and in bulk.
#pragma once

#include "hipkiln/nvidia/barriers.h"

namespace hipkiln {

// Copies 16 bytes. If they are not `wanted`, it writes zeros and reads nothing.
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

// Brings a box only as far as the L2 cache.
HIPKILN_INLINE void prefetch_box(const void* map, int x, int y, int z, int w) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];"
               ::"l"(map), "r"(x), "r"(y), "r"(z), "r"(w) : "memory");
}

// Copies one contiguous piece, whose size and ends are multiples of 16 bytes.
HIPKILN_INLINE void copy_bulk(void* lds, const void* global, u32 bytes, Mbarrier& landed) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1], %2, [%3];"
               ::"r"(lds_offset(lds)), "l"(global), "r"(bytes), "r"(lds_offset(&landed))
               : "memory");
}

// Copies from LDS to global memory, where each float is added atomically.
HIPKILN_INLINE void add_bulk(float* global, const float* lds, u32 bytes) {
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;\n"
               "cp.async.bulk.commit_group;" ::"l"(global), "r"(lds_offset(lds)), "r"(bytes)
               : "memory");
}

// Waits until the thread's `add_bulk`s are done with LDS.
HIPKILN_INLINE void wait_for_bulk_reads() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

}  // namespace hipkiln
