// A shorter way than widened.h, for arches that can apply a scale as they widen. While the type of
// a holds every scaled weight of a window exactly, the scales are folded into the widening, and
// products go straight to the sums. Any other window takes the way of widened.h.
#pragma once

#include "hipkiln/gemm/widened.h"
#ifdef __NVCC__
#include "hipkiln/nvidia/folding.h"
#else
#include "hipkiln/amd/folding.h"
#endif

namespace hipkiln::gemm {

// A factor is a scale in the form that the arch's widening takes.
template <class Config>
struct Factors : Folding<typename Config::A::Element, typename Config::B::Element> {
  // Whether that e8m0 byte stands for at most 2, and every weight but 0 comes out normal.
  HIPKILN_INLINE static bool can_fold(u32 scale) {
    constexpr u32 kLeastNormal = kSame<typename Config::A::Element, Fp16> ? 127 - 14 : 1;
    constexpr u32 kLeast = kLeastNormal + (kSame<typename Config::B::Element, Fp4> ? 1 : 9);
    return scale - kLeast < 129 - kLeast;
  }

  template <int Height, int Width>
  struct Table {
    static constexpr u32 kRows = Height, kColumns = Width;

    alignas(16) u32 factors[Height][Width + 4];  // Padded against bank conflicts.

    HIPKILN_INLINE void store(u32 row, u32 column, int, u32 bits) {
      store_lds(&factors[row][column], Factors::factor(bits));
    }
  };
};

// Scales whose windows are tables of factors. Each kernel has its own way to agree on `fold`.
template <class Config, class Scales>
struct FoldableScales : Scales {
  using Scales::has;
  using Scales::Scales;

  bool fold;  // In this window.

  // Of each block of the panel.
  HIPKILN_INLINE Words<4> factors(u32 n, u32 panel) const {
    return load_lds<Words<4>>(&this->lds_.b.factors[n][this->column(panel)]);
  }

  HIPKILN_INLINE float of(u32 n, u32 panel, int block) const {
    const u32 factor = load_lds<u32>(&this->lds_.b.factors[n][this->column(panel) + block]);
    return float_from(HIPKILN_KIND_E8M0, Factors<Config>::scale_in(factor));
  }

 protected:
  // Whether all the scales that this thread has loaded for the next window can be folded.
  HIPKILN_INLINE bool vote() const {
    return this->b_.all_fetched([](u32 bits) { return Factors<Config>::can_fold(bits); });
  }
};

// For baseline.h. The waves' votes cross the same barrier as the window.
template <class Config>
class FoldedScales
    : public FoldableScales<Config, WeightScales<Config, Factors<Config>::template Table>> {
  static constexpr u32 kWaves = Config::kThreads / arch::kWaveSize;

 public:
  struct Lds : FoldedScales::Windows::Lds {
    u32 vetoes[kWaves];
  };

  HIPKILN_INLINE FoldedScales(const Args& args, const Work& work, Lds& lds)
      : FoldedScales::FoldableScales(args, work, lds), vetoes_(lds.vetoes) {}

  HIPKILN_INLINE void begin_step(int step) {
    if (this->starts_window(step)) {
      const u32 veto = any_lane(!this->vote());
      if (lane_index() == 0) store_lds(vetoes_ + wave_index(), veto);
    }
    if (!this->publish(step)) return;
    lds_barrier();
    this->fold = !any_lane(load_lds<u32>(vetoes_ + lane_index() % kWaves));
  }

 private:
  u32* vetoes_;
};

template <class Config>
struct FoldedProducts : WidenedProducts<Config> {
  using Widened = WidenedProducts<Config>;
  using Mma = typename Config::Mma;
  static constexpr int kColumns = Widened::Sums::kColumns, kBlocks = kPanel / kMxBlock;

  template <class Scales>
  HIPKILN_INLINE void add(const Stage<Config>& stage, const Scales& scales) {
    either(
        !scales.fold, [&]() HIPKILN_INLINE_LAMBDA { Widened::add(stage, scales); },
        [&]() HIPKILN_INLINE_LAMBDA { add_folded(stage, scales); });
  }

 private:
  using TileB = typename Stage<Config>::B;
  using Wide = typename Widened::Wide;
  static constexpr int kWords = bytes_of<typename TileB::Element>(Widened::kLength) / 4;
  using Panel = Words<kBlocks * kWords>;  // A lane's share of each block.

  template <class Scales>
  HIPKILN_INLINE void add_folded(const Stage<Config>& stage, const Scales& scales) {
    this->for_each_panel(scales, [&]<int RowBlocks>(u32 panel) HIPKILN_INLINE_LAMBDA {
      Panel weights[kColumns];
      Words<kBlocks> factors[kColumns];
      HIPKILN_UNROLL
      for (int j = 0; j < kColumns; ++j) {
        const u32 n = this->first_n + j * Mma::kLines;
        weights[j] = read_panel(stage.b, n, panel);
        factors[j] = scales.factors(n + Mma::line(), panel);
      }
      HIPKILN_UNROLL
      for (int block = 0; block < kBlocks; ++block) {
        if (block == 2 && !scales.has(panel, block)) break;  // More tests would split up the code.
        Wide b[kColumns];
        HIPKILN_UNROLL
        for (int j = 0; j < kColumns; ++j) {
          b[j] = gather<Widened::kLength / 2>(0, [&](int word) {
            return Factors<Config>::widen(weights[j][block * kWords + word], factors[j][block]);
          });
        }
        HIPKILN_UNROLL
        for (int i = 0; i < RowBlocks; ++i) {
          const u32 k = panel * kPanel + block * kMxBlock;
          Mma::accumulate(this->sums.block[i], this->read_a(stage, i, k), b);
        }
      }
    });
  }

  HIPKILN_INLINE static Panel read_panel(const TileB& b, u32 first_row, u32 panel) {
#ifdef __NVCC__
    const u32 row = lane_index() % Mma::kLines, start = panel * TileB::kPanelBytes;
    const u32 in_line = start % TileB::kLineBytes + lane_index() / Mma::kLines * kChunkBytes;
    return load_matrices(b.line(first_row + row, start) + TileB::swizzled(row, in_line));
#else
    return gather<kBlocks * kWords>(0, [&](int block) {
      return Widened::read(b, first_row, Mma::line(), panel * kPanel + block * kMxBlock);
    });
#endif
  }
};

}  // namespace hipkiln::gemm
