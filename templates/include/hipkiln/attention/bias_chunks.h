// Hopper's quick way to read a 16-bit bias whose rows are aligned and have no gaps.
//
// Each wave copies its part of a tile into LDS, a step ahead. A lane needs two keys in every eight,
// but copies whole chunks of its rows, and ldmatrix shares them out.
#pragma once

#include "hipkiln/attention/steps.h"
#include "hipkiln/attention/tiles.h"
#include "hipkiln/nvidia/copies.h"

namespace hipkiln::attention {

template <class Config>
class BiasChunks {
  using T = Tiles<Config>;
  using Mma = typename T::Mma;
  static constexpr int kRunKeys = 32, kRuns = ceil_div(Config::kTileKv, kRunKeys);

 public:
  // At the start of the pipeline's LDS.
  struct Lds {
    Chunk runs[Config::kWaves][T::kColumns][kRuns][arch::kWaveSize];
  };

  HIPKILN_INLINE BiasChunks(const Args& args, const Work& work) {
    bool suits = args.bias.data && args.bias_key_stride == 2;
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      const Query query = work.query(T::row(column));
      rows_[column] = row_of(args.bias, work.sequence.index, query.position, query.head) +
                      Mma::group() * kChunkBytes;
      suits &= (u64(rows_[column]) + 2 * work.keys.begin) % kChunkBytes == 0;
    }
    last_whole_tile_ = any_lane(!suits) ? -1 : work.keys.end - kRuns * kRunKeys;
    copy(Steps<Config>(work.keys).first);
  }

  HIPKILN_INLINE ~BiasChunks() { wait_for_chunks(); }

  HIPKILN_INLINE bool has(int first_key) const {
    return 0 <= first_key && first_key <= last_whole_tile_;
  }

  // Each score times `factor`, plus its bias.
  template <class Element>
  HIPKILN_INLINE void add(typename T::Scores& scores, int first_key, float factor) const {
    if (__builtin_expect(first_key != copied_, false)) {
      wait_for_chunks();
      copy(first_key);
    }
    wait_for_chunks();
    __syncwarp();
    const u32 lane = lane_index();
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      Words<4> pairs;
      scores.transform(column, [&](float score, int j) {
        if (j % 8 == 0) pairs = load_matrices(chunk(column, j / 8, lane % 8, lane / 8));
        return score * factor + to_float(Element{}, pairs[j % 8 / 2] >> j % 2 * 16);
      });
    }
    __syncwarp();
    copy(first_key + Steps<Config>::kStride);
  }

 private:
  // A row's chunks are permuted, so that the same chunk of eight rows lies in different banks.
  HIPKILN_INLINE static Chunk* chunk(int column, int run, u32 line, u32 index) {
    return &allocate_lds<Lds>().runs[wave_index()][column][run][4 * line + (index ^ line / 2)];
  }

  HIPKILN_INLINE void copy(int first_key) const {
    copied_ = first_key;
    if (!has(first_key)) return;
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      HIPKILN_UNROLL
      for (int run = 0; run < kRuns; ++run) {
        copy_chunk(chunk(column, run, Mma::line(), Mma::group()),
                   rows_[column] + 2 * (first_key + run * kRunKeys));
      }
    }
  }

  const u8* rows_[T::kColumns];
  int last_whole_tile_;
  mutable int copied_;  // The first key of the tile that is in LDS, or on its way.
};

}  // namespace hipkiln::attention
