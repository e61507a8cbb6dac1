"""Measurements as a table, as JSON and as a chart."""

import json
from collections.abc import Sequence
from html import escape
from statistics import geometric_mean

from hipkiln.runtime.drivers.base import Device
from hipkiln.tools.bench.results import OURS, Measurement
from hipkiln.tools.formatting import counted

FORMAT_VERSION = 1
TABLE_HEAD = f"{'':26}{'median µs':>11}{'spread':>8}{'TFLOP/s':>9}{'GB/s':>8}{'/ best peer':>13}"


def table_rows(measurement: Measurement) -> list[str]:
    lines = [measurement.name]
    for timing in measurement.timings:
        label = f"  {timing.contender:24}"
        if not timing.samples_us:
            lines.append(f"{label}{'WRONG' if timing.wrong else 'not timed'}: {timing.refusal}")
            continue
        f = measurement.figures(timing)
        ratio = f"{f['ratio_to_best_peer']:.2f}" if f["ratio_to_best_peer"] else ""
        lines.append(
            f"{label}{f['median_us']:11.1f}{f['spread']:8.1%}{f['tflops']:9.1f}"
            f"{f['gb_per_s']:8.0f}{ratio:>13}  {' + '.join(timing.kernels)}".rstrip()
        )
    return lines


def ratios(measurements: Sequence[Measurement]) -> dict[str, tuple[float, str]]:
    """By problem, where both were timed: our speed over the best peer's, and that peer."""
    return {
        each.name: (peer.median_us / timing.median_us, peer.contender)
        for each in measurements
        for timing in each.timings
        if timing.contender == OURS and timing.samples_us and (peer := each.best_peer)
    }


def summary(measurements: Sequence[Measurement]) -> str:
    values = [ratio for ratio, _ in ratios(measurements).values()]
    if not values:
        return "no peer was timed"
    return (
        f"against the best peer, over {counted(len(values), 'problem')}: "
        f"geometric mean {geometric_mean(values):.2f}, lowest {min(values):.2f}"
    )


def as_json(device: Device, measurements: Sequence[Measurement]) -> str:
    problems = [
        {
            "name": each.name,
            "flags": each.flags,
            "flops": each.flops,
            "bytes_moved": each.bytes_moved,
            "timings": [each.figures(timing) for timing in each.timings],
        }
        for each in measurements
    ]
    facts = {"product": device.product, "arch": device.arch, "compute_units": device.compute_units}
    return json.dumps({"format_version": FORMAT_VERSION, **facts, "problems": problems}, indent=1)


def as_svg(device: Device, measurements: Sequence[Measurement]) -> str:
    """A bar per problem: our speed, with the best peer's as 1."""
    bars = ratios(measurements)
    left, top, row, width = 260, 50, 22, 400
    unit = width / max([1.2, *(ratio for ratio, _ in bars.values())])
    bottom = top + row * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + width + 160}" '
        f'height="{bottom + 16}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="12" y="24" font-size="15" font-weight="bold">Speed relative to the best peer, '
        f"on {escape(device.product)}</text>",
        f'<path d="M{left + unit:.0f} {top - 8}V{bottom + 4}" stroke="#444" stroke-dasharray="3"/>',
    ]
    for i, (name, (ratio, peer)) in enumerate(bars.items()):
        y = top + row * i
        parts += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{left}" y="{y}" width="{ratio * unit:.0f}" height="16" fill="#c8501e" '
            'opacity="0.85"/>',
            f'<text x="{left + width + 8}" y="{y + 13}">{ratio:.2f} x {escape(peer)}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
