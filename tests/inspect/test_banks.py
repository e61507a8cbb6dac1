"""Bank conflicts of access patterns whose cost can be worked out by hand."""

from functools import cache

import pytest

from hipkiln.arches import ARCHES
from hipkiln.errors import DeviceError
from hipkiln.runtime.drivers.emulator.trace import LdsTrace
from hipkiln.tools.inspect.banks import count
from support.emulated import Kernels

TEXT = """inline u8* filled() {
  u8* lds = allocate_lds<u8[16384]>();
  for (u32 at = 16 * thread_index(); at < 16384; at += 1024) store_lds(lds + at, Words<4>{});
  __syncthreads();
  return lds;
}
KERNEL(strided, 64) { load_lds<Words<4>>(filled() + args.n * thread_index()); }
KERNEL(strided_8, 64) { load_lds<Words<2>>(filled() + args.n * thread_index()); }
KERNEL(pair, 64) {
  u8* lds = filled();
  if (thread_index() != 0 && thread_index() != args.n) return;
  load_lds<Words<4>>(lds + 256 * thread_index());
}
KERNEL(one_line_twice, 64) {
  u8* lds = filled();
  for (u32 n = 16; n <= 32; n += 16) load_lds<Words<4>>(lds + n * thread_index());
}
#if HIPKILN_TRANSPOSED_READ_BYTES
KERNEL(transposed, 64) { load_lds_transposed(filled() + 8 * thread_index()); }
#endif
"""
NAMES = ["strided", "strided_8", "pair", "one_line_twice"]


@pytest.fixture(scope="module")
def uses(tmp_path_factory):
    @cache
    def kernels(arch):
        names = NAMES + ["transposed"] * (arch == "gfx950")
        return Kernels(tmp_path_factory.mktemp(arch), arch, TEXT, names)

    def run(arch, name, n=0, capacity=10_000):
        trace = kernels(arch).emulator.lds_trace = LdsTrace(capacity)
        kernels(arch).run(name, n=n)
        return {use.access: use for use in count(trace, ARCHES[arch])}

    return run


@pytest.mark.parametrize(
    ("arch", "name", "n", "phases", "conflicts", "worst_ways"),
    [
        ("gfx942", "strided", 16, 8, 0, 1),
        ("gfx942", "strided", 0, 8, 0, 1),  # One address is broadcast.
        ("gfx942", "strided", 128, 8, 56, 8),
        ("gfx942", "strided", 144, 8, 0, 1),
        ("gfx942", "strided_8", 8, 4, 0, 1),
        ("gfx942", "strided_8", 16, 4, 4, 2),
        ("gfx950", "strided", 128, 4, 28, 8),
        ("gfx950", "strided", 256, 4, 60, 16),
        ("gfx942", "pair", 20, 1, 1, 2),  # Lanes 0 and 20 share a phase here,
        ("gfx1201", "pair", 20, 2, 0, 1),  # and not here.
        ("gfx942", "pair", 4, 2, 0, 1),
        ("gfx1201", "pair", 4, 1, 1, 2),
        ("gfx942", "pair", 32, 2, 0, 1),
        ("gfx942", "one_line_twice", 0, 16, 8, 2),
    ],
)
def test_reads(uses, arch, name, n, phases, conflicts, worst_ways):
    read = uses(arch, name, n)["read"]
    assert (read.phases, read.conflicts, read.worst_ways) == (phases, conflicts, worst_ways)
    assert read.measured


def test_each_line_is_named(uses):
    found = uses("gfx942", "strided", 16)
    assert (found["write"].source, found["read"].source) == ("kernels.h:3", "kernels.h:7")
    assert (found["write"].phases, found["write"].conflicts) == (16 * 8, 0)


def test_phases_that_nobody_measured_are_marked(uses):
    found = uses("gfx950", "transposed")
    assert {access: use.measured for access, use in found.items()} == {
        "transposed read": False,
        "write": False,
    }
    assert not uses("gfx90a", "strided", 16)["read"].measured


def test_a_full_trace_is_an_error(uses):
    with pytest.raises(DeviceError, match="trace of LDS is full, at 100 accesses"):
        uses("gfx942", "strided", capacity=100)
