// What one workgroup of a pass computes, and in which order.
#pragma once

#include "hipkiln/attention/extras.h"
#include "hipkiln/attention_backward/tiles.h"
#include "hipkiln/tile/lanes.h"

namespace hipkiln::attention::backward {

// The queries that see a key. As in `visible_keys`, both ends only grow with the position.
HIPKILN_INLINE Span visible_queries(const Args& args, const Sequence& sequence, int key) {
  const int aligned = key - sequence.diagonal(0), count = sequence.queries.size();
  return {key < sequence.keys.size() ? most(aligned - args.window_right, 0) : HIPKILN_MAX_SEQLEN,
          least(aligned + args.window_left + 1, count)};
}

// How many keys a sequence has room for. Those that it does not use get zero gradients.
HIPKILN_INLINE int key_room(const Args& args, const Sequence& sequence) {
  if (!args.cu_seqlens_k.data) return args.seqlen_k;
  return lookup<int>(args.cu_seqlens_k, sequence.index + 1) - sequence.keys.begin;
}

// Numbers the tiles of all the sequences, packed or not.
template <int Rows>
class TileNumbers {
 public:
  HIPKILN_INLINE TileNumbers(const hipkiln_list& cu_seqlens, int length)
      : packed_{cu_seqlens}, each_(ceil_div<u32>(length, Rows)) {}

  HIPKILN_INLINE int first_of(int sequence) const {
    return packed_.cu_seqlens.data ? packed_.first_of(sequence) : sequence * each_;
  }

  HIPKILN_INLINE int owner_of(u32 tile, int batch) const {
    return packed_.cu_seqlens.data ? packed_.owner_of(tile, batch) : tile / each_;
  }

 private:
  PackedTiles<Rows> packed_;
  u32 each_;
};

// Heads are taken a section at a time, so that what they read and sum up stays in the L2 cache.
// Within one they take turns, and the tiles that a causal mask leaves longest go first.
struct Place {
  u32 head, rank, split;
  bool ascends;

  HIPKILN_INLINE Place(const Args& args, u32 splits) {
    const u32 index = workgroup_index(), last = args.all_heads / args.section_heads - 1;
    const u32 section = least(index / (args.section_heads * args.tiles * splits), last);
    const u32 first_head = section * args.section_heads;
    const u32 heads = section == last ? args.all_heads - first_head : args.section_heads;
    const u32 in_section = index - first_head * args.tiles * splits, turn = in_section / heads;
    head = first_head + in_section - turn * heads;
    rank = turn / splits;
    split = turn - rank * splits;
    ascends = in_section / args.round % 2;
  }
};

// A set of queries or of keys, by its size and its hull, the shortest span that holds them all.
struct Positions {
  Span hull = {kNoKeys.begin, kNoKeys.end};  // A copy of the whole would be a load.
  int count = 0;

  HIPKILN_INLINE void add(const Positions& more) {
    hull = hull_of(hull, more.hull);
    count += more.count;
  }

  HIPKILN_INLINE Positions of_wave() const {
    return {outer_bounds(hull), int(sum_over_lanes(count).total)};
  }

  HIPKILN_INLINE Span if_unbroken() const { return hull.size() == count ? hull : Span{}; }
};

// The walked rows of one step: a tile of one head, from the position `first`.
struct Step {
  int first, head;
};

template <class Pass>
struct Work {
  Sequence sequence;
  int head;     // Of the own rows.
  Span own;     // Those whose gradients it stores. Empty if it has nothing to do.
  Span seen;    // Of those, the ones that it may read. Others may be NaN.
  Span walked;  // The walked rows that it may read. Its first tile starts at `begin`.
  Span heads;   // Of the walked rows.
  Span open;    // Walked rows that `mask` is known to leave open to all the own ones.
  int split, steps;
  Step first_step;
  int stride;  // From one walked tile to the next.

  Work() = default;
  HIPKILN_INLINE explicit Work(const Args& args) {
    const u32 splits = Pass::kOwnsKeys ? args.splits : 1;
    const Place place(args, splits);
    const u32 own_heads = Pass::kOwnsKeys ? args.kv_heads : args.heads;
    int index = place.head / own_heads;
    int tile = Pass::kOwnsKeys ? place.rank : args.tiles - 1 - place.rank;
    head = place.head - index * own_heads;
    const PackedTiles<Pass::kOwn> packed = {Pass::kOwnsKeys ? args.cu_seqlens_k
                                                            : args.cu_seqlens_q};
    if (packed.cu_seqlens.data) {
      index = packed.owner_of(tile, args.batch);
      tile -= packed.first_of(index);
    }
    sequence = Sequence::at(args, index);
    const int room = Pass::kOwnsKeys ? key_room(args, sequence) : sequence.queries.size();
    own = {tile * Pass::kOwn, tile < 0 ? tile * Pass::kOwn : least((tile + 1) * Pass::kOwn, room)};
    find_walk(args);
    take_share(place.split, splits, Pass::kOwnsKeys && place.ascends);
  }

  // The walked rows that an own one meets.
  HIPKILN_INLINE Span visible(const Args& args, int position) const {
    if constexpr (Pass::kOwnsKeys) return visible_queries(args, sequence, position);
    return sequence.visible_keys(args, position);
  }

  HIPKILN_INLINE bool is_open(Step step) const {
    return step.first >= open.begin && step.first + Pass::kStep <= open.end;
  }

  // Where the sequence starts along the token axis.
  HIPKILN_INLINE int own_origin() const {
    return Pass::kOwnsKeys ? sequence.keys.begin : sequence.queries.begin;
  }
  HIPKILN_INLINE int walked_origin() const {
    return Pass::kOwnsKeys ? sequence.queries.begin : sequence.keys.begin;
  }

  // Each tile goes through all the heads, and workgroups should be at the same queries together.
  // Under a causal mask, those that start together therefore go from the last tile to the first.
  // They end one by one, so those that follow them ascend. Past the end, steps stay in bounds.
  HIPKILN_INLINE Step after(Step step) const {
    const bool wraps = !Pass::kOwnsKeys || step.head + 1 == heads.end;
    const int first = step.first + (wraps ? stride : 0);
    return {u32(first - walked.begin) < u32(walked.size()) ? first : step.first,
            wraps ? heads.begin : step.head + 1};
  }

 private:
  HIPKILN_INLINE void find_walk(const Args& args) {
    seen = own, open = {};
    if constexpr (Pass::kOwnsKeys) {
      seen = {most(own.begin, sequence.visible_keys(args, 0).begin),
              least(own.end, sequence.keys.size())};
      heads = {head * args.group, (head + 1) * args.group};
    } else {
      const int kv_head = u32(head) / args.group;
      heads = {kv_head, kv_head + 1};
    }
    walked = {visible(args, seen.begin).begin, visible(args, seen.end - 1).end};
    if constexpr (kHasSpans<Pass>) {
      if (args.hulls && seen.size() > 0 && walked.size() > 0) {
        if (kHasMask<Pass> && args.cores) open = find_open(args);
        keep_within_hulls(args);
      }
    }
    if (seen.size() <= 0 || walked.size() <= 0) walked = {};
    if constexpr (Pass::kOwnsKeys) {  // The workspace has the queries in whole tiles.
      walked.begin -= u32(walked.begin) % Pass::kStep;
      if (walked.size() > 0) walked.end = rounded_end(sequence.queries.size());
    }
  }

  // Calls `visit(span, queries, is_repeat)` for the runs of queries that the workgroup meets, with
  // what outline.h has left for each. The lanes share them out, and every lane must come here.
  template <class Visit>
  HIPKILN_INLINE void for_each_run(const Args& args, const int* spans, Visit visit) const {
    constexpr int kRun = HIPKILN_EDGE_ROWS, kTile = Pass::kTileQueries;
    const int first_run =
        TileNumbers<kTile>(args.cu_seqlens_q, args.seqlen_q).first_of(sequence.index) *
        (kTile / kRun);
    const Span queries = Pass::kOwnsKeys ? walked : seen;
    const int last = (queries.end - 1) / kRun;
    _Pragma("unroll 4")
    for (int first = queries.begin / kRun; first <= last; first += arch::kWaveSize) {
      const int run = least<int>(first + lane_index(), last);
      visit(bit_cast<Span>(load_global<Words<2>>(spans + 2 * u32(first_run + run))),
            Span{run * kRun, (run + 1) * kRun}, run != int(first + lane_index()));
    }
  }

  HIPKILN_INLINE static Span in_all_lanes(Span span) {
    return {uniform(span.begin), uniform(span.end)};
  }

  HIPKILN_INLINE void keep_within_hulls(const Args& args) {
    Span& keys = Pass::kOwnsKeys ? seen : walked;
    Span found_queries = kNoKeys, found_keys = kNoKeys;
    for_each_run(args, args.hulls, [&](Span hull, Span queries, bool) {
      const Span met = {most(hull.begin, keys.begin), least(hull.end, keys.end)};
      found_keys = hull_of(found_keys, met);
      if (met.size() > 0) found_queries = hull_of(found_queries, queries);
    });
    keys = in_all_lanes(outer_bounds(found_keys));
    if constexpr (Pass::kOwnsKeys) {
      const Span found = in_all_lanes(outer_bounds(found_queries));
      walked = {most(walked.begin, found.begin), least(walked.end, found.end)};
    }
  }

  HIPKILN_INLINE Span find_open(const Args& args) const {
    if constexpr (Pass::kOwnsKeys) {
      const int end = least(own.end, sequence.keys.size());
      Positions found;
      for_each_run(args, args.cores, [&](Span core, Span queries, bool is_repeat) {
        if (core.begin > own.begin || core.end < end || is_repeat) return;
        found.add({queries, queries.size()});
      });
      return in_all_lanes(found.of_wave().if_unbroken());
    } else {
      Span reversed = kNoKeys;  // The outer bounds of reversed spans are the spans' common part.
      for_each_run(args, args.cores, [&](Span core, Span, bool) {
        reversed = {least(reversed.begin, core.end), most(reversed.end, core.begin)};
      });
      reversed = in_all_lanes(outer_bounds(reversed));
      return {reversed.end, reversed.begin};
    }
  }

  HIPKILN_INLINE int rounded_end(int limit) const {
    return least<int>(ceil_div<u32>(walked.end, Pass::kStep) * Pass::kStep, limit);
  }

  // Takes one split's share of the steps. Only a walk that is not split may ascend.
  HIPKILN_INLINE void take_share(u32 index, u32 splits, bool ascends) {
    const u32 tiles = ceil_div<u32>(walked.size(), Pass::kStep), all = tiles * heads.size();
    const u32 each = all / splits, longer = all - each * splits;
    const u32 first = index * each + least(index, longer), skipped = first / heads.size();
    split = index;
    steps = each + (index < longer);
    stride = ascends ? Pass::kStep : -Pass::kStep;
    first_step = {int(walked.begin + (ascends ? 0 : tiles - 1 - skipped) * Pass::kStep),
                  int(heads.begin + first - skipped * heads.size())};
  }
};

}  // namespace hipkiln::attention::backward
