// An instance's tiles, and the two matrix products over them.
//
// Everything is computed transposed: scores are K Q' and the output is V' P'. A lane then owns one
// query per column block throughout, so the softmax needs almost no lane exchange, and the weights
// feed the second product from the registers they were computed in.
#pragma once

#include "hipkiln/attention/work.h"
#include "hipkiln/tile/lds.h"
#include "hipkiln/tile/rows.h"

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

  using Keys = TileOfRows<Mma, Config::kTileKv, Config::kHeadDim, Config::kKeyPitch>;
  using Values = Either<
      Config::kValueBundle == 1,
      TileTransposedOnRead<Mma, Config::kTileKv, Config::kHeadDimV, Config::kValuePitch>,
      TileTransposedOnWrite<Mma, Config::kTileKv, Config::kHeadDimV, Config::kValuePitch,
                            Config::kValueBundle>>;
  using Scores = Accumulators<Mma, Config::kTileKv, kWaveRows>;
  using Output = Accumulators<Mma, kWaveDimV, kWaveRows>;

  struct Weights {
    typename Values::Depth::Slice slice[Values::Depth::kCount][kColumns];
  };

  HIPKILN_INLINE static int first_row() { return wave_index() / Config::kWavesV * kWaveRows; }
  HIPKILN_INLINE static int first_dim_v() { return wave_index() % Config::kWavesV * kWaveDimV; }

  // The row of the query tile that one of the lane's columns stands for.
  HIPKILN_INLINE static int row(int column) {
    return first_row() + column * Mma::kLines + Mma::line();
  }

  template <class Queries>
  HIPKILN_INLINE static Scores scores(const Keys& keys, const Queries& queries) {
    Scores scores = {};
    HIPKILN_UNROLL
    for (int s = 0; s < Keys::Depth::kCount; ++s) {
      typename Keys::Depth::Slice query[kColumns];
      HIPKILN_UNROLL
      for (int column = 0; column < kColumns; ++column) query[column] = queries.slice(column, s);
      HIPKILN_UNROLL
      for (int block = 0; block < Scores::kRowBlocks; ++block) {
        Mma::accumulate(scores.block[block], keys.slice(block, s), query);
      }
    }
    return scores;
  }

  // Rounds the softmax's weights to the matrix instruction's type.
  HIPKILN_INLINE static Weights round(const Scores& scores) {
    Weights weights;
    HIPKILN_UNROLL
    for (int s = 0; s < Values::Depth::kCount; ++s) {
      HIPKILN_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        weights.slice[s][column] = as_operand(s, [&](int word) {
          const auto p = [&](int i) { return scores.at(column, word * 4 / Element::kBytes + i); };
          if constexpr (Element::kBytes == 1) {
            return pack(Element{}, p(0), p(1), p(2), p(3));
          } else {
            return pack_finite(Element{}, p(0), p(1));
          }
        });
      }
    }
    return weights;
  }

  HIPKILN_INLINE static void accumulate(Output& output, const Values& values,
                                        const Weights& weights) {
    const int first_block = first_dim_v() / Mma::kLines;
    HIPKILN_UNROLL
    for (int s = 0; s < Values::Depth::kCount; ++s) {
      HIPKILN_UNROLL
      for (int block = 0; block < Output::kRowBlocks; ++block) {
        Mma::accumulate(output.block[block], values.slice(first_block + block, s), weights.slice[s]);
      }
    }
  }

 private:
  // The s-th slice of a B operand, from the lane's own words. Where both halves of the wave must
  // hold all of B, they trade words.
  template <class Word>
  HIPKILN_INLINE static auto as_operand(int s, Word word) {
    constexpr int kWords = Values::Depth::kWords;
    if constexpr (!arch::kReplicatedOperands) {
      return gather<kWords>(s, word);
    } else {
      const auto own = gather<kWords / 2>(s, word);
      Words<kWords> both;
      HIPKILN_UNROLL
      for (int i = 0; i < kWords / 2; ++i) {
        const u32 other = from_other_half(Element{}, own[i]);
        both[i] = Mma::group() ? other : own[i];
        both[i + kWords / 2] = Mma::group() ? own[i] : other;
      }
      return both;
    }
  }
};

}  // namespace hipkiln::attention
