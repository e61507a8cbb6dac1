// Makes a pipeline that counts its tiles of keys upwards take them from the last to the first, for
// the reason given in steps.h. Its sources of K and V, and its score rule, must all be wrapped.
#pragma once

#include "hipkiln/attention/tiles.h"

namespace hipkiln::attention {

// From the first key of the n-th tile to that of the n-th from the end. Loads run a few tiles
// ahead, and those past the end repeat the last one taken.
template <class Config>
class Mirror {
 public:
  HIPKILN_INLINE explicit Mirror(Span keys)
      : begin_(keys.begin), last_(u32(keys.size() - 1) / Config::kTileKv * Config::kTileKv) {}

  HIPKILN_INLINE int operator()(int key) const { return begin_ + most(last_ - (key - begin_), 0); }

 private:
  int begin_, last_;
};

template <class Config, class Kv>
class BackwardKv : public Kv {
 public:
  HIPKILN_INLINE BackwardKv(const Args& args, const Work& work, const hipkiln_rows& rows,
                            int head_dim)
      : Kv(args, work, rows, head_dim), mirror_(work.keys) {}

  HIPKILN_INLINE auto locate(int first_key, int row_in_tile) const {
    return Kv::locate(mirror_(first_key), row_in_tile);
  }

  HIPKILN_INLINE auto row(int first_key, int row_in_tile, typename Kv::Location where) const {
    return Kv::row(mirror_(first_key), row_in_tile, where);
  }

 private:
  Mirror<Config> mirror_;
};

template <class Config, class Rule>
class BackwardScores : public Rule {
 public:
  HIPKILN_INLINE BackwardScores(const Args& args, const Work& work)
      : Rule(args, work), mirror_(work.keys) {}

  using Scores = typename Tiles<Config>::Scores;
  HIPKILN_INLINE void apply(Scores& s, int key) const { Rule::apply(s, mirror_(key)); }
  HIPKILN_INLINE void apply_early(Scores& s, int key) const { Rule::apply_early(s, mirror_(key)); }
  HIPKILN_INLINE void apply_late(Scores& s, int key) const { Rule::apply_late(s, mirror_(key)); }

 private:
  Mirror<Config> mirror_;
};

}  // namespace hipkiln::attention
