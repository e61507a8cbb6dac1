// Numbers whose type, a hipkiln_float_kind, is known only at run time. Converting is a step of its
// own, since it waits for the load.
#pragma once

#include "hipkiln/float_kind.h"

namespace hipkiln {

HIPKILN_INLINE u32 load_float_bits(int kind, const u8* address) {
  if (kind == HIPKILN_KIND_FP32) return load_global<u32>(address);
  if (kind == HIPKILN_KIND_E8M0) return load_global<u8>(address);
  return load_global<u16>(address);
}

HIPKILN_INLINE float float_from(int kind, u32 bits) {
  if (kind == HIPKILN_KIND_FP32) return bit_cast<float>(bits);
  if (kind == HIPKILN_KIND_E8M0) {
    // A bare exponent. Its two ends are 2^-127 and NaN, where fp32 would read 0 and infinity.
    return bit_cast<float>(bits << 23 | u32(bits == 0 || bits == 255) << 22);
  }
  return kind == HIPKILN_KIND_FP16 ? to_float(Fp16{}, bits) : to_float(Bf16{}, bits);
}

// The rest is for fp16, bf16 and fp32.

// Adds the number at `address(j)` to each accumulator in one column of a tile.
HIPKILN_INLINE void add_stored(auto& tile, int column, int kind, auto address) {
  if (kind == HIPKILN_KIND_FP32) {
    tile.transform(column, [&](float sum, int j) { return sum + load_global<float>(address(j)); });
  } else {
    tile.transform(column, [&](float sum, int j) {
      const u16 bits = load_global<u16>(address(j));
      return sum + (kind == HIPKILN_KIND_FP16 ? to_float(Fp16{}, bits) : to_float(Bf16{}, bits));
    });
  }
}

HIPKILN_INLINE void store_float(int kind, u8* address, float value) {
  if (kind == HIPKILN_KIND_FP32) return store_global(address, value);
  const u32 pair = kind == HIPKILN_KIND_FP16 ? pack(Fp16{}, value, 0) : pack(Bf16{}, value, 0);
  store_global(address, u16(pair));
}

}  // namespace hipkiln
