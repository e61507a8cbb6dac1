// How an instance's tiles are shared out among its waves and lanes.
//
// Everything is computed transposed: scores are K Q' and the output is V' P'. A lane then owns one
// query per column block throughout, so the softmax needs almost no lane exchange, and the weights
// feed the second product from the registers they were computed in.
#pragma once

#include "hipkiln/attention/work.h"
#include "hipkiln/tile/mma.h"

namespace hipkiln::attention {

// Waves share out the tile's queries. Where a wave cannot hold a whole output row, kWavesV of them
// take the same queries, each with part of V's columns.
template <class Config>
struct Tiles {
  using Mma = typename Config::Mma;
  using Element = typename Mma::Element;
  static constexpr int kThreads = Config::kWaves * arch::kWaveSize;
  static constexpr int kWaveRows = Config::kTileQ * Config::kWavesV / Config::kWaves;
  static constexpr int kWaveDimV = Config::kHeadDimV / Config::kWavesV;
  static constexpr int kColumns = kWaveRows / Mma::kLines;

  using Scores = Accumulators<Mma, Config::kTileKv, kWaveRows>;
  using Output = Accumulators<Mma, kWaveDimV, kWaveRows>;

  // Those waves are neighbours, unless each part belongs to a warpgroup.
  static constexpr bool kPartsByWarpgroup = requires { Config::kPartsByWarpgroup; };
  static constexpr u32 kWavesQ = Config::kWaves / Config::kWavesV;

  HIPKILN_INLINE static int part() {
    return (kPartsByWarpgroup ? wave_index() / kWavesQ : wave_index()) % Config::kWavesV;
  }
  HIPKILN_INLINE static int first_row() {
    const u32 wave = wave_index();
    return (kPartsByWarpgroup ? wave % kWavesQ : wave / Config::kWavesV) * kWaveRows;
  }
  HIPKILN_INLINE static int first_dim_v() { return u32(part()) * kWaveDimV; }

  // The row of the query tile that one of the lane's columns stands for.
  HIPKILN_INLINE static int row(int column) {
    return first_row() + column * Mma::kLines + Mma::fresh_line();
  }
};

}  // namespace hipkiln::attention
