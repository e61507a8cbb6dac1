// The even order: the keys of a whole batch, shared out equally by the lengths on the device.
//
// A tile holds all the heads that share a KV head, so K and V are read once for them. The batch's
// tiles lie end to end on a line, each as long as its steps over the keys, and every team of
// workgroups takes an equal share of the line. Where a share ends inside a tile, that tile is cut
// into pieces, which the merge kernel joins.
//
//   tiles:   | sequence 0                    | 1 | 2     | 3 | 4       |
//   shares:  | team 0      | team 1      | team 2      | team 3      |
//
// A team walks as many tiles side by side as it has members: other KV heads of the same keys, which
// are neighbours in memory, or other rows of the same head, which then find K and V in the cache.
#pragma once

#include "hipkiln/attention/order.h"
#include "hipkiln/attention/slots.h"
#include "hipkiln/tile/lanes.h"

namespace hipkiln::attention {

// Up to HIPKILN_STRIP_TILES neighbouring tiles of a sequence, for all its KV heads. They count as
// equally long, and lie on the line in bands, which have a tile for each member of a team.
template <class Config>
struct Strip {
  u32 index, tiles, steps;
  bool is_last;
  u32 pace = kEvenPace;  // How many of its steps take as long as kEvenPace usual ones.

  // In some pipelines, a tile that is at most half full is quicker, and has kHalfTilePace.
  static constexpr bool kHasPaces = requires { Config::kHalfTilePace; };
  static constexpr u32 kEvenPace = 16;

  // Past the sequence's last strip, it has no tiles. The steps only guide the cuts, and so are
  // those of about its last query, which takes no division to find.
  HIPKILN_INLINE static Strip at(const Args& args, const Sequence& sequence, u32 index) {
    const u32 queries = sequence.belongs_to_launch(args) ? sequence.queries.size() : 0;
    const int tiles_left =
        ceil_div<u32>(queries * args.group, Config::kTileQ) - index * HIPKILN_STRIP_TILES;
    const int position = least((index + 1) * args.strip_queries, queries) - 1;
    const u32 keys = most(sequence.visible_keys(args, position).size(), 1);
    Strip strip = {index, u32(most(least<int>(tiles_left, HIPKILN_STRIP_TILES), 0)),
                   ceil_div<u32>(keys, Config::kTileKv), tiles_left <= HIPKILN_STRIP_TILES};
    if constexpr (kHasPaces) {
      if (queries * args.group <= Config::kTileQ / 2) strip.pace = Config::kHalfTilePace;
    }
    return strip;
  }

  // How many of a tile's keys lie before a place in its band.
  HIPKILN_INLINE int keys_before(u32 place) const {
    return (kHasPaces ? place * pace / kEvenPace : place) * Config::kTileKv;
  }

  // How much of the line its keys take.
  HIPKILN_INLINE u32 extent() const {
    return kHasPaces ? ceil_div(steps * kEvenPace, pace) : steps;
  }

  // A tile's overhead follows its keys on the line.
  HIPKILN_INLINE u32 band_length() const { return extent() + HIPKILN_OVERHEAD_STEPS; }
  HIPKILN_INLINE u32 length(const Args& args) const {
    return tiles * args.kv_heads / args.by_team_size * band_length();
  }

  // Later tiles may be a little longer, so the members take turns at them.
  HIPKILN_INLINE Work tile(const Args& args, const Sequence& sequence, u32 band, u32 member) const {
    const u32 turn = member + band;
    const u32 place = (band - turn / args.by_team_size) * args.team_size + turn;
    const int head = place / tiles * args.group, tile = index * HIPKILN_STRIP_TILES + place % tiles;
    return Work::tile(args, sequence, {head, head + args.group}, tile * Config::kTileQ,
                      Config::kTileQ);
  }
};

// What is left of this workgroup's share. Each wave works it out for itself, a sequence to a lane.
template <class Config>
class Share {
 public:
  HIPKILN_INLINE static Share own(const Args& args) {
    u32 lengths = 0;
    for (int first = 0; first < args.batch; first += arch::kWaveSize) {
      lengths += lanes_sequence_length(reread(args), first);
    }
    const u32 line = uniform(sum_over_lanes(lengths).total);
    Share share;
    share.length_ = most(line ? (line - 1) / args.by_teams + 1 : 0, args.shortest_share);
    share.length_ = in_whole_bands(reread(args), share.length_, line);
    share.offset_ = least(Seat(args, workgroup_index()).team * share.length_, line);
    share.left_ = least(share.length_, line - share.offset_);
    leave(args, Cut{});
    return share;
  }

  HIPKILN_INLINE bool is_done() const { return left_ == 0; }

  // As much of the next tile as the share has. It has no rows if that is only overhead.
  HIPKILN_INLINE Work take(const Args& args) {
    if (strip_ == kUnknown) find_sequence(reread(args));
    const Sequence sequence = Sequence::at(args, sequence_);
    auto strip = Strip<Config>::at(args, sequence, strip_);
    while (offset_ >= strip.length(args)) {
      offset_ -= strip.length(args);
      strip = Strip<Config>::at(args, sequence, ++strip_);
    }

    const u32 band = offset_ / strip.band_length(), first = offset_ % strip.band_length();
    const u32 end = least(first + left_, strip.band_length());
    offset_ += end - first;
    left_ -= end - first;
    if (strip.is_last && offset_ == strip.length(args)) {
      ++sequence_;
      strip_ = kUnknown;
      offset_ = 0;
    }
    if (first >= strip.extent()) return {};

    const Seat seat(args, workgroup_index());
    Work work = strip.tile(args, sequence, band, seat.member);
    if (first == 0 && end >= strip.extent()) return work;

    const u32 before = ceil_div(first, length_);
    const u32 after = ceil_div(strip.extent() - least(end, strip.extent()), length_);
    const int first_key = work.keys.begin;
    work.keys.begin = first_key + strip.keys_before(first);
    if (after) work.keys.end = least<int>(work.keys.end, first_key + strip.keys_before(end));
    work.split = seat.first_slot(args, before) + before;
    if (before) {
      leave(args, {sequence.index, work.heads.begin, work.rows.begin, u16(before),
                   u16(before + 1 + after)});
    }
    return work;
  }

 private:
  static constexpr int kUnknown = -1;

  // Where all tiles are as long as the first, a slightly longer share needs no cut at all.
  HIPKILN_INLINE static u32 in_whole_bands(const Args& args, u32 length, u32 line) {
    const u32 band = Strip<Config>::at(args, Sequence::at(args, 0), 0).band_length();
    const u32 whole = ceil_div(length, band) * band;
    return line % band == 0 && whole - length <= length / 25 ? whole : length;
  }

  // How much of the line this lane's sequence takes.
  //
  // Give it `reread(args)`. Clang takes a field that is loaded under a lane's own branch to differ
  // from lane to lane, and would then keep the whole Work in vector registers.
  HIPKILN_INLINE static u32 lanes_sequence_length(const Args& args, int first_sequence) {
    const int index = first_sequence + opaque(thread_index()) % arch::kWaveSize;
    const Sequence sequence = Sequence::at(args, least(index, args.batch - 1));
    for (u32 length = 0, n = 0;; ++n) {
      const auto strip = Strip<Config>::at(args, sequence, n);
      length += strip.length(args);
      if (!any_lane(!strip.is_last)) return index < args.batch ? length : 0;
    }
  }

  // Moves on until the offset lies within `sequence_`.
  HIPKILN_INLINE void find_sequence(const Args& args) {
    for (;; sequence_ += arch::kWaveSize) {
      const LaneSums lengths = sum_over_lanes(lanes_sequence_length(args, sequence_));
      const u32 total = uniform(lengths.total);
      if (offset_ < total) {
        const int lane = count_lanes(lengths.before <= offset_) - 1;
        sequence_ += lane;
        strip_ = 0;
        offset_ -= from_lane(lengths.before, lane);
        return;
      }
      offset_ -= total;
    }
  }

  // Leaves a Cut for the merge kernel. Only one thread writes it, which in warp_specialized is the
  // first after those that compute.
  HIPKILN_INLINE static void leave(const Args& args, Cut cut) {
    if (opaque(thread_index()) % (Config::kWaves * arch::kWaveSize) == 0) {
      store_global(args.notes + workgroup_index() * sizeof(Cut), bit_cast<Words<4>>(cut));
    }
    end_phase();  // Else clang joins this branch with the caller's, and keeps the Work in vectors.
  }

  u32 length_ = 0, left_ = 0;
  int sequence_ = 0, strip_ = kUnknown;
  u32 offset_ = 0;  // From the start of that strip, or else sequence. It may reach past the end.
};

// Without teams, the host has fixed the splits, and a workgroup has just one.
template <class Config>
struct EvenShares {
  static constexpr bool kSplitsKeys = true, kSharesKeys = true;

  template <class Visit>
  HIPKILN_INLINE static void walk(const Args& args, Visit visit) {
    Share<Config> share;
    if (args.teams) {
      share = Share<Config>::own(args);
      if (share.is_done()) return;
    }
    do {
      const Args& fresh = reread(args);
      const Work work = fresh.teams ? share.take(fresh) : fixed_split(fresh, workgroup_index());
      if (work.rows.size() > 0) visit(work);
    } while (!share.is_done());
  }

 private:
  // Every sequence's first tile goes first. In a mixed batch the later ones are mostly empty, and
  // between the others they would leave some CUs with more work than the rest.
  HIPKILN_INLINE static Work fixed_split(const Args& args, u32 index) {
    const auto take = [&index](u32 count) {
      const int digit = index % count;
      index /= count;
      return digit;
    };
    const int head = take(args.kv_heads) * args.group;
    const u32 split = take(args.splits);
    const int sequence = take(args.batch), tile = index;

    const Work work = Work::tile(args, Sequence::at(args, sequence), {head, head + args.group},
                                 tile * Config::kTileQ, Config::kTileQ);
    return args.splits == 1 ? work : split_of<Config>(args, work, split);
  }
};

}  // namespace hipkiln::attention
