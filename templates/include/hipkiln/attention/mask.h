// Hides the scores of keys that a query may not see.
#pragma once

#include "hipkiln/attention/extras.h"
#include "hipkiln/attention/tiles.h"

namespace hipkiln::attention {

// Causal masks, windows, `key_spans` and the end of the keys are one thing: a query sees a span.
template <class Config>
class Mask {
  using T = Tiles<Config>;

 public:
  HIPKILN_INLINE Mask(const Args& args, const Work& work) requires (!kHasSpans<Config>)
      : Mask([&](int row) { return work.sequence.visible_keys(args, work.query(row).position); }) {}

  // With `key_spans`, any row may be the one that sees least.
  HIPKILN_INLINE Mask(const Args& args, const Work& work) requires kHasSpans<Config> {
    const hipkiln_query_lists spans = load_struct(extras_of(args).key_spans);
    Span reversed = {HIPKILN_MAX_SEQLEN, 0};  // The lowest end, and the highest begin.
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      Span keys = spanned_keys(args, spans, work.sequence, work.query(T::row(column)).position);
      keys.end = least(keys.end, work.keys.end);  // A split may then end inside a tile.
      reversed = {least(reversed.begin, keys.end), most(reversed.end, keys.begin)};
      set(column, keys);
    }
    reversed = outer_bounds(reversed);
    seen_by_all_ = {uniform(reversed.end), uniform(reversed.begin)};
  }

  // Given each row's span, whose two ends must only grow with the row.
  template <class Visible>
  HIPKILN_INLINE explicit Mask(Visible visible) {
    seen_by_all_ = {visible(T::first_row() + T::kWaveRows - 1).begin, visible(T::first_row()).end};
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) set(column, visible(T::row(column)));
  }

  HIPKILN_INLINE Span seen_by_all() const { return seen_by_all_; }

  // Whether an edge crosses the wave's part of this tile.
  HIPKILN_INLINE bool crosses(int first_key) const {
    return first_key < seen_by_all_.begin || first_key + Config::kTileKv > seen_by_all_.end;
  }

  HIPKILN_INLINE void apply(typename T::Scores& scores, int first_key,
                            float hidden = -kInfinity) const {
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) apply(scores, column, first_key, hidden);
  }

  HIPKILN_INLINE void apply(typename T::Scores& scores, int column, int first_key,
                            float hidden) const {
    const int base = opaque(first_key - first_[column]);
    scores.transform(column, [&](float score, int j) {
      return u32(base + T::Mma::row(j, 0)) < count_[column] ? score : hidden;
    });
  }

 protected:
  HIPKILN_INLINE void set(int column, Span keys) {
    first_[column] = keys.begin - T::Mma::row(0, T::Mma::fresh_group());
    count_[column] = most(keys.size(), 0);
  }

  Span seen_by_all_;
  int first_[T::kColumns];
  u32 count_[T::kColumns];
};

// The same for a pipeline with no vector register to spare: it is made anew for each tile it hides.
template <class Config>
class RemadeMask {
 public:
  HIPKILN_INLINE RemadeMask(const Args& args, const Work& work) : args_(args), work_(work) {
    const Span seen = Mask<Config>(args, work).seen_by_all();
    seen_by_all_ = {uniform(seen.begin), uniform(seen.end)};
  }

  HIPKILN_INLINE bool crosses(int first_key) const {
    return first_key < seen_by_all_.begin || first_key + Config::kTileKv > seen_by_all_.end;
  }

  HIPKILN_INLINE void apply(typename Tiles<Config>::Scores& scores, int first_key) const {
    Mask<Config>(args_, work_).apply(scores, first_key);
  }

 private:
  const Args& args_;
  const Work& work_;
  Span seen_by_all_;
};

}  // namespace hipkiln::attention
