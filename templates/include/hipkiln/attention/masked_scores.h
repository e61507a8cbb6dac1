// A score rule for an instance that serves `mask`. Only a tile that the mask cuts reads its bits.
#pragma once

#include "hipkiln/attention/route.h"

namespace hipkiln::attention {

// It must be given every tile, in order: it fetches each one's entry of the route a step ahead.
template <class Config, class Rule>
class MaskedScores : public Rule {
  using T = Tiles<Config>;
  using Scores = typename T::Scores;
  using Route = Listed<Config>;
  struct Unlisted {
    HIPKILN_INLINE Unlisted(const Args& args, const Work& work) {
      const hipkiln_bit_mask mask = load_struct(extras_of(args).mask);
      first_masked =
          mask.rows.data ? work.sequence.keys.size() - mask.keys : 2 * HIPKILN_MAX_SEQLEN;
    }
    HIPKILN_INLINE u32 entry(int key) const {
      return key + Config::kTileKv > first_masked ? key | Route::kPartial : key;
    }
    int first_masked;
  };

 public:
  HIPKILN_INLINE MaskedScores(const Args& args, const Work& work)
      : Rule(args, work), args_(args), work_(work), route_(args, work) {
    next_ = route_.entry(work.keys.begin);
  }

  HIPKILN_INLINE void apply(Scores& scores, int counted) const {
    const u32 entry = uniform(next_);
    next_ = route_.entry(counted + Config::kTileKv);
    first_key_ = entry & ~Route::kPartial;
    Rule::apply(scores, first_key_);
    if (__builtin_expect(entry & Route::kPartial, false)) hide(scores);
  }

  HIPKILN_INLINE void apply_early(Scores& scores, int counted) const { apply(scores, counted); }
  HIPKILN_INLINE void apply_late(Scores&, int) const {}

  HIPKILN_INLINE void drop(Scores& weights, int) const { Rule::drop(weights, first_key_); }

 private:
  HIPKILN_INLINE void hide(Scores& scores) const {
    const hipkiln_bit_mask mask = load_struct(extras_of(reread(args_)).mask);
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      const u8* const row = mask_row(mask, work_.sequence, work_.query(opaque(T::row(column))));
      const int lane_key = first_key_ + T::Mma::row(0, T::Mma::fresh_group());
      const MaskBits<Config::kTileKv> bits(mask, row, work_.sequence, lane_key);
      scores.transform(column, [&](float score, int j) {
        return bits.has(T::Mma::row(j, 0)) ? score : -kInfinity;
      });
    }
  }

  const Args& args_;
  const Work& work_;
  Either<kIsListed<Config>, Route, Unlisted> route_;
  mutable u32 next_;
  mutable int first_key_;
};

}  // namespace hipkiln::attention
