// Hopper's warp-level matrix instructions.
//
// mma.sync computes a 16x8 block. Seen transposed, that is two 8x8 blocks side by side which share
// their A operand, and in each of them a lane owns one column of D, just as on AMD. So our A is
// the instruction's B, and our two B operands are the halves of its A.
#pragma once

#include "hipkiln/nvidia/wave.h"

namespace hipkiln {

// Volatile, or nvcc sinks the multiplies towards their uses, and keeps all their operands alive.
#define HIPKILN_MMA(shape, type)                                                 \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "   \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(d0[0]), "+f"(d0[1]), "+f"(d1[0]), "+f"(d1[1])              \
               : "r"(b0[0]), "r"(b1[0]), "r"(b0[1]), "r"(b1[1]), "r"(a[0]), "r"(a[1]))

template <class Element>
HIPKILN_INLINE void multiply_pair(Element, Words<2> a, Words<2> b0, Words<2> b1, Floats<2>& d0,
                                  Floats<2>& d1) {
  if constexpr (kSame<Element, Fp16>) HIPKILN_MMA("m16n8k16", "f16");
  if constexpr (kSame<Element, Bf16>) HIPKILN_MMA("m16n8k16", "bf16");
  if constexpr (kSame<Element, Fp8>) HIPKILN_MMA("m16n8k32", "e4m3");
}

#undef HIPKILN_MMA

// As in amd/cdna4.h.
template <int Lines>
HIPKILN_INLINE Position transposed_read_origin() {
  return {.row = int(lane_index()), .column = 0};
}

}  // namespace hipkiln
