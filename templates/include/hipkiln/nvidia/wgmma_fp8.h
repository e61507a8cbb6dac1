// The FP8 GEMM's warpgroup multiply: d[64, N] = a[64, 128] b[N, 128]^T, with both operands in LDS.
#pragma once

#include "hipkiln/nvidia/wgmma.h"

namespace hipkiln {

// The place of rows of 128 bytes, laid out as one panel of a SwizzledTile.
struct Fp8Rows {
  u64 descriptor;

  HIPKILN_INLINE static Fp8Rows at(const u8* first) {
    return {((const SwizzledTile<8, 128, Fp8>*)first)->columns(0)};
  }

  HIPKILN_INLINE Fp8Rows operator+(u32 bytes) const {
    return {descriptor >> 32 << 32 | u32(descriptor) + bytes / kChunkBytes};
  }
};

template <class Tile>
HIPKILN_INLINE void start_fp8_multiply(Tile& tile, Fp8Rows a, Fp8Rows b) {
  start_multiplies<4>(tile, [&](int step) {
    const u32 done = step * kWgmmaDepth<Fp8>;
    wgmma<Fp8, false>(tile.block, (a + done).descriptor, (b + done).descriptor, step > 0);
  });
}

}  // namespace hipkiln
