// The atoms of amd/wave.h and amd/convert.h, for HIP's NVIDIA platform.
#pragma once

#include "hipkiln/fp4.h"
#include "hipkiln/nvidia/primitives.h"

namespace hipkiln {

inline constexpr u32 kAllLanes = 0xFFFFFFFF;

// Unlike AMD's, this needs every lane of the wave, so `wave_index` does without it.
HIPKILN_INLINE int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

// Otherwise ptxas 13.0 reads the address of LDS from a special register, again in each loop.
template <class Layout>
HIPKILN_INLINE Layout& held_in_register(Layout& lds) {
  return *(Layout*)__cvta_shared_to_generic(u32(uniform(opaque(lds_offset(&lds)))));
}

HIPKILN_INLINE u32 workgroup_index() { return blockIdx.x; }
HIPKILN_INLINE u32 thread_index() { return threadIdx.x; }
HIPKILN_INLINE u32 lane_index() { return thread_index() % arch::kWaveSize; }
HIPKILN_INLINE u32 wave_index() { return thread_index() / arch::kWaveSize; }

template <int Lines>
HIPKILN_INLINE int matrix_line() { return lane_index() / 4; }
template <int Lines>
HIPKILN_INLINE int matrix_group() { return lane_index() % 4; }
template <int Lines>
inline constexpr int kLanesBetweenGroups = 1;
inline constexpr int kBlocksPerInstruction = 2;

template <int Mask>
HIPKILN_INLINE u32 exchange(u32 value) { return __shfl_xor_sync(kAllLanes, value, Mask); }

// True in one lane. Unlike a test of the lane's index, it leaves ptxas sure of what is uniform.
HIPKILN_INLINE bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.b32 %0, 1, 0, one; }"
               : "=r"(elected));
  return elected;
}

HIPKILN_INLINE bool any_lane(bool vote) { return __any_sync(kAllLanes, vote); }
HIPKILN_INLINE int count_lanes(bool vote) { return __popc(__ballot_sync(kAllLanes, vote)); }
HIPKILN_INLINE u32 from_lane(u32 value, int lane) { return __shfl_sync(kAllLanes, value, lane); }

template <u32 B0, u32 B1, u32 B2, u32 B3>
HIPKILN_INLINE u32 pick_bytes(u32 low, u32 high) {
  return __byte_perm(low, high, B0 | B1 << 4 | B2 << 8 | B3 << 12);
}

HIPKILN_INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

HIPKILN_INLINE float fast_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

HIPKILN_INLINE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

HIPKILN_INLINE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
HIPKILN_INLINE float larger(float a, float b) { return fmaxf(a, b); }
HIPKILN_INLINE float magnitude(float x) { return fabsf(x); }

// Of each half of two pairs, with any sign. As in `larger`, NaN loses.
HIPKILN_INLINE u32 larger_magnitudes(Bf16, u32 a, u32 b) {
  asm("max.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// The one whose Bits, `int` or `u32`, are the largest. It is one instruction. With casts outside
// the assembly, nvcc would keep a copy of each float as an integer.
template <class Bits>
HIPKILN_INLINE float largest_as(float a, float b, float c) {
#define HIPKILN_LARGEST(type)                                                         \
  asm("{ .reg .b32 a, b, c; mov.b32 a, %0; mov.b32 b, %1; mov.b32 c, %2;\n"           \
      "  max." type " a, a, b; max." type " a, a, c; mov.b32 %0, a; }"                \
      : "+f"(a) : "f"(b), "f"(c))
  if constexpr (kSame<Bits, int>) HIPKILN_LARGEST("s32");
  if constexpr (kSame<Bits, u32>) HIPKILN_LARGEST("u32");
#undef HIPKILN_LARGEST
  return a;
}

template <class... Field>
HIPKILN_INLINE void load_together(Field...) {}  // Instructions read the argument in place.

// ptxas takes no such hints.
HIPKILN_INLINE void end_phase() {}
HIPKILN_INLINE void hold(float) {}

// ptxas 13.0 widens FP8 operands to fp16 so far ahead that the longest rows spill. This stops it.
HIPKILN_INLINE void hold_back_widening() { __syncwarp(); }

HIPKILN_INLINE u32 pack(Fp16, float first, float second) {
  u32 word;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
  return word;
}

HIPKILN_INLINE u32 pack(Bf16, float first, float second) {
  u32 word;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
  return word;
}

HIPKILN_INLINE u32 pack(Fp8, float first, float second, float third, float fourth) {
  u32 word;
  asm("{ .reg .b16 low, high;\n"
      "  cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
      "  cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;\n"
      "  mov.b32 %0, {low, high}; }"
      : "=r"(word)
      : "f"(first), "f"(second), "f"(third), "f"(fourth));
  return word;
}

HIPKILN_INLINE u32 pack_saturated(Fp8, float first, float second) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
  return pair;
}

template <class Element>
HIPKILN_INLINE u32 pack_finite(Element element, float first, float second) {
  return pack(element, first, second);
}

HIPKILN_INLINE float to_float(Fp16, u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

HIPKILN_INLINE float to_float(Bf16, u16 bits) { return bit_cast<float>(u32(bits) << 16); }

template <class Element>
HIPKILN_INLINE Words<2> widen_fp8(Element, u32 word) {
  Words<2> pairs;
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;\n"
      "  cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
      : "=r"(pairs[0]), "=r"(pairs[1]) : "r"(word));
  HIPKILN_UNROLL
  for (int i = 0; i < 2; ++i) {
    if constexpr (kSame<Element, Bf16>) {
      const auto bits = [&](int at) { return bit_cast<u32>(to_float(Fp16{}, pairs[i] >> at)); };
      pairs[i] = pick_bytes<2, 3, 6, 7>(bits(0), bits(16));  // Nothing is left to round.
    }
  }
  return pairs;
}

// Here the arch's own e4m3 is OCP's.
template <class Element>
HIPKILN_INLINE Words<2> widen_ocp_fp8(Element element, u32 word) {
  return widen_fp8(element, word);
}

// Here a permutation's selectors are four bits each, just as the values are.
template <class Element>
HIPKILN_INLINE Words<4> widen_fp4(Element, u32 word) {
  const auto look_up = [](u64 table, u32 selectors) {
    u32 bytes = 0;
    if (!table) return bytes;
    // threadIdx.y is 0. Without it, ptxas 13.0 copies the constant to a register for every use.
    asm("prmt.b32 %0, %1, %2, %3;"
        : "=r"(bytes) : "r"(u32(table) + threadIdx.y), "r"(u32(table >> 32)), "r"(selectors));
    return bytes;
  };
  const u32 magnitudes = word & 0x77777777;
  const u32 signs[] = {pick_bytes<0, 4, 1, 5>(word << 4, word),
                       pick_bytes<2, 6, 3, 7>(word << 4, word)};
  Words<4> pairs;
  HIPKILN_UNROLL
  for (int i = 0; i < 2; ++i) {
    const u32 low = look_up(kFp4LowBytes<Element>, magnitudes >> 16 * i);
    const u32 high = look_up(kFp4HighBytes<Element>, magnitudes >> 16 * i) | signs[i] & kByteSigns;
    pairs[2 * i] = pick_bytes<0, 4, 1, 5>(low, high);
    pairs[2 * i + 1] = pick_bytes<2, 6, 3, 7>(low, high);
  }
  return pairs;
}

}  // namespace hipkiln
