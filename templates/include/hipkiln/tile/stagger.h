// Two groups of waves that run the same loop one barrier apart: one multiplies while the other
// moves data.
#pragma once

namespace hipkiln {

template <int Waves, bool ProductsFirst = false>
class Stagger {
 public:
  // Before the loop: puts the second group one barrier behind the first.
  HIPKILN_INLINE static void part() {
    if (is_behind()) bare_barrier();
  }

  // After it: lets the second group catch up.
  HIPKILN_INLINE static void rejoin() {
    if (!is_behind()) bare_barrier();
  }

  HIPKILN_INLINE static void begin_products() { set_priority<kMultiplying>(); }

  HIPKILN_INLINE static void end_products() {
    set_priority<kMoving>();
    bare_barrier();
    end_phase();
  }

 private:
  // The wave that moves data has a few vector instructions ahead of its LDS reads, and might get no
  // turn for them beside a higher one that always has a product waiting. Only a GPU can tell.
  static constexpr int kMultiplying = ProductsFirst, kMoving = !ProductsFirst;

  // This assumes that waves go to the four SIMDs in turn, which gives each one of either group.
  HIPKILN_INLINE static bool is_behind() { return wave_index() >= Waves / 2; }
};

}  // namespace hipkiln
