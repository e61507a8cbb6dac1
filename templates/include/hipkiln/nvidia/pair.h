// Two neighbouring workgroups that run side by side, as a cluster, and reach each other's LDS.
#pragma once

#include "hipkiln/nvidia/ring.h"

namespace hipkiln {

HIPKILN_INLINE u32 place_in_pair() { return workgroup_index() % 2; }

// Waits for every thread of both that has not ended. Neither may touch the other's LDS before a
// first such wait, or end while the other still might.
HIPKILN_INLINE void sync_pair() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// As `copy_box`, but the box lands at that place in both, and on both their barriers.
HIPKILN_INLINE void copy_box_to_pair(void* lds, const void* map, Mbarrier& landed, int x, int y) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
               ".multicast::cluster [%0], [%1, {%3, %4, %5, %5}], [%2], %6;"
               ::"r"(lds_offset(lds)), "l"(map), "r"(lds_offset(&landed)), "r"(x), "r"(y), "r"(0),
                 "h"(u16(0b11)) : "memory");
}

// For a whole wave. It counts once on that barrier in each of the two.
HIPKILN_INLINE void arrive_in_pair(Mbarrier& barrier) {
  asm volatile("{ .reg .pred sends; .reg .b32 there; setp.lt.u32 sends, %1, 2;\n"
               "  @sends mapa.shared::cluster.u32 there, %0, %1;\n"
               "  @sends mbarrier.arrive.shared::cluster.b64 _, [there]; }"
               ::"r"(lds_offset(&barrier)), "r"(lane_index()) : "memory");
}

}  // namespace hipkiln
