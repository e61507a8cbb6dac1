// Where the parts of a split tile leave their results for the merge kernel.
//
// A slot is a row of `split_totals` and of `split_values`. Each query has `args.splits` of them,
// and its parts lie side by side.
#pragma once

#include "hipkiln/attention/work.h"

namespace hipkiln::attention {

// With fixed splits, every query of the call has slots of its own.
HIPKILN_INLINE i64 first_fixed_slot(const Args& args, int sequence, Query query) {
  return ((i64(sequence) * args.max_seqlen_q + query.position) * args.heads + query.head) *
         args.splits;
}

// In the invariant order, only the queries of short sequences have slots.
HIPKILN_INLINE i64 first_part_slot(const Args& args, int sequence, Query query) {
  return ((i64(sequence) * args.split_queries + query.position) * args.heads + query.head) *
         args.splits;
}

// A workgroup's place in the even order, of shares.h. Workgroups go to the dies in turn, so as many
// teams are seated together, and a team's members share a cache.
struct Seat {
  u32 team, member;

  HIPKILN_INLINE Seat(const Args& args, u32 workgroup) {
    const u32 first_team = workgroup / arch::kXcds / args.by_team_size * arch::kXcds;
    const u32 teams = arch::kXcds > 1 ? least<u32>(args.teams - first_team, arch::kXcds) : 1;
    const u32 place = workgroup - first_team * args.team_size;
    team = first_team + place % teams;
    member = place / teams;
  }

  // For the first row of a tile, whose n-th piece this workgroup has. A tile's slots begin at twice
  // the team that begins it, so they end before those of the next tile that is cut.
  HIPKILN_INLINE u32 first_slot(const Args& args, u32 piece) const {
    return member * args.split_rows * args.splits + 2 * (team - piece);
  }
};

// A workgroup of the even order leaves one in `args.notes`: the tile that its share begins inside.
struct Cut {
  int sequence, first_head, first_row;
  u16 piece, pieces;  // Zeros if there is none.
};
static_assert(sizeof(Cut) == HIPKILN_CUT_BYTES);

}  // namespace hipkiln::attention
