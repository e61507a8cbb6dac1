// How a warpgroup that loads tells those that compute which Work comes next. Finding one takes a
// chain of divisions, which they should not wait for.
#pragma once

#include "hipkiln/attention/work.h"
#include "hipkiln/nvidia/ring.h"

namespace hipkiln::attention {

template <class Config, class Order, int AnnouncingThreads>
class WorkQueue {
 public:
  static constexpr int kSlots = 2;

  HIPKILN_INLINE WorkQueue(Work (&works)[kSlots], RingBarriers<kSlots>& barriers)
      : ring_(works, barriers) {}

  // One without rows ends the kernel.
  HIPKILN_INLINE void announce(const Work& work) {
    if (AnnouncingThreads > 1 && uniform(wave_index()) != Config::kWaves) return;
    ring_.fill([&](Work& slot, Mbarrier& written) {
      if (lane_index() != 0) return;
      slot = work;
      written.arrive();
    });
  }

  template <class Visit>
  HIPKILN_INLINE void for_each(Visit visit) {
    for (Work work = next(); work.rows.size() > 0; work = next()) visit(work);
  }

 private:
  HIPKILN_INLINE Work next() {
    Work work = ring_.acquire();
    ring_.release();
    // It is so already. Saying it spares more divisions.
    if constexpr (!Order::kSharesKeys) work.heads.end = work.heads.begin + 1;
    return work;
  }

  Ring<Work, kSlots, Proxy::kGeneric, Proxy::kGeneric> ring_;
};

}  // namespace hipkiln::attention
