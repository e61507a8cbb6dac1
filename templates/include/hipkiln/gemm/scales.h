// The scales of FP8 that apply within the K loop. `of(m, n, panel)` is that of an element of the
// tile and a panel of the step.
#pragma once

#include "hipkiln/gemm/windows.h"

namespace hipkiln::gemm {

// The matrix instruction takes operands as they are.
struct PlainOperands {
  HIPKILN_INLINE u32 of_a(u32, u32) const { return 0; }
  HIPKILN_INLINE u32 of_b(u32, u32) const { return 0; }
};

// Scales per tensor, row or column wait for the whole sum.
struct NoPanelScales : PlainOperands {
  static constexpr bool kPerPanel = false;
  HIPKILN_INLINE float of(u32, u32, u32) const { return 1; }
};

template <class Config>
struct RowScales : NoPanelScales {
  struct Lds {};

  HIPKILN_INLINE RowScales(const Args&, const Work&, Lds&) {}
  HIPKILN_INLINE void begin_step(int) {}
  HIPKILN_INLINE void publish(int) {}
};

// The rows of b's block scales.
HIPKILN_INLINE Rows blocks_of(const Rows& n) {
  return {n.first / kPanel, ceil_div<u32>(n.end, kPanel)};
}

template <int Height, int Width>
struct FloatTable {
  static constexpr u32 kRows = Height, kColumns = Width;

  float scale[Height][Width + 1];  // The odd pitch keeps rows on different banks.

  HIPKILN_INLINE void store(u32 row, u32 column, int kind, u32 bits) {
    store_lds(&scale[row][column], float_from(kind, bits));
  }
};

template <class Config, int Height, bool KeepsRows = false>
using FloatWindow =
    ScaleWindow<FloatTable<Height, Config::kWindowScales>, Config::kThreads, KeepsRows>;

template <class Config>
struct BlockScales : PlainOperands,
                     Windows<Config, kPanel, FloatWindow<Config, Config::kTileM, Config::kGrouped>,
                             FloatWindow<Config, ceil_div(Config::kTileN, kPanel)>> {
  static constexpr bool kPerPanel = true;

  HIPKILN_INLINE BlockScales(const Args& args, const Work& work, typename BlockScales::Lds& lds)
      : BlockScales::Windows({args.a_block_scale, args.a_block_kind, work.m},
                             {work.b_scales(args), args.b_block_kind, blocks_of(work.n)}, work,
                             lds) {}

  HIPKILN_INLINE float of(u32 m, u32 n, u32 panel) const {
    return load_lds<float>(&this->lds_.a.scale[m][this->column(panel)]) *
           load_lds<float>(&this->lds_.b.scale[n / kPanel][this->column(panel)]);
  }
};

}  // namespace hipkiln::gemm
