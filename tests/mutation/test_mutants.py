"""The mutation run finds every call, and only calls."""

from mutation.mutants import mutants

HEADER = """\
// __syncthreads();
void lds_barrier() {
  wait_for_lds();
  bare_barrier();
}
void wait_for_k(int n) { __builtin_amdgcn_sched_barrier(0); }
void loop() {
  if (late) lds_barrier();
  ring.template wait_until<2>(f(1));
  wait_for_copies<least(4 * N, 62)>();
  release_fence();
}
"""


def test_each_call_is_broken_in_each_way():
    lines = [
        mutant.applied_to(HEADER).split("\n")[mutant.call.line - 1].strip()
        for mutant in mutants({"h": HEADER})
    ]
    assert lines == [
        *["void();"] * 2,
        "if (late) wait_for_lds();",
        "if (late) bare_barrier();",
        *["void();"] * 2,
        "wait_for_copies<(least(4 * N, 62)) + 1>();",
        "void();",
    ]
