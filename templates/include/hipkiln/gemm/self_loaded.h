// MX scales in warp_specialized.h. No asynchronous copy moves single bytes, so the multiplying
// waves load those themselves.
#pragma once

#include "hipkiln/gemm/folded.h"
#include "hipkiln/gemm/stage_scales.h"

namespace hipkiln::gemm {

// Whether each wave loads just the scales that it reads. The waves then need no barrier.
template <class Config>
inline constexpr bool kOwnScales =
    Config::kWavesM * Config::kWavesK == 1 && Config::kWindowScales <= arch::kWaveSize;

template <class Config, template <int, int> class Table = FloatTable>
struct SelfLoadedScales : WeightScales<Config, Table, kOwnScales<Config>> {
  using InStage = NothingInStage;
  using SelfLoadedScales::WeightScales::WeightScales;

  HIPKILN_INLINE const SelfLoadedScales& at(int step, const InStage&) {
    if (this->starts_window(step)) sync_readers();
    if (this->publish(step)) sync_readers();
    return *this;
  }

 protected:
  HIPKILN_INLINE static void sync_readers() {
    kOwnScales<Config> ? __syncwarp() : sync_threads<Config::kThreads>();
  }

  // The same, and says whether they all voted true.
  HIPKILN_INLINE static bool sync_readers_and(bool vote) {
    if constexpr (!kOwnScales<Config>) return sync_threads_and<Config::kThreads>(vote);
    __syncwarp();
    return !any_lane(!vote);
  }
};

// With Together, all the waves take the same way.
template <class Config, bool Together = false>
struct SelfLoadedFactors
    : FoldableScales<Config, SelfLoadedScales<Config, Factors<Config>::template Table>> {
  using SelfLoadedFactors::FoldableScales::FoldableScales;

  HIPKILN_INLINE const SelfLoadedFactors& at(int step, const NothingInStage&) {
    if (this->starts_window(step)) {
      const bool vote = this->vote();
      this->fold =
          Together ? sync_threads_and<Config::kThreads>(vote) : this->sync_readers_and(vote);
    }
    if (this->publish(step)) this->sync_readers();
    return *this;
  }
};

}  // namespace hipkiln::gemm
