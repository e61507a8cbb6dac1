// How scales reach the waves of warp_specialized.h. `InStage` is what travels with each stage, and
// `at(step, in_stage)` gives a multiplying wave the scales of a step.
#pragma once

#include "hipkiln/gemm/scales.h"
#include "hipkiln/nvidia/ring.h"

namespace hipkiln::gemm {

struct NothingInStage : NoPanelScales {
  template <class RowsOfA>
  HIPKILN_INLINE void copy(const Args&, const Work&, const RowsOfA&, int) {}
};

// The block scales of one stage. The lanes of one wave share out their copies.
template <class Config>
class BlocksInStage : public PlainOperands {
  static constexpr int kPanels = Config::kTileK / kPanel;
  static constexpr int kBlocks = ceil_div(Config::kTileN, kPanel);

 public:
  static constexpr bool kPerPanel = true;

  template <class RowsOfA>
  HIPKILN_INLINE void copy(const Args& args, const Work& work, const RowsOfA& rows_of_a, int step) {
    const u32 first = work.first_k / kPanel + step * kPanels, last = (args.k - 1) / kPanel;
    const auto copy_rows = [&](auto& to, const hipkiln_matrix& from, const auto& rows) {
      constexpr u32 kCount = sizeof to / sizeof(float), kRows = kCount / kPanels;
      HIPKILN_UNROLL
      for (u32 done = 0; done < kCount; done += arch::kWaveSize) {
        const u32 row = (done + lane_index()) % kRows, panel = (done + lane_index()) / kRows;
        if (panel >= kPanels) continue;
        copy_word(&to[panel][row], from.data + rows[row] * from.row_stride +
                                       least(first + panel, last) * from.column_stride);
      }
    };
    copy_rows(a_, args.a_block_scale, rows_of_a);
    copy_rows(b_, work.b_scales(args), blocks_of(work.n));
  }

  HIPKILN_INLINE float of(u32 m, u32 n, u32 panel) const {
    return load_lds<float>(&a_[panel][m]) * load_lds<float>(&b_[panel][n / kPanel]);
  }

 private:
  float a_[kPanels][Config::kTileM], b_[kPanels][kBlocks];
};

template <class InStage_>
struct Travelling {
  using InStage = InStage_;
  struct Lds {};

  HIPKILN_INLINE Travelling(const Args&, const Work&, Lds&) {}
  HIPKILN_INLINE const InStage& at(int, const InStage& in_stage) { return in_stage; }
};

template <class Config>
using RowStageScales = Travelling<NothingInStage>;
template <class Config>
using BlockStageScales = Travelling<BlocksInStage<Config>>;

}  // namespace hipkiln::gemm
