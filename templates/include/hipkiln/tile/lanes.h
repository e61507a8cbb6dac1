// Sums over the lanes of a wave.
#pragma once

namespace hipkiln {

struct LaneSums {
  u32 before, total;  // Of the lanes before this one, and of the whole wave.
};

template <int Lanes = arch::kWaveSize>
HIPKILN_INLINE LaneSums sum_over_lanes(u32 value) {
  if constexpr (Lanes == 1) {
    return {0, value};
  } else {
    const LaneSums half = sum_over_lanes<Lanes / 2>(value);
    const u32 other = exchange<Lanes / 2>(half.total);
    return {half.before + (opaque(thread_index()) & Lanes / 2 ? other : 0), half.total + other};
  }
}

}  // namespace hipkiln
