// MX on both sides, for matrix instructions that apply the scales themselves.
#pragma once

#include "hipkiln/gemm/scales.h"
#include "hipkiln/tile/mma.h"

namespace hipkiln::gemm {

// Its lanes are laid out as for FP8, and a slice is one instruction.
template <int Lines, int Depth>
struct ScaledMma : Mma<Fp8, Lines, Depth> {
  static constexpr bool kTakesScales = true;

  // The s-th slice of a panel, from its words and the lane's scales of that panel.
  template <class Element, int N>
  HIPKILN_INLINE static Scaled<Element, N> operand(Words<N> slice, u32 scales, int s) {
    return {slice, scales >> s * Depth / HIPKILN_MX_BLOCK * 8};
  }

  template <class Sums, class A, class B, int Blocks>
  HIPKILN_INLINE static void accumulate(Sums (&d)[Blocks], const A& a, const B (&b)[Blocks]) {
    HIPKILN_UNROLL
    for (int i = 0; i < Blocks; ++i) d[i] = multiply(a, b[i], d[i]);
  }
};

template <int Height, int Width>
struct ByteTable {
  static constexpr u32 kRows = Height, kColumns = Width;

  alignas(4) u8 scale[Height][Width | 4];  // An odd count of words keeps rows on different banks.

  HIPKILN_INLINE void store(u32 row, u32 column, int, u32 bits) {
    store_lds(&scale[row][column], u8(bits));
  }
};

template <class Config, int Height>
using ByteWindow = ScaleWindow<ByteTable<Height, Config::kWindowScales>, Config::kThreads, true>;

// `of_a` and `of_b` give a lane's scales for one panel of the Mma::kLines rows from `first_row` on.
template <class Config>
class OperandScales
    : public Windows<Config, HIPKILN_MX_BLOCK, ByteWindow<Config, Config::kTileM>,
                     ByteWindow<Config, Config::kTileN>> {
 public:
  static constexpr bool kPerPanel = false;

  HIPKILN_INLINE OperandScales(const Args& args, const Work& work, typename OperandScales::Lds& lds)
      : OperandScales::Windows({args.a_block_scale, HIPKILN_KIND_E8M0, work.m},
                               {work.b_scales(args), HIPKILN_KIND_E8M0, work.n}, work, lds) {}

  HIPKILN_INLINE float of(u32, u32, u32) const { return 1; }

  HIPKILN_INLINE u32 of_a(u32 first_row, u32 panel) const {
    return read(this->lds_.a, first_row, panel);
  }

  HIPKILN_INLINE u32 of_b(u32 first_row, u32 panel) const {
    return read(this->lds_.b, first_row, panel);
  }

 private:
  template <class Table>
  HIPKILN_INLINE u32 read(const Table& table, u32 first_row, u32 panel) const {
    using Mma = typename Config::Mma;
    const u8* const four = &table.scale[first_row + Mma::line()][this->column(panel)];
    return scales_of_lane<Mma::kLines>(load_lds<u32>(four));
  }
};

}  // namespace hipkiln::gemm
