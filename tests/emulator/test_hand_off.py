"""Workspace that passes between workgroups needs its fences and its barrier."""

import numpy as np
import pytest

from hipkiln.errors import DeviceError
from support.emulated import Kernels, aligned

TEXT = """enum { kSound, kNoRelease, kNoBarrier, kLateRelease, kNoAcquire, kNoReader };
template <int Counting>
HIPKILN_INLINE void sum_of_two(const Args& args) {
  u32& arrivals = allocate_lds<u32>();
  store_global<u32>(args.c + 512 * workgroup_index() + 4 * thread_index(), thread_index());
  if (args.n != kNoRelease && args.n != kLateRelease && args.n != kNoReader) release_fence();
  if (args.n != kNoBarrier) __syncthreads();
  if (args.n == kLateRelease) release_fence();
  if (thread_index() == Counting) store_lds(&arrivals, atomic_add((u32*)args.a, 1));
  __syncthreads();
  if (load_lds<u32>(&arrivals) == 0 || args.n == kNoReader) return;
  if (args.n != kNoAcquire) acquire_fence();
  const u8* own = args.c + 4 * thread_index();
  store_global(args.b + 4 * thread_index(), load_global<u32>(own) + load_global<u32>(own + 512));
}
KERNEL(first_wave_counts, 128) { sum_of_two<0>(args); }
KERNEL(last_wave_counts, 128) { sum_of_two<127>(args); }
"""
SOUND, NO_RELEASE, NO_BARRIER, LATE_RELEASE, NO_ACQUIRE, NO_READER = range(6)


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return Kernels(tmp_path_factory.mktemp("hand_off"), "gfx942", TEXT)


def run(kernels, name, n):
    counter, sums, partials = (aligned(np.zeros(256, np.uint32)) for _ in range(3))
    roles = ("workspace", "output", "workspace")
    kernels.run(name, counter, sums, partials, roles=roles, n=n, grid=(2, 1, 1))
    return sums[:128]


@pytest.mark.parametrize("name", ["first_wave_counts", "last_wave_counts"])
@pytest.mark.parametrize(
    ("n", "cause"),
    [
        (NO_RELEASE, r"no release fence between a store to the workspace \(kernels.h:5\)"),
        (NO_BARRIER, r"no barrier between a store to the workspace \(kernels.h:5\)"),
        (LATE_RELEASE, r"no (barrier|release fence) between a store"),
        (NO_ACQUIRE, "no acquire fence"),
    ],
)
def test_each_missing_step_is_caught(kernels, name, n, cause):
    with pytest.raises(DeviceError, match=f"kernels.h:14: unsafe hand-off: {cause}"):
        run(kernels, name, n)
    assert (run(kernels, name, SOUND) == 2 * np.arange(128)).all()


def test_a_counter_needs_no_fence_if_nothing_is_handed_over(kernels):
    assert not run(kernels, "first_wave_counts", NO_READER).any()
