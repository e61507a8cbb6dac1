// Hopper's warpgroup multiply on FP8: d[64, N] = a[64, 128] b[N, 128]^T, with both operands in LDS.
// The unit keeps only about 14 bits of a sum.
#pragma once

#include "hipkiln/nvidia/wgmma.h"

namespace hipkiln {

#define HIPKILN_FP8_BLOCK(i) "+f"(d[i][0][0]), "+f"(d[i][0][1]), "+f"(d[i][1][0]), "+f"(d[i][1][1])
#define HIPKILN_FP8_BLOCKS16(i) HIPKILN_FP8_BLOCK(i), HIPKILN_FP8_BLOCK(i + 1)
#define HIPKILN_FP8_BLOCKS32(i) HIPKILN_FP8_BLOCKS16(i), HIPKILN_FP8_BLOCKS16(i + 2)
#define HIPKILN_FP8_BLOCKS64(i) HIPKILN_FP8_BLOCKS32(i), HIPKILN_FP8_BLOCKS32(i + 4)
#define HIPKILN_FP8_BLOCKS128(i) HIPKILN_FP8_BLOCKS64(i), HIPKILN_FP8_BLOCKS64(i + 8)
#define HIPKILN_FP8_D16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define HIPKILN_FP8_D32 HIPKILN_FP8_D16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define HIPKILN_FP8_D64                                      \
  HIPKILN_FP8_D32 ", %16, %17, %18, %19, %20, %21, %22, %23" \
                  ", %24, %25, %26, %27, %28, %29, %30, %31"
#define HIPKILN_FP8_D128                                                             \
  HIPKILN_FP8_D64                                                                    \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define HIPKILN_FP8_ISSUE(n, operands)                                      \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k32.f32.e4m3.e4m3 {" \
               HIPKILN_FP8_D##n "}, " operands ", 1, 1;"                    \
               : HIPKILN_FP8_BLOCKS##n(0)                                   \
               : "l"(a), "l"(b), "n"(int(Adds)))

template <bool Adds, int Blocks>
HIPKILN_INLINE void issue_fp8_multiply(Floats<2> (&d)[Blocks][2], u64 a, u64 b) {
  static_assert(Blocks == 2 || Blocks == 4 || Blocks == 8 || Blocks == 16);
  if constexpr (Blocks == 2) HIPKILN_FP8_ISSUE(16, "%8, %9, %10");
  if constexpr (Blocks == 4) HIPKILN_FP8_ISSUE(32, "%16, %17, %18");
  if constexpr (Blocks == 8) HIPKILN_FP8_ISSUE(64, "%32, %33, %34");
  if constexpr (Blocks == 16) HIPKILN_FP8_ISSUE(128, "%64, %65, %66");
}

// `a` and `b` point at rows of 128 bytes, laid out as one panel of a SwizzledTile.
template <class Tile>
HIPKILN_INLINE void start_fp8_multiply(Tile& tile, const u8* a, const u8* b) {
  const auto columns = [](const u8* rows, int step) {
    return ((const SwizzledTile<8, 64>*)rows)->columns(step);
  };
  start_multiplies<4>(tile, [&](int step) {
    if (step == 0) issue_fp8_multiply<false>(tile.block, columns(a, step), columns(b, step));
    if (step != 0) issue_fp8_multiply<true>(tile.block, columns(a, step), columns(b, step));
  });
}

}  // namespace hipkiln
