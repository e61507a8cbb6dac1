// A Mask in the fewest instructions on CDNA, where a select would have to wait for its comparison.
// It marks the keys that a lane sees in a word of bits, and then takes two instructions a score.
// It has nothing to do with the caller's `mask`, which masked_scores.h applies.
#pragma once

#include "hipkiln/attention/mask.h"

namespace hipkiln::attention {

template <class Config>
class BitMask : Mask<Config> {
  using T = Tiles<Config>;

 public:
  HIPKILN_INLINE BitMask(const Args& args, const Work& work)
      : Mask<Config>(args, work),
        whole_(most(this->seen_by_all_.size() - Config::kTileKv + 1, 0)) {}

  HIPKILN_INLINE bool crosses(int first_key) const {
    return u32(first_key - this->seen_by_all_.begin) >= whole_;
  }

  // Makes `crosses` true for every tile, if asked. That spares the loop a second condition.
  HIPKILN_INLINE void cross_all(bool asked) { whole_ = uniform(asked ? 0 : whole_); }

  HIPKILN_INLINE void apply(typename T::Scores& scores, int first_key) const {
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      const int begin = opaque(this->first_[column]) - first_key;
      const int end = begin + this->count_[column];
      scores.transform(column, [&](float score, int j) {
        const int row = T::Mma::row(j, 0), place = row % 32, first = row - place;
        const u32 keep = spread_bit(bits_from(begin - first) & ~bits_from(end - first), place);
        // With small blocks, clang would otherwise copy the scores of unmasked tiles too.
        const u32 bits = bit_cast<u32>(T::Mma::kLines == 16 ? opaque(score) : score);
        return bit_cast<float>((bits & keep) | (bit_cast<u32>(-kInfinity) & ~keep));
      });
    }
  }

 private:
  HIPKILN_INLINE static u32 bits_from(int bit) { return ~u64(0) << least(most(bit, 0), 32); }

  u32 whole_;  // How many first keys give a tile that all of the wave's queries see whole.
};

}  // namespace hipkiln::attention
