// MX weights with 16-bit activations. Weights stay as stored until a wave reads them from LDS, and
// then widen without their scales, which is always exact. The sum of each block's 32 products is
// scaled in fp32, so a scale need not fit the 16-bit type.
//
// Here it is b that has the scales, so the product is not transposed: a lane owns few columns.
#pragma once

#include "hipkiln/gemm/products.h"
#include "hipkiln/gemm/scales.h"

namespace hipkiln::gemm {

inline constexpr int kMxBlock = HIPKILN_MX_BLOCK;
inline constexpr int kTallTileRows = 64;  // From here on, the sums leave no registers to spare.

template <class Config, template <int, int> class Table = FloatTable, bool InRuns = false>
struct WeightScales
    : Windows<Config, kMxBlock, NoWindow,
              ScaleWindow<Table<Config::kTileN, Config::kWindowScales>, Config::kThreads,
                          !InRuns || Config::kTileM < kTallTileRows, InRuns>> {
  u32 rows, columns;  // From the tile's first to the last of its group, and of b.

  HIPKILN_INLINE WeightScales(const Args& args, const Work& work, typename WeightScales::Lds& lds)
      : WeightScales::Windows({}, {work.b_scales(args), HIPKILN_KIND_E8M0, work.n}, work, lds),
        rows(work.m.end - work.m.first),
        columns(work.n.end - work.n.first) {}

  // Whether b has any rows from n on, in that panel of the step.
  HIPKILN_INLINE bool covers(u32 n, u32 panel) const { return n < columns && this->has(panel); }

  HIPKILN_INLINE float of(u32 n, u32 panel, int block) const {
    return load_lds<float>(&this->lds_.b.scale[n][this->column(panel) + block]);
  }
};

// A choice that all the lanes share, between two ways to add to the sums.
template <class First, class Second>
HIPKILN_INLINE void either(bool takes_first, First first, Second second) {
#if HIPKILN_FAMILY_CDNA >= 4
  // Around an `else`, clang 22 would copy all the sums twice in each step of folded.h.
  if (takes_first) first();
  if (!opaque_uniform(uniform(takes_first))) second();
#else
  takes_first ? first() : second();
#endif
}

template <class Config, bool RowsInOrder = Config::A::kGroupSpacing == 1>
struct WidenedProducts : WaveRows<Config, false> {
  using Part = WavePart<Config, false>;
  using Mma = typename Config::Mma;

  // The row of a that a line of a block takes. The tensor copy's layout gives neighbouring rows the
  // same banks for 32 of K, so there neighbouring lines take rows that are four apart.
  HIPKILN_INLINE static u32 row_of(u32 line) {
    return RowsInOrder ? line : line / 2 + line % 2 * 4;
  }

  template <class Scales>
  HIPKILN_INLINE void add(const Stage<Config>& stage, const Scales& scales) {
    for_each_panel(scales, [&]<int RowBlocks>(u32 panel) HIPKILN_INLINE_LAMBDA {
      _Pragma("unroll kUnrolled")
      for (int block = 0; block < kPanel / kMxBlock; ++block) {
        add_block<RowBlocks>(stage, scales, panel, block);
        if ((block + 1) % Config::kBlocksTogether == 0) end_phase();
      }
    });
  }

 protected:
  static constexpr int kLength = kMxBlock / Mma::kOperandGroups;  // A lane's share of a block.
  using Wide = Words<kLength / 2>;

  // Tells `visit` how many blocks of rows to multiply: all, half, a quarter and so on. A tall tile
  // so widens a large group's weights once, and yet costs a small group little more than a low one.
  template <int RowBlocks = Part::Sums::kRowBlocks, class Scales, class Visit>
  HIPKILN_INLINE void with_row_blocks(const Scales& scales, Visit visit) const {
    if constexpr (RowBlocks > 1 && RowBlocks * Mma::kLines > kFewestRows) {
      constexpr int kHalf = RowBlocks / 2;
      either(
          scales.rows <= this->first_m(kHalf),
          [&]() HIPKILN_INLINE_LAMBDA { with_row_blocks<kHalf>(scales, visit); },
          [&]() HIPKILN_INLINE_LAMBDA { visit.template operator()<RowBlocks>(); });
    } else {
      visit.template operator()<RowBlocks>();
    }
  }

  // The same for each of the wave's panels of the step, but for those that lie wholly outside b.
  template <class Scales, class Visit>
  HIPKILN_INLINE void for_each_panel(const Scales& scales, Visit visit) const {
    with_row_blocks(scales, [&]<int RowBlocks>() HIPKILN_INLINE_LAMBDA {
      HIPKILN_UNROLL
      for (int p = 0; p < Part::kPanels; ++p) {
        if (!scales.covers(this->first_n, this->panel(p))) return;
        visit.template operator()<RowBlocks>(this->panel(p));
      }
    });
  }

  // The lane's share of the block that starts at k.
  template <class Tile>
  HIPKILN_INLINE static auto read(const Tile& tile, u32 first_row, u32 own, u32 k) {
    using Element = typename Tile::Element;
    constexpr int kBytes = bytes_of<Element>(kLength), kPieceBytes = least(kBytes, kChunkBytes);
    const u32 first = Mma::group() % Mma::kOperandGroups * kBytes;
    return gather<kBytes / 4>(0, [&](int piece) {
      return tile.template read<Words<kPieceBytes / 4>>(first_row, own, bytes_of<Element>(k),
                                                        first + piece * kPieceBytes);
    });
  }

  HIPKILN_INLINE auto read_a(const Stage<Config>& stage, int i, u32 k) const {
    return read(stage.a, this->first_m(i), row_of(Mma::line()), k);
  }

 private:
  static constexpr int kFewestRows = 16;
  static constexpr int kAtOnce = kBlocksPerInstruction;
  // Left alone, the compilers read a whole step ahead, and spill. Only a loop stops ptxas 13.0.
#ifdef __NVCC__
  static constexpr int kUnrolled = Config::kBlocksTogether;
#else
  static constexpr int kUnrolled = kPanel / kMxBlock;
#endif

  template <int RowBlocks, class Scales>
  HIPKILN_INLINE void add_block(const Stage<Config>& stage, const Scales& scales, u32 panel,
                                int block) {
    const u32 k = panel * kPanel + block * kMxBlock;
    Wide a[RowBlocks];
    HIPKILN_UNROLL
    for (int i = 0; i < RowBlocks; ++i) a[i] = read_a(stage, i, k);
    HIPKILN_UNROLL
    for (int first = 0; first < Part::Sums::kColumns; first += kAtOnce) {
      Wide b[kAtOnce];
      float scale[kAtOnce];
      HIPKILN_UNROLL
      for (int j = 0; j < kAtOnce; ++j) {
        const u32 n = this->first_n + (first + j) * Mma::kLines;
        b[j] = widened(read(stage.b, n, Mma::line(), k));
        scale[j] = scales.of(n + Mma::line(), panel, block);
      }
      HIPKILN_UNROLL
      for (int i = 0; i < RowBlocks; ++i) {
        Floats<Mma::kAccumulators> terms[kAtOnce] = {};
        Mma::accumulate(terms, a[i], b);
        HIPKILN_UNROLL
        for (int j = 0; j < kAtOnce; ++j) add(this->sums.block[i][first + j], terms[j], scale[j]);
      }
      if constexpr (arch::kReplicatedOperands) end_phase();
    }
  }

  template <class Block>
  HIPKILN_INLINE static void add(Block& sums, const Block& terms, float scale) {
    HIPKILN_UNROLL
    for (int e = 0; e < Mma::kAccumulators; ++e) {
      sums[e] = multiply_add(terms[e], scale, sums[e]);
      hold(float(sums[e]));
    }
  }

  template <class Narrow>
  HIPKILN_INLINE static Wide widened(const Narrow& narrow) {
    return gather<kLength / 2>(0, [&](int word) {
      if constexpr (kSame<typename Config::B::Element, Fp4>) {
        return widen_fp4(typename Mma::Element{}, narrow[word]);
      } else {
        return widen_ocp_fp8(typename Mma::Element{}, narrow[word]);
      }
    });
  }
};

}  // namespace hipkiln::gemm
