// How a warpgroup that loads tells those that compute which Work comes next. Finding one takes a
// chain of divisions, which they should not wait for.
#pragma once

#include "hipkiln/attention/order.h"
#include "hipkiln/nvidia/ring.h"

namespace hipkiln::attention {

template <class Config, class Order, int AnnouncingThreads>
class WorkQueue {
 public:
  static constexpr int kSlots = 4;

  HIPKILN_INLINE WorkQueue(Work (&works)[kSlots], RingBarriers<kSlots>& barriers)
      : ring_(works, barriers) {}

  // Finds the workgroup's Works, and visits each once it has announced it.
  template <class Visit>
  HIPKILN_INLINE void announce_all(const Args& args, Visit visit) {
    for_each_work<Order>(args, [&](const Work& work) { announce(work), visit(work); });
    announce(Work{});
  }

  template <class Visit>
  HIPKILN_INLINE void for_each(Visit visit) {
    for (; ring_.acquire().rows.size() > 0; ring_.release()) visit(current());
  }

  // The one being visited. Reading it again spares the registers that would keep it meanwhile.
  HIPKILN_INLINE Work current() const {
    Work work = ring_.current();
    // This is true already, but saying it lets the compiler drop the divisions by the group.
    if constexpr (!Order::kSharesKeys) work.heads.end = work.heads.begin + 1;
    return work;
  }

 private:
  // One without rows ends the kernel.
  HIPKILN_INLINE void announce(const Work& work) {
    if (AnnouncingThreads > 1 && uniform(wave_index()) != Config::kWaves) return;
    ring_.fill([&](Work& slot, Mbarrier& written) {
      if (lane_index() != 0) return;
      slot = work;
      written.arrive();
    });
  }

  Ring<Work, kSlots, Proxy::kGeneric, Proxy::kGeneric> ring_;
};

}  // namespace hipkiln::attention
