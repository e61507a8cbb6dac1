// Makes an order leave out the keys that lie outside all the `key_spans` of a tile.
#pragma once

#include "hipkiln/attention/extras.h"

namespace hipkiln::attention {

// Every lane of the wave must come here.
HIPKILN_INLINE Work within_spans(const Args& args, const hipkiln_query_lists& spans, Work work) {
  if (!spans.data || work.rows.size() <= 0) return work;
  const int last = work.query(work.rows.size() - 1).position;
  Span hull = kNoKeys;
  for (int first = work.query(0).position; first <= last; first += 4 * arch::kWaveSize) {
    HIPKILN_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int position = least<int>(first + i * arch::kWaveSize + lane_index(), last);
      hull = hull_of(hull, spanned_keys(args, spans, work.sequence, position));
    }
  }
  hull = outer_bounds(hull);
  work.keys = {most(work.keys.begin, uniform(hull.begin)), least(work.keys.end, uniform(hull.end))};
  return work;
}

template <class Order>
struct Spanned : Order {
  HIPKILN_INLINE static Work work(const Args& args, u32 index) {
    return within_spans(args, load_struct(extras_of(args).key_spans), Order::work(args, index));
  }

  template <class Visit>
  HIPKILN_INLINE static void walk(const Args& args, Visit visit) {
    Order::walk(args, [&](const Work& work) HIPKILN_INLINE_LAMBDA {
      visit(within_spans(reread(args), load_struct(extras_of(reread(args)).key_spans), work));
    });
  }
};

}  // namespace hipkiln::attention
