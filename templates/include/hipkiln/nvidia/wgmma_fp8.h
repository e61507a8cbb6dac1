// The FP8 GEMM's warpgroup multiply: d[64, N] = a[64, 128] b[N, 128]^T, with both operands in LDS.
#pragma once

#include "hipkiln/nvidia/wgmma.h"

namespace hipkiln {

// `a` and `b` point at rows of 128 bytes, laid out as one panel of a SwizzledTile.
template <class Tile>
HIPKILN_INLINE void start_fp8_multiply(Tile& tile, const u8* a, const u8* b) {
  const auto columns = [](const u8* rows, int step) {
    return ((const SwizzledTile<8, 128, Fp8>*)rows)->columns(step);
  };
  start_multiplies<4>(tile, [&](int step) {
    wgmma<Fp8, false>(tile.block, columns(a, step), columns(b, step), step > 0);
  });
}

}  // namespace hipkiln
