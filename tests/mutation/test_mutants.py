"""The mutation run finds every call, and only calls."""

from mutation.mutants import PRIMITIVES, mutants

HEADER = """\
// __syncthreads();
template <int N>
void meet() {
  if constexpr (N > 0) { wait_for_copies<N>(); }
  bare_barrier();
}
void end_phase() { __builtin_amdgcn_sched_barrier(0); }
void loop(int late) {
  if (late) __syncthreads();
  ring.template wait_until<2>(f(1));
  wait_for_copies<least(4 * N, 62)>();
  end_phase();
  const int other = late - Tiles::meet();
  meet<(N > 1)>();
  release_fence();
  return meet<2>(late);
}
"""
FOUND = list(mutants({"h": HEADER}))


def changed_lines(mutant):
    lines = mutant.edits({"h": HEADER, PRIMITIVES: ""})["h"].splitlines()
    return [new.strip() for old, new in zip(HEADER.splitlines(), lines, strict=True) if old != new]


def test_each_call_is_broken_in_each_way():
    assert [changed_lines(mutant) for mutant in FOUND if len(mutant.calls) == 1] == [
        ["if (late) wait_for_lds();"],
        ["if (late) bare_barrier();"],
        *[["void();"]] * 2,
        ["wait_for_copies<(least(4 * N, 62)) + 1>();"],
        ["void();"],
    ]


def test_a_wrapper_is_broken_for_its_caller():
    wrapped = [mutant for mutant in FOUND if len(mutant.calls) == 2]
    assert list(map(str, wrapped)) == [
        "| `h` | `meet` 1 | no `wait_for_copies` |",
        "| `h` | `meet` 1 | count + 1 |",
        "| `h` | `meet` 1 | no `bare_barrier` |",
    ]
    inner, caller = changed_lines(wrapped[2])
    assert inner.endswith("? void() : bare_barrier());")
    assert "= true, meet<(N > 1)>(), " in caller
