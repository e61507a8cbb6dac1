"""Checks each contender's result, then takes its device time in a captured graph.

A graph's calls rotate through enough copies of the inputs that none finds its own in the cache.
Contenders take turns, so that a drifting clock treats them alike. The order changes each round: a
GPU at its power limit runs faster for a while after a frugal kernel.
"""

import random
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any

import numpy as np
import torch

from hipkiln.arches import Arch, find_arch
from hipkiln.errors import DeviceError, InputError
from hipkiln.ops import OPS
from hipkiln.ops.base import Op
from hipkiln.ops.layout import ceil_div
from hipkiln.ops.parts import Given
from hipkiln.ops.problem import Problem
from hipkiln.runtime.library import Library, plan_op, run_op, target_of
from hipkiln.tools.bench.checker import Checker
from hipkiln.tools.bench.results import OURS, Measurement, Timing
from hipkiln.tools.trial import arguments, defined

# Many times the largest last-level cache. Twice is too little: an H100's L2 keeps some lines in
# preference to others, which made a decode kernel that prefetches seem 12% faster than it is.
_ROTATED_BYTES = {"amd": 2 << 30, "nvidia": 1 << 30}
_MOST_COPIES = 256
_GRAPH_US = 4000  # Long enough that starting the graph is lost in it.


def measure(
    library: Library,
    name: str,
    problem: Problem,
    candidates: Mapping[str, Given] | None = None,
    *,
    with_peers: bool = True,
    rounds: int = 9,
    cutoff: float = inf,
    on_turn: Callable[[Timing], None] = lambda timing: None,
) -> Measurement:
    """`candidates` gives, by name, the keywords to add to each of our calls that is timed.

    One that takes `cutoff` times as long as an earlier one is timed only once. `on_turn` is told
    of each contender before it runs.
    """
    op, flags = OPS[problem.op], problem.flags
    problem = defined(problem, target_of(library).variants)
    workloads = op.need_workloads()
    arch = find_arch(library.device.arch)

    with torch.cuda.device(library.device.index), torch.no_grad():
        copies = _copies(problem, arch)
        checker = Checker(problem, copies[0], arch)
        timings: list[Timing] = []
        replays: list[tuple[Timing, Callable[[], float]]] = []
        fastest_us = inf

        for label, extra in (candidates or {OURS: {}}).items():
            timings.append(timing := Timing(label, is_peer=False))
            try:
                plan = plan_op(library, op, copies[0] | dict(extra))
            except InputError as error:
                timing.refusal = str(error)
                continue
            timing.kernels = [launch.kernel for launch in plan.launches]
            on_turn(timing)
            timing.refusal = checker.fault_of_ours(plan.run)
            timing.wrong = bool(timing.refusal)
            if timing.wrong:
                continue
            call = partial(_call, library, op, extra)
            try:
                replay, first_us = _capture(call, copies, cutoff * fastest_us)
            except InputError as error:  # It cannot be captured.
                timing.refusal = str(error)
                continue
            fastest_us = min(fastest_us, first_us)
            if first_us > cutoff * fastest_us:
                timing.samples_us.append(first_us)
            else:
                replays.append((timing, replay))

        for label, peer in op.peers(copies[0]).items() if with_peers else ():
            timings.append(timing := Timing(label, is_peer=True))
            try:
                on_turn(timing)
                with warnings.catch_warnings(action="ignore"):
                    timing.refusal = checker.fault_of_peer(peer(copies[0]))
                    if not timing.refusal:
                        replays.append((timing, _capture(peer, copies)[0]))
            except Exception as error:  # Each library has its own ways to refuse a call.
                timing.refusal = str(error).partition("\n")[0]

        _take_turns(replays, rounds, on_turn)
    work = workloads.flops(problem), workloads.bytes_moved(problem)
    return Measurement(name, flags, *work, timings)


def side_by_side(library: Library, problems: Sequence[Problem], rounds: int) -> list[float]:
    """Our median microseconds on each problem, with the problems taking turns."""
    arch = find_arch(library.device.arch)
    with torch.cuda.device(library.device.index), torch.no_grad():
        inputs = [_copies(problem, arch) for problem in problems]  # A graph does not hold them.
        replays = []
        for problem, copies in zip(problems, inputs, strict=True):
            call = partial(_call, library, OPS[problem.op], {})
            if fault := Checker(problem, copies[0], arch).fault_of_ours(partial(call, copies[0])):
                raise DeviceError(f"wrong result for {' '.join(problem.flags)}: {fault}")
            replays.append((Timing(OURS, is_peer=False), _capture(call, copies)[0]))
        _take_turns(replays, rounds)
    return [timing.median_us for timing, _ in replays]


def _copies(problem: Problem, arch: Arch) -> list[dict[str, Any]]:
    layout = arguments(problem, arch, filled=False)
    moved_bytes = OPS[problem.op].need_workloads().bytes_moved(problem)
    held_bytes = sum(each.nbytes for each in layout.values() if isinstance(each, np.ndarray))
    wanted = ceil_div(_ROTATED_BYTES[arch.platform], max(moved_bytes, 1))
    _, device_bytes = torch.cuda.mem_get_info()
    # A call may read little of its tensors, as with a window.
    fitting = max(1, device_bytes // 4 // max(held_bytes, 1))
    count = min(wanted, fitting, _MOST_COPIES)
    torch.manual_seed(problem.seed)
    copies = [{key: _on_device(value) for key, value in layout.items()} for _ in range(count)]
    for given in copies if getattr(problem, "v_in_k", False) else ():
        given["v"] = given["k"][..., : given["v"].shape[-1]]
    return copies


def _take_turns(
    replays: list[tuple[Timing, Callable[[], float]]],
    rounds: int,
    on_turn: Callable[[Timing], None] = lambda timing: None,
) -> None:
    order = random.Random(0)
    for _ in range(rounds):
        for timing, replay in order.sample(replays, len(replays)):
            on_turn(timing)
            timing.samples_us.append(replay())


def _call(library: Library, op: Op, extra: Given, given: Given) -> Any:
    return run_op(library, op, {**given, **extra})


def _on_device(value: Any) -> Any:
    """A tensor laid out as the array is. It is random, unless the array's values matter."""
    if isinstance(value, dict):
        return {name: _on_device(each) for name, each in value.items()}
    if not isinstance(value, np.ndarray):
        return value
    strides = [stride // value.itemsize for stride in value.strides]
    shift = value.ctypes.data % 16 // value.itemsize
    count = shift + 1 + sum(max(n - 1, 0) * s for n, s in zip(value.shape, strides, strict=True))
    if value.dtype == np.uint8:  # Pairs of FP4.
        memory = torch.randint(256, (count,), dtype=torch.uint8, device="cuda")
    else:
        memory = torch.randn(count, device="cuda").to(getattr(torch, value.dtype.name))
    tensor = memory.as_strided(value.shape, strides, shift)
    if value.dtype == np.int32 or not value.flags.writeable:
        raw = torch.from_numpy(np.array(value).reshape(-1).view(np.uint8))
        tensor.copy_(raw.view(tensor.dtype).view(value.shape))
    return tensor


def _capture(
    call: Callable[[Given], Any], copies: list[dict[str, Any]], hopeless_us: float = inf
) -> tuple[Callable[[], float], float]:
    """A function that replays the calls and returns the microseconds of each, and a first time."""

    def graph_of(passes: int) -> Callable[[], float]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for given in copies * passes:
                call(given)

        def replay() -> float:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            graph.replay()  # Keeps the GPU busy while the timed one is queued behind it.
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            return 1000 * float(start.elapsed_time(end)) / (len(copies) * passes)

        return replay

    call(copies[0])
    once = graph_of(1)
    first_us = once()
    if first_us > hopeless_us:
        first_us = min(first_us, once())  # A single hiccup must not rule it out.
    passes = int(_GRAPH_US / (max(first_us, 1) * len(copies)))
    return once if passes < 2 or first_us > hopeless_us else graph_of(passes), first_us
