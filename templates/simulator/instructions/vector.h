// The vector ALU, within a lane. A `bool` is the lane's bit of a mask, and so is a result's flag.
#pragma once

#include "simulator/arithmetic.h"

namespace hipkiln::simulator {

#define COMPARE_AS(T, name, result) {"v_cmp_" #name "_" #T, each<[](T a, T b) { return result; }>}
#define COMPARE(...)                                                                          \
  COMPARE_AS(i16, __VA_ARGS__), COMPARE_AS(i32, __VA_ARGS__), COMPARE_AS(i64, __VA_ARGS__),   \
  COMPARE_AS(u16, __VA_ARGS__), COMPARE_AS(u32, __VA_ARGS__), COMPARE_AS(u64, __VA_ARGS__)
#define COMPARE_FLOATS(name, opposite, result)                         \
  COMPARE_AS(f16, name, result), COMPARE_AS(f16, opposite, !(result)), \
  COMPARE_AS(f32, name, result), COMPARE_AS(f32, opposite, !(result)), \
  COMPARE_AS(f64, name, result), COMPARE_AS(f64, opposite, !(result))

#define ORDER(T)                                                                     \
  {"v_min_" #T, each<[](T a, T b) { return least(a, b); }>},                         \
  {"v_max_" #T, each<[](T a, T b) { return most(a, b); }>},                          \
  {"v_min3_" #T, each<[](T a, T b, T c) { return least(least(a, b), c); }>},         \
  {"v_max3_" #T, each<[](T a, T b, T c) { return most(most(a, b), c); }>},           \
  {"v_minmax_" #T, each<[](T a, T b, T c) { return most(least(a, b), c); }>},        \
  {"v_maxmin_" #T, each<[](T a, T b, T c) { return least(most(a, b), c); }>},        \
  {"v_med3_" #T, each<middle<T>>}

// Unlike in other packed instructions, `op_sel` picks the word of each of the two sources.
inline void move_pair(const Instruction& in) {
  Instruction copy = in;
  copy.operands[2].high_from_high = in.operands[2].low_from_high;
  packed<u32, [](u32 a, u32 b, u32, bool high) { return high ? b : a; }>(copy);
}

using u128 = unsigned __int128;
using i128 = __int128;

inline constexpr Meaning kVectorInstructions[] = {
  {"v_mov_b16", each<[](u16 a) { return a; }>},
  {"v_mov_b32 v_accvgpr_mov_b32 v_accvgpr_read_b32 v_accvgpr_write_b32",
   each<[](u32 a) { return a; }>},
  {"v_mov_b64", each<[](u64 a) { return a; }>},
  {"v_cndmask_b16", each<[](u16 a, u16 b, bool c) { return c ? b : a; }>},
  {"v_cndmask_b32", each<[](u32 a, u32 b, bool c) { return c ? b : a; }>},

  {"v_add_u32 v_add_i32 v_add_nc_u32 v_add_nc_i32", each<[](u32 a, u32 b) { return a + b; }>},
  {"v_sub_u32 v_sub_i32 v_sub_nc_u32 v_sub_nc_i32", each<[](u32 a, u32 b) { return a - b; }>},
  {"v_subrev_u32 v_subrev_nc_u32", each<[](u32 a, u32 b) { return b - a; }>},
  {"v_add_u32:clamp v_add_nc_u32:clamp", each<[](u32 a, u32 b) { return a + least(b, ~a); }>},
  {"v_sub_u32:clamp v_sub_nc_u32:clamp", each<[](u32 a, u32 b) { return a - least(a, b); }>},
  {"v_subrev_u32:clamp v_subrev_nc_u32:clamp", each<[](u32 a, u32 b) { return b - least(a, b); }>},
  {"v_add_u16 v_add_nc_u16", each<[](u16 a, u16 b) { return u16(a + b); }>},
  {"v_sub_u16 v_sub_nc_u16", each<[](u16 a, u16 b) { return u16(a - b); }>},
  {"v_add_nc_u64", each<[](u64 a, u64 b) { return a + b; }>},
  {"v_sub_nc_u64", each<[](u64 a, u64 b) { return a - b; }>},
  {"v_add_co_u32", each<[](u32 a, u32 b) { return carried(u64(a) + b); }>},
  {"v_sub_co_u32", each<[](u32 a, u32 b) { return carried(u64(a) - b); }>},
  {"v_subrev_co_u32", each<[](u32 a, u32 b) { return carried(u64(b) - a); }>},
  {"v_addc_co_u32 v_add_co_ci_u32",
   each<[](u32 a, u32 b, bool c) { return carried(u64(a) + b + c); }>},
  {"v_subb_co_u32 v_sub_co_ci_u32",
   each<[](u32 a, u32 b, bool c) { return carried(u64(a) - b - c); }>},
  {"v_subbrev_co_u32 v_subrev_co_ci_u32",
   each<[](u32 a, u32 b, bool c) { return carried(u64(b) - a - c); }>},
  {"v_add3_u32", each<[](u32 a, u32 b, u32 c) { return a + b + c; }>},
  {"v_xad_u32", each<[](u32 a, u32 b, u32 c) { return (a ^ b) + c; }>},
  {"v_add_lshl_u32", each<[](u32 a, u32 b, u32 c) { return (a + b) << c % 32; }>},
  {"v_lshl_add_u32", each<[](u32 a, u32 b, u32 c) { return (a << b % 32) + c; }>},
  {"v_lshl_add_u64", each<[](u64 a, u32 b, u64 c) { return (a << b % 8) + c; }>},

  {"v_mul_lo_u16", each<[](u16 a, u16 b) { return u16(u32(a) * b); }>},
  {"v_mul_lo_u32", each<[](u32 a, u32 b) { return a * b; }>},
  {"v_mul_u64", each<[](u64 a, u64 b) { return a * b; }>},
  {"v_mul_hi_u32", each<[](u32 a, u32 b) { return u32(u64(a) * b >> 32); }>},
  {"v_mul_hi_i32", each<[](i32 a, i32 b) { return i32(i64(a) * b >> 32); }>},
  {"v_mul_u32_u24", each<[](u32 a, u32 b) { return u24(a) * u24(b); }>},
  {"v_mul_i32_i24", each<[](u32 a, u32 b) { return u32(i24(a) * i24(b)); }>},
  {"v_mul_hi_u32_u24", each<[](u32 a, u32 b) { return u32(u64(u24(a)) * u24(b) >> 32); }>},
  {"v_mul_hi_i32_i24", each<[](u32 a, u32 b) { return u32(i24(a) * i24(b) >> 32); }>},
  {"v_mad_u32", each<[](u32 a, u32 b, u32 c) { return a * b + c; }>},
  {"v_mad_u16", each<[](u16 a, u16 b, u16 c) { return Half<0>{u16(u32(a) * b + c)}; }>},
  {"v_mad_u32_u16", each<[](u16 a, u16 b, u32 c) { return u32(a) * b + c; }>},
  {"v_mad_u32_u24", each<[](u32 a, u32 b, u32 c) { return u24(a) * u24(b) + c; }>},
  {"v_mad_i32_i24", each<[](u32 a, u32 b, u32 c) { return u32(i24(a) * i24(b) + c); }>},
  {"v_mad_nc_u64_u32", each<[](u32 a, u32 b, u64 c) { return u64(a) * b + c; }>},
  {"v_mad_nc_i64_i32", each<[](i32 a, i32 b, u64 c) { return i64(a) * b + c; }>},
  {"v_mad_u64_u32 v_mad_co_u64_u32",
   each<[](u32 a, u32 b, u64 c) { return carried_past_64(u128(a) * b + c); }>},
  {"v_mad_i64_i32 v_mad_co_i64_i32",
   each<[](i32 a, i32 b, i64 c) { return carried_past_64(i128(a) * b + c); }>},
  ORDER(i32),
  ORDER(u32),
  {"v_min_u16", each<least<u16>>},
  {"v_max_u16", each<most<u16>>},
  {"v_add_min_i32",
   each<[](i32 a, i32 b, i32 c) { return least(__builtin_elementwise_add_sat(a, b), c); }>},
  {"v_add_max_i32",
   each<[](i32 a, i32 b, i32 c) { return most(__builtin_elementwise_add_sat(a, b), c); }>},
  {"v_add_min_u32",
   each<[](u32 a, u32 b, u32 c) { return least(__builtin_elementwise_add_sat(a, b), c); }>},
  {"v_add_max_u32",
   each<[](u32 a, u32 b, u32 c) { return most(__builtin_elementwise_add_sat(a, b), c); }>},

  {"v_not_b32", each<[](u32 a) { return ~a; }>},
  {"v_and_b32", each<[](u32 a, u32 b) { return a & b; }>},
  {"v_or_b32", each<[](u32 a, u32 b) { return a | b; }>},
  {"v_xor_b32", each<[](u32 a, u32 b) { return a ^ b; }>},
  {"v_xnor_b32", each<[](u32 a, u32 b) { return ~(a ^ b); }>},
  {"v_and_b16", each<[](u16 a, u16 b) { return u16(a & b); }>},
  {"v_or_b16", each<[](u16 a, u16 b) { return u16(a | b); }>},
  {"v_xor_b16", each<[](u16 a, u16 b) { return u16(a ^ b); }>},
  {"v_or3_b32", each<[](u32 a, u32 b, u32 c) { return a | b | c; }>},
  {"v_xor3_b32", each<[](u32 a, u32 b, u32 c) { return a ^ b ^ c; }>},
  {"v_and_or_b32", each<[](u32 a, u32 b, u32 c) { return (a & b) | c; }>},
  {"v_bfi_b32", each<[](u32 a, u32 b, u32 c) { return (a & b) | (~a & c); }>},
  {"v_bitop3_b32 v_bitop2_b32", each<by_truth_table>},
  {"v_bitop3_b16",
   each<[](u16 a, u16 b, u16 c, TruthTable t) {
     return Half<0>{u16(by_truth_table(a, b, c, t))};
   }>},
  {"v_lshl_or_b32", each<[](u32 a, u32 b, u32 c) { return a << b % 32 | c; }>},
  {"v_lshlrev_b16", each<[](u16 a, u16 b) { return u16(b << a % 16); }>},
  {"v_lshlrev_b32", each<[](u32 a, u32 b) { return b << a % 32; }>},
  {"v_lshlrev_b64", each<[](u32 a, u64 b) { return b << a % 64; }>},
  {"v_lshrrev_b16", each<[](u16 a, u16 b) { return u16(b >> a % 16); }>},
  {"v_lshrrev_b32", each<[](u32 a, u32 b) { return b >> a % 32; }>},
  {"v_lshrrev_b64", each<[](u32 a, u64 b) { return b >> a % 64; }>},
  {"v_ashrrev_i16", each<[](u16 a, i16 b) { return i16(b >> a % 16); }>},
  {"v_ashrrev_i32", each<[](u32 a, i32 b) { return b >> a % 32; }>},
  {"v_ashrrev_i64", each<[](u32 a, i64 b) { return b >> a % 64; }>},
  {"v_bfe_u32", each<[](u32 a, u32 b, u32 c) { return field(a, b, c % 32); }>},
  {"v_bfe_i32", each<[](i32 a, u32 b, u32 c) { return signed_field(a, b, c % 32); }>},
  {"v_bfm_b32", each<[](u32 a, u32 b) { return ones(a % 32) << b % 32; }>},
  {"v_bfrev_b32", each<[](u32 a) { return __builtin_bitreverse32(a); }>},
  {"v_alignbit_b32", each<[](u32 a, u32 b, u32 c) { return u32((u64(a) << 32 | b) >> c % 32); }>},
  {"v_alignbyte_b32",
   each<[](u32 a, u32 b, u32 c) { return u32((u64(a) << 32 | b) >> c % 4 * 8); }>},
  {"v_perm_b32", each<permute_bytes>},
  {"v_pack_b32_f16", each<pair>},
  {"v_bcnt_u32_b32", each<[](u32 a, u32 b) { return __builtin_popcount(a) + b; }>},
  {"v_ffbh_u32 v_clz_i32_u32", each<leading_zeros>},
  {"v_ffbl_b32 v_ctz_i32_b32", each<[](u32 a) { return trailing_zeros(a); }>},
  {"v_mbcnt_lo_u32_b32", each<[](u32 a, u32 b, LaneIndex i) { return bits_below(a, i) + b; }>},
  {"v_mbcnt_hi_u32_b32", each<[](u32 a, u32 b, LaneIndex i) { return bits_below(a, i - 32) + b; }>},

  COMPARE(eq, a == b),
  COMPARE(ne, a != b),
  COMPARE(lt, a < b),
  COMPARE(le, a <= b),
  COMPARE(gt, a > b),
  COMPARE(ge, a >= b),
  COMPARE_FLOATS(eq, neq, a == b),
  COMPARE_FLOATS(lg, nlg, a < b || a > b),
  COMPARE_FLOATS(lt, nlt, a < b),
  COMPARE_FLOATS(le, nle, a <= b),
  COMPARE_FLOATS(gt, ngt, a > b),
  COMPARE_FLOATS(ge, nge, a >= b),
  COMPARE_FLOATS(o, u, a == a && b == b),
  {"v_cmp_class_f32", each<in_class>},

  {"v_add_f32", each<[](f32 a, f32 b) { return a + b; }>},
  {"v_sub_f32", each<[](f32 a, f32 b) { return a - b; }>},
  {"v_subrev_f32", each<[](f32 a, f32 b) { return b - a; }>},
  {"v_mul_f32", each<[](f32 a, f32 b) { return a * b; }>},
  {"v_fma_f32 v_fmaak_f32 v_fmamk_f32", each<[](f32 a, f32 b, f32 c) { return fma(a, b, c); }>},
  {"v_mad_f32 v_madak_f32 v_madmk_f32", each<unfused>},
  {"v_mac_f32", each<[](f32 d, f32 a, f32 b) { return unfused(a, b, d); }, kReadsItsResult>},
  {"v_fmac_f32", each<[](f32 d, f32 a, f32 b) { return fma(a, b, d); }, kReadsItsResult>},
  {"v_fma_mix_f32", each<[](Mixed a, Mixed b, Mixed c) { return fma(a, b, c); }>},
  {"v_fma_mix_f32_bf16",
   each<[](MixedBf16 a, MixedBf16 b, MixedBf16 c) { return fma(Mixed(a), Mixed(b), Mixed(c)); }>},
  {"v_fma_mixlo_f16",
   each<[](Mixed a, Mixed b, Mixed c) { return Half<0>{to_fp16(fma(a, b, c))}; }>},
  {"v_fma_mixhi_f16",
   each<[](Mixed a, Mixed b, Mixed c) { return Half<16>{to_fp16(fma(a, b, c))}; }>},
  {"v_pk_add_f32", packed<f32, [](f32 a, f32 b, f32, bool) { return a + b; }>},
  {"v_pk_mul_f32", packed<f32, [](f32 a, f32 b, f32, bool) { return a * b; }>},
  {"v_pk_fma_f32", packed<f32, [](f32 a, f32 b, f32 c, bool) { return fma(a, b, c); }>},
  {"v_pk_mov_b32", move_pair},
  {"v_max_f32 v_max_num_f32", each<larger>},
  {"v_min_f32 v_min_num_f32", each<smaller>},
  {"v_max3_f32 v_max3_num_f32", each<[](f32 a, f32 b, f32 c) { return larger(larger(a, b), c); }>},
  {"v_min3_f32 v_min3_num_f32",
   each<[](f32 a, f32 b, f32 c) { return smaller(smaller(a, b), c); }>},
  {"v_med3_f32 v_med3_num_f32", each<median>},
  {"v_maximum_f32", each<larger_or_nan>},
  {"v_maximum3_f32",
   each<[](f32 a, f32 b, f32 c) { return larger_or_nan(larger_or_nan(a, b), c); }>},
  {"v_floor_f32", each<[](f32 a) { return __builtin_floorf(a); }>},
  {"v_ceil_f32", each<[](f32 a) { return __builtin_ceilf(a); }>},
  {"v_trunc_f32", each<[](f32 a) { return __builtin_truncf(a); }>},
  {"v_rndne_f32", each<[](f32 a) { return __builtin_rintf(a); }>},
  {"v_ldexp_f32", each<[](f32 a, i32 b) { return __builtin_ldexpf(a, b); }>},
  {"v_exp_f32", each<emulator::exp2>},
  {"v_log_f32", each<emulator::log2>},
  {"v_rcp_f32 v_rcp_iflag_f32", each<reciprocal>},
  {"v_sqrt_f32", each<root>},
  {"v_rsq_f32", each<[](f32 a) { return 1 / root(a); }>},
  {"v_sin_f32", each<[](f32 a) { return f32(__builtin_sin(turns(a))); }>},
  {"v_cos_f32", each<[](f32 a) { return f32(__builtin_cos(turns(a))); }>},
  {"v_fract_f32", each<[](f32 a) { return least(0x1.fffffep-1f, a - __builtin_floorf(a)); }>},
  {"v_frexp_mant_f32", each<[](f32 a) { return __builtin_ldexpf(a, -binary_exponent(a)); }>},
  {"v_frexp_exp_i32_f32", each<binary_exponent>},
  {"v_div_scale_f32", each<scaled_for_division>},
  {"v_div_fmas_f32", each<rescaled_fma>},
  {"v_div_fixup_f32", each<fixed_quotient>},

  {"v_add_f16", each<[](f16 a, f16 b) { return f16(a + b); }>},
  {"v_sub_f16", each<[](f16 a, f16 b) { return f16(a - b); }>},
  {"v_subrev_f16", each<[](f16 a, f16 b) { return f16(b - a); }>},
  {"v_mul_f16", each<[](f16 a, f16 b) { return f16(a * b); }>},
  {"v_fma_f16 v_fmaak_f16 v_fmamk_f16",
   each<[](f16 a, f16 b, f16 c) { return Half<0>{u16(to_bits(fma(a, b, c)))}; }>},
  {"v_fmac_f16", each<[](f16 d, f16 a, f16 b) { return fma(a, b, d); }, kReadsItsResult>},
  {"v_max_f16 v_max_num_f16", each<[](f16 a, f16 b) { return f16(larger(a, b)); }>},
  {"v_min_f16 v_min_num_f16", each<[](f16 a, f16 b) { return f16(smaller(a, b)); }>},
  {"v_pk_add_f16", packed<f16, [](f16 a, f16 b, f16, bool) { return a + b; }>},
  {"v_pk_mul_f16", packed<f16, [](f16 a, f16 b, f16, bool) { return a * b; }>},
  {"v_pk_fma_f16", packed<f16, [](f16 a, f16 b, f16 c, bool) { return fma(a, b, c); }>},
  {"v_pk_max_f16 v_pk_max_num_f16",
   packed<f16, [](f16 a, f16 b, f16, bool) { return larger(a, b); }>},
  {"v_pk_min_f16 v_pk_min_num_f16",
   packed<f16, [](f16 a, f16 b, f16, bool) { return smaller(a, b); }>},
  {"v_pk_add_u16", packed<u16, [](u16 a, u16 b, u16, bool) { return a + b; }>},
  {"v_add_f64", each<[](f64 a, f64 b) { return a + b; }>},
  {"v_mul_f64", each<[](f64 a, f64 b) { return a * b; }>},
  {"v_fma_f64 v_fmaak_f64 v_fmamk_f64", each<[](f64 a, f64 b, f64 c) { return fma(a, b, c); }>},
  {"v_fmac_f64", each<[](f64 d, f64 a, f64 b) { return fma(a, b, d); }, kReadsItsResult>},

  {"v_cvt_f32_i32", each<[](i32 a) { return f32(a); }>},
  {"v_cvt_f32_u32", each<[](u32 a) { return f32(a); }>},
  {"v_cvt_f32_ubyte0", each<[](u32 a) { return f32(u8(a)); }>},
  {"v_cvt_f32_ubyte1", each<[](u32 a) { return f32(u8(a >> 8)); }>},
  {"v_cvt_f32_ubyte2", each<[](u32 a) { return f32(u8(a >> 16)); }>},
  {"v_cvt_f32_ubyte3", each<[](u32 a) { return f32(a >> 24); }>},
  {"v_cvt_f64_i32", each<[](i32 a) { return f64(a); }>},
  {"v_cvt_f64_u32", each<[](u32 a) { return f64(a); }>},
  {"v_cvt_f64_f32", each<[](f32 a) { return f64(a); }>},
  {"v_cvt_f32_f64", each<[](f64 a) { return f32(a); }>},
  {"v_cvt_i32_f32", each<to_i32>},
  {"v_cvt_u32_f32", each<to_u32>},
  {"v_cvt_u32_u16", each<[](u16 a) { return u32(a); }>},
  {"v_cvt_f32_f16", each<[](f16 a) { return f32(a); }>},
  {"v_cvt_f32_bf16", each<[](u16 a) { return pair(0, a); }>},
  {"v_cvt_f32_fp8", each<[](u8 a) { return from_fp8(a, fp8()); }>},
  {"v_cvt_pk_f32_fp8", each<from_fp8_pair>},
  {"v_cvt_f16_f32", each<to_fp16>},
  {"v_cvt_pk_f16_f32", each<[](f32 a, f32 b) { return pair(to_fp16(a), to_fp16(b)); }>},
  {"v_cvt_pkrtz_f16_f32 v_cvt_pk_rtz_f16_f32", each<to_fp16_pair_toward_zero>},
  {"v_cvt_pk_bf16_f32", each<[](f32 a, f32 b) { return pair(to_bf16(a), to_bf16(b)); }>},
  {"v_cvt_pk_fp8_f32", each<to_fp8_pair>},
  {"v_cvt_scalef32_pk_f16_fp4", each<to_scaled_pair<f16, Format::kFp4>>},
  {"v_cvt_scalef32_pk_bf16_fp4", each<to_scaled_pair<__bf16, Format::kFp4>>},
  {"v_cvt_scalef32_pk_bf16_fp8", each<to_scaled_pair<__bf16, Format::kFp8Ocp>>},
};

#undef COMPARE_AS
#undef COMPARE
#undef COMPARE_FLOATS
#undef ORDER

}  // namespace hipkiln::simulator
