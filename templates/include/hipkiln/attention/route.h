// Which tiles of its keys a Work takes, and in which order.
//
// A pipeline only counts: it goes through `counted_keys` a tile at a time, upwards. A route turns
// each count into the first key of a real tile, for the sources of K and V and for the score rule.
// So no pipeline has to know that tiles are skipped, or taken from the last to the first.
#pragma once

#include "hipkiln/attention/extras.h"
#include "hipkiln/attention/tiles.h"

namespace hipkiln::attention {

// The tiles that `mask` leaves. The list is their count, and then the first key of each, with
// kPartial if the mask hides some of it. A call without a mask has no lists, and takes every tile.
template <class Config>
class Listed {
  static constexpr u32 kTile = Config::kTileKv;

 public:
  static constexpr u32 kPartial = 1 << 30;

  HIPKILN_INLINE static u32* list_of(const Args& args, const hipkiln_routes& routes,
                                     const Work& work) {
    const int sequence = work.sequence.index;
    const u32 first = args.cu_seqlens_q.data
                          ? PackedTiles<Config::kTileQ>{args.cu_seqlens_q}.first_of(sequence)
                          : sequence * args.tiles;
    const u32 tile = first + u32(work.rows.begin) / Config::kTileQ;
    return routes.data +
           (u64(tile) * routes.heads + (routes.heads > 1 ? work.heads.begin : 0)) * routes.length;
  }

  HIPKILN_INLINE Listed(const Args& args, const Work& work) : begin_(work.keys.begin) {
    const hipkiln_routes routes = load_struct(extras_of(args).routes);
    const bool has_list = routes.data && work.keys.size() > 0;
    list_ = has_list ? list_of(args, routes, work) : (const u32*)args.extras;
    count_ = has_list ? load_constant<u32>(list_) : work.keys.tiles(kTile);
    listed_ = has_list ? count_ : 0;
  }

  HIPKILN_INLINE Span counted_keys() const { return {begin_, int(begin_ + count_ * kTile)}; }

  HIPKILN_INLINE u32 entry(int key) const { return entry(key, word_of(tile_of(key))); }

  HIPKILN_INLINE int operator()(int key) const { return entry(key) & ~kPartial; }

 protected:
  HIPKILN_INLINE u32 tile_of(int key) const { return u32(key - begin_) / kTile; }

  // It loads a word even without a list, since a branch here would make the loop spill.
  HIPKILN_INLINE u32 word_of(u32 tile) const {
    return load_constant<u32>(list_ + least(tile + 1, listed_));
  }

  HIPKILN_INLINE u32 entry(int key, u32 word) const {
    return listed_ ? word + u32(key - begin_) % kTile : key;
  }

 private:
  const u32* list_;
  int begin_;
  u32 count_, listed_;
};

// The same for a reader that takes the tiles in order, which never has to wait for an entry.
template <class Config>
class ListedAhead : Listed<Config> {
 public:
  HIPKILN_INLINE ListedAhead(const Args& args, const Work& work)
      : Listed<Config>(args, work), now_(this->word_of(0)), next_(now_) {}

  HIPKILN_INLINE u32 entry(int key) const {
    const u32 tile = this->tile_of(key);
    now_ = tile == tile_ ? now_ : next_;
    tile_ = tile;
    next_ = this->word_of(tile + 1);
    return Listed<Config>::entry(key, now_);
  }

 private:
  mutable u32 tile_ = 0, now_, next_;
};

// What a pipeline counts through. With a list, that is as many tiles as the list has.
template <class Config>
HIPKILN_INLINE Span counted_keys(const Args& args, const Work& work) {
  if constexpr (kIsListed<Config>) {
    const Span keys = Listed<Config>(args, work).counted_keys();
    return {keys.begin, uniform(keys.end)};
  } else {
    return work.keys;
  }
}

// A source of K or V that follows the list. MaskedScores is the score rule that does.
template <class Config, class Kv>
class ListedKv : public Kv {
 public:
  struct Location {
    int first_key;
    typename Kv::Location own;
  };

  HIPKILN_INLINE ListedKv(const Args& args, const Work& work, const hipkiln_rows& rows,
                          int head_dim)
      : Kv(args, work, rows, head_dim), route_(args, work) {}

  HIPKILN_INLINE Location locate(int counted, int row_in_tile) const {
    const int first_key = route_.entry(counted) & ~Listed<Config>::kPartial;
    return {first_key, Kv::locate(first_key, row_in_tile)};
  }

  HIPKILN_INLINE auto row(int, int row_in_tile, Location where) const {
    return Kv::row(where.first_key, row_in_tile, where.own);
  }

 private:
  ListedAhead<Config> route_;
};

// From the last tile to the first, for the reason given in steps.h. Loads run a few tiles ahead,
// and those past the end repeat the last one taken.
template <class Config>
class Mirror {
 public:
  HIPKILN_INLINE Mirror(const Args&, const Work& work)
      : begin_(work.keys.begin),
        last_(u32(work.keys.size() - 1) / Config::kTileKv * Config::kTileKv) {}

  HIPKILN_INLINE int operator()(int key) const { return begin_ + most(last_ - (key - begin_), 0); }

 private:
  int begin_, last_;
};

// A source of K or V, and a score rule, that take the tiles backwards.
template <class Config, class Kv>
class MirroredKv : public Kv {
 public:
  HIPKILN_INLINE MirroredKv(const Args& args, const Work& work, const hipkiln_rows& rows,
                            int head_dim)
      : Kv(args, work, rows, head_dim), mirror_(args, work) {}

  HIPKILN_INLINE auto locate(int counted, int row_in_tile) const {
    return Kv::locate(mirror_(counted), row_in_tile);
  }

  HIPKILN_INLINE auto row(int counted, int row_in_tile, typename Kv::Location where) const {
    return Kv::row(mirror_(counted), row_in_tile, where);
  }

 private:
  Mirror<Config> mirror_;
};

template <class Config, class Rule>
class MirroredScores : public Rule {
 public:
  HIPKILN_INLINE MirroredScores(const Args& args, const Work& work)
      : Rule(args, work), mirror_(args, work) {}

  using Scores = typename Tiles<Config>::Scores;
  HIPKILN_INLINE void apply(Scores& s, int key) const { Rule::apply(s, mirror_(key)); }
  HIPKILN_INLINE void apply_early(Scores& s, int key) const { Rule::apply_early(s, mirror_(key)); }
  HIPKILN_INLINE void apply_late(Scores& s, int key) const { Rule::apply_late(s, mirror_(key)); }

 private:
  Mirror<Config> mirror_;
};

}  // namespace hipkiln::attention
