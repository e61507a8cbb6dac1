// For loops that place their other work by hand, a task at a time, between matrix instructions.
#pragma once

namespace hipkiln {

// `visit(0)` to `visit(N - 1)`. Unlike a loop, it is unrolled however large the body first looks.
template <int N, class Visit>
HIPKILN_INLINE void repeat(Visit visit) {
  if constexpr (N > 0) {
    repeat<N - 1>(visit);
    visit(N - 1);
  }
}

// Spreads Tasks evenly over Steps, and runs those of this one.
template <int Tasks, int Steps, class Run>
HIPKILN_INLINE void run_share(int step, Run run) {
  if constexpr (Tasks > 0) {
    HIPKILN_UNROLL
    for (int i = 0; i < ceil_div(Tasks, Steps); ++i) {
      const int index = ceil_div(step * Tasks, Steps) + i;
      if (index < ceil_div((step + 1) * Tasks, Steps)) run(index);
    }
  }
}

}  // namespace hipkiln
