// The matrix builtins of each arch, on fp16, bf16, e4m3 and e2m1. See tests/data/layouts.
#pragma once

#include "emulator/builtins/arithmetic.h"
#include "emulator/builtins/constants.h"
#include "emulator/calls.h"

namespace hipkiln::emulator {

template <int N>
using Halves = Vec<_Float16, N>;
template <int N>
using Bfloats = Vec<__bf16, N>;
template <int N>
using Shorts = Vec<short, N>;
template <int N>
using Ints = Vec<int, N>;

// The format of an f8f6f4 instruction's operand.
struct MatrixFormat {
  Format format;
  consteval MatrixFormat(int code) : format(code == 4 ? Format::kFp4 : Format::kFp8Ocp) {
    if (code != 0 && code != 4) only_e4m3_and_e2m1_are_emulated();
  }
  static void only_e4m3_and_e2m1_are_emulated();
};

// The body of a builtin whose parameters are a, b, c and site.
#define HIPKILN_MULTIPLY(...)                                   \
  static constexpr MatrixInstruction kInstruction{__VA_ARGS__}; \
  multiply(kInstruction, &a, &b, &c, site);                     \
  return c;

#define HIPKILN_MFMA(name, Operand, format, rows, depth, operand_run)                           \
  inline auto __builtin_amdgcn_mfma_f32_##name(Operand a, Operand b, Floats<rows * rows / 64> c, \
                                               Zero, Zero, Zero, Site site = {}) {              \
    HIPKILN_MULTIPLY(format, rows, depth, operand_run, 4, arch::kMatrixFlushesDenormals)        \
  }

// Two scales that are both the constant 0 select the unscaled instruction. Any other 0 is 2^-127.
// Scales that vary must be u32 here, which tells them from that constant.
template <class T>
concept ScaleWord = kSame<T, u32>;

#define HIPKILN_SCALED_MFMA(name, rows, depth)                                                   \
  inline auto __builtin_amdgcn_mfma_scale_f32_##name(Ints<8> a, Ints<8> b,                       \
                                                     Floats<rows * rows / 64> c, Zero, Zero,     \
                                                     Zero, Zero, Zero, Zero, Site site = {}) {   \
    HIPKILN_MULTIPLY(kFp8, rows, depth, 16, 4)                                                   \
  }                                                                                              \
  inline auto __builtin_amdgcn_mfma_scale_f32_##name(                                            \
      Ints<8> a, Ints<8> b, Floats<rows * rows / 64> c, MatrixFormat of_a, MatrixFormat of_b,    \
      Constant a_byte, ScaleWord auto a_scales, Constant b_byte, ScaleWord auto b_scales,        \
      Site site = {}) {                                                                          \
    multiply({{of_a.format, a_byte.value}, {of_b.format, b_byte.value}, rows, depth, 4}, &a, &b, \
             &c, a_scales, b_scales, site);                                                      \
    return c;                                                                                    \
  }

#define HIPKILN_WMMA(name, Operand, format, operand_run, accumulator_run)         \
  inline auto __builtin_amdgcn_wmma_f32_##name(Operand a, Operand b, Floats<8> c, \
                                               Site site = {}) {                  \
    HIPKILN_MULTIPLY(format, 16, 16, operand_run, accumulator_run)                \
  }

inline namespace builtins {

#if HIPKILN_FAMILY_CDNA
HIPKILN_MFMA(16x16x16f16, Halves<4>, Format::kFp16, 16, 16, 4)
HIPKILN_MFMA(32x32x8f16, Halves<4>, Format::kFp16, 32, 8, 4)
HIPKILN_MFMA(16x16x16bf16_1k, Shorts<4>, Format::kBf16, 16, 16, 4)
HIPKILN_MFMA(32x32x8bf16_1k, Shorts<4>, Format::kBf16, 32, 8, 4)
#endif

#if HIPKILN_FAMILY_CDNA >= 3
HIPKILN_MFMA(16x16x32_fp8_fp8, long, kFp8, 16, 32, 8)
HIPKILN_MFMA(32x32x16_fp8_fp8, long, kFp8, 32, 16, 8)
#endif

#if HIPKILN_FAMILY_CDNA >= 4
HIPKILN_MFMA(16x16x32_f16, Halves<8>, Format::kFp16, 16, 32, 8)
HIPKILN_MFMA(32x32x16_f16, Halves<8>, Format::kFp16, 32, 16, 8)
HIPKILN_MFMA(16x16x32_bf16, Bfloats<8>, Format::kBf16, 16, 32, 8)
HIPKILN_MFMA(32x32x16_bf16, Bfloats<8>, Format::kBf16, 32, 16, 8)
HIPKILN_SCALED_MFMA(16x16x128_f8f6f4, 16, 128)
HIPKILN_SCALED_MFMA(32x32x64_f8f6f4, 32, 64)
#endif

#if HIPKILN_FAMILY_RDNA3
HIPKILN_WMMA(16x16x16_f16_w32, Halves<16>, Format::kFp16, 16, 1)
HIPKILN_WMMA(16x16x16_bf16_w32, Shorts<16>, Format::kBf16, 16, 1)
#endif

#if HIPKILN_FAMILY_RDNA4
HIPKILN_WMMA(16x16x16_f16_w32_gfx12, Halves<8>, Format::kFp16, 4, 8)
HIPKILN_WMMA(16x16x16_bf16_w32_gfx12, Shorts<8>, Format::kBf16, 4, 8)
HIPKILN_WMMA(16x16x16_fp8_fp8_w32_gfx12, Ints<2>, kFp8, 8, 8)
#endif

#if HIPKILN_FAMILY_CDNA5
inline auto __builtin_amdgcn_wmma_f32_16x16x32_f16(Zero, Halves<16> a, Zero, Halves<16> b, Zero,
                                                   Floats<8> c, Zero, Zero, Site site = {}) {
  HIPKILN_MULTIPLY(Format::kFp16, 16, 32, 8, 8)
}

inline auto __builtin_amdgcn_wmma_f32_16x16x32_bf16(Zero, Bfloats<16> a, Zero, Bfloats<16> b, Zero,
                                                    Floats<8> c, Zero, Zero, Site site = {}) {
  HIPKILN_MULTIPLY(Format::kBf16, 16, 32, 8, 8)
}

inline auto __builtin_amdgcn_wmma_f32_16x16x64_fp8_fp8(Ints<8> a, Ints<8> b, Zero, Floats<8> c,
                                                       Zero, Zero, Site site = {}) {
  HIPKILN_MULTIPLY(kFp8, 16, 64, 8, 8)
}

inline auto __builtin_amdgcn_wmma_f32_16x16x128_fp8_fp8(Ints<16> a, Ints<16> b, Zero, Floats<8> c,
                                                        Zero, Zero, Site site = {}) {
  HIPKILN_MULTIPLY(kFp8, 16, 128, 16, 8)
}

inline auto __builtin_amdgcn_wmma_f32_16x16x128_f8f6f4(Zero, Ints<16> a, Zero, Ints<16> b, Zero,
                                                       Floats<8> c, Site site = {}) {
  HIPKILN_MULTIPLY(kFp8, 16, 128, 16, 8)
}

// Here a scale of 0 is always 2^-127.
inline auto __builtin_amdgcn_wmma_scale_f32_16x16x128_f8f6f4(
    MatrixFormat of_a, Ints<16> a, MatrixFormat of_b, Ints<16> b, Zero, Floats<8> c,
    Constant a_half, Zero, u32 a_scales, Constant b_half, Zero, u32 b_scales, Zero, Zero,
    Site site = {}) {
  multiply({{of_a.format, a_half.value}, {of_b.format, b_half.value}, 16, 128, 8}, &a, &b, &c,
           a_scales, b_scales, site);
  return c;
}
#endif

}  // namespace builtins
}  // namespace hipkiln::emulator

using namespace hipkiln::emulator::builtins;
