// Dropout's mask: a function of the generator's state, and of each weight's indices alone.
//
// Philox gives each query's row a counter with a stride and a start of its own, which is costly but
// done once. Each key then takes one count, mixed. No lane layout is favoured, so the backward
// pass, whose lanes own keys, gets the same mask at the same price.
#pragma once

#include "hipkiln/attention/tiles.h"

namespace hipkiln::attention {

// Philox4x32-10, of Salmon, Moraes, Dror and Shaw.
HIPKILN_INLINE Words<4> philox(Words<4> counter, u32 low_key, u32 high_key) {
  HIPKILN_UNROLL
  for (int round = 0; round < 10; ++round, low_key += 0x9E3779B9, high_key += 0xBB67AE85) {
    const u64 first = u64(counter[0]) * 0xD2511F53, second = u64(counter[2]) * 0xCD9E8D57;
    counter = Words<4>{u32(second >> 32) ^ counter[1] ^ low_key, u32(second),
                       u32(first >> 32) ^ counter[3] ^ high_key, u32(first)};
  }
  return counter;
}

struct RowCounter {
  u32 stride, start;

  HIPKILN_INLINE static RowCounter of(const hipkiln_dropout& dropout, u32 sequence, Query query) {
    const auto state = [&](int i) { return load_constant<u32>(dropout.state + 4 * i); };
    const Words<4> head =
        philox(Words<4>{state(2), state(3), sequence, u32(query.head)}, state(0), state(1));
    const Words<4> row =
        philox(Words<4>{u32(query.position), 0, head[2], head[3]}, head[0], head[1]);
    return {row[0] | 1, row[1]};
  }

  // After one round of mixing, some rows would still resemble themselves at some distance.
  HIPKILN_INLINE bool keeps(u32 key, u32 threshold) const {
    u32 bits = stride * key + start;
    bits = (bits ^ bits >> 16) * 0x7FEB352D;
    bits = (bits ^ bits >> 15) * 0x346CA68B;
    return bits > threshold;
  }
};

// A score rule for a call with dropout. The output's last factor makes up for what it drops.
template <class Config, class ScoreRule>
class WithDropout : public ScoreRule {
  using T = Tiles<Config>;

 public:
  HIPKILN_INLINE WithDropout(const Args& args, const Work& work)
      : ScoreRule(args, work), threshold_(args.dropout.threshold) {
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      rows_[column] = RowCounter::of(args.dropout, work.sequence.index, work.query(T::row(column)));
    }
  }

  // Zeroes the dropped weights. The softmax must have summed them first.
  HIPKILN_INLINE void drop(typename T::Scores& weights, int first_key) const {
    const u32 lane_key = first_key + T::Mma::row(0, T::Mma::group());
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      const RowCounter row = rows_[column];
      const RowCounter from_lane_key = {row.stride, opaque(row.stride * lane_key + row.start)};
      weights.transform(column, [&](float weight, int j) {
        return from_lane_key.keeps(T::Mma::row(j, 0), threshold_) ? weight : 0;
      });
    }
  }

 private:
  u32 threshold_;
  RowCounter rows_[T::kColumns];
};

}  // namespace hipkiln::attention
