// Hopper's warpgroup multiply on FP8, with both operands in LDS.
//
// Four waves add a[64, 32] b[N, 32]^T to their registers. Wave w holds rows 16 w to 16 w + 15, laid
// out as two columns of the 8x8 blocks of hopper.h. The unit keeps only about 14 bits of a sum.
#pragma once

#include "hipkiln/nvidia/hopper.h"

namespace hipkiln::wgmma_fp8 {

inline constexpr int kWaves = 4;
inline constexpr int kRows = 64;
inline constexpr int kDepth = 32;

// Describes rows of 128 bytes, from a multiple of 1024, in which row r has chunk c at c ^ r % 8.
HIPKILN_INLINE u64 describe(const void* first_row) {
  constexpr u64 kEightRowsBytes = 1024, kSwizzle128 = 1;
  return lds_offset(first_row) >> 4 | kEightRowsBytes >> 4 << 32 | kSwizzle128 << 62;
}

// Between a thread's writes to LDS and the barrier after which the matrix unit reads them.
HIPKILN_INLINE void publish_lds() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

#define HIPKILN_BLOCK(i) "+f"(d[i][0][0]), "+f"(d[i][0][1]), "+f"(d[i][1][0]), "+f"(d[i][1][1])
#define HIPKILN_BLOCKS_2(i) HIPKILN_BLOCK(i), HIPKILN_BLOCK(i + 1)
#define HIPKILN_BLOCKS_4(i) HIPKILN_BLOCKS_2(i), HIPKILN_BLOCKS_2(i + 2)
#define HIPKILN_BLOCKS_8(i) HIPKILN_BLOCKS_4(i), HIPKILN_BLOCKS_4(i + 4)
#define HIPKILN_BLOCKS_16(i) HIPKILN_BLOCKS_8(i), HIPKILN_BLOCKS_8(i + 8)
#define HIPKILN_D_2 "%0, %1, %2, %3, %4, %5, %6, %7"
#define HIPKILN_D_4 HIPKILN_D_2 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define HIPKILN_D_8 \
  HIPKILN_D_4 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define HIPKILN_D_16                                                                             \
  HIPKILN_D_8 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
              ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define HIPKILN_WGMMA(blocks, shape, rest)                                         \
  if constexpr (Blocks == blocks)                                                  \
  asm volatile("wgmma.mma_async.sync.aligned." shape ".f32.e4m3.e4m3 "             \
               "{" HIPKILN_D_##blocks "}, " rest ", 1, 1;"                         \
               : HIPKILN_BLOCKS_##blocks(0)                                        \
               : "l"(a), "l"(b), "n"(int(Adds)))

template <bool Adds, int Blocks>
HIPKILN_INLINE void issue(Floats<2> (&d)[Blocks][2], u64 a, u64 b) {
  static_assert(Blocks == 2 || Blocks == 4 || Blocks == 8 || Blocks == 16);
  HIPKILN_WGMMA(2, "m64n16k32", "%8, %9, %10");
  HIPKILN_WGMMA(4, "m64n32k32", "%16, %17, %18");
  HIPKILN_WGMMA(8, "m64n64k32", "%32, %33, %34");
  HIPKILN_WGMMA(16, "m64n128k32", "%64, %65, %66");
}

// Starts d = a b^T over whole rows of 128 bytes. Nothing may touch d until `finish`.
template <int Blocks>
HIPKILN_INLINE void start(Floats<2> (&d)[Blocks][2], u64 a, u64 b) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  issue<false>(d, a, b);
  HIPKILN_UNROLL
  for (int k = kDepth; k < 128; k += kDepth) issue<true>(d, a + (k >> 4), b + (k >> 4));
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Blocks>
HIPKILN_INLINE void finish(Floats<2> (&d)[Blocks][2]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  HIPKILN_UNROLL
  for (int i = 0; i < Blocks; ++i) asm volatile("" : HIPKILN_BLOCK(i));  // Holds back their uses.
}

#undef HIPKILN_BLOCK
#undef HIPKILN_BLOCKS_2
#undef HIPKILN_BLOCKS_4
#undef HIPKILN_BLOCKS_8
#undef HIPKILN_BLOCKS_16
#undef HIPKILN_D_2
#undef HIPKILN_D_4
#undef HIPKILN_D_8
#undef HIPKILN_D_16
#undef HIPKILN_WGMMA

}  // namespace hipkiln::wgmma_fp8
