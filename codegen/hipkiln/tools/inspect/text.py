"""Reports as text, for a terminal."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import click

from hipkiln.machine_code import gate
from hipkiln.machine_code.listing import Kind
from hipkiln.machine_code.loops import Loop
from hipkiln.machine_code.model import Estimate
from hipkiln.tools.formatting import COLUMNS, aligned, wrapped
from hipkiln.tools.inspect.banks import BankUse
from hipkiln.tools.inspect.model import streams
from hipkiln.tools.inspect.report import Report

_LEAST_SHOWN_SHARE = 0.005
_LINES_A_CAUSE = 4
_LOOKS: dict[Kind, tuple[str, str]] = {  # The letters tell kinds apart where colours are lost.
    "matrix": ("M", "bright_red"),
    "vector": ("v", "green"),
    "transcendental": ("e", "bright_yellow"),
    "lds": ("L", "bright_cyan"),
    "memory": ("G", "bright_blue"),
    "scalar": ("s", "white"),
    "wait": ("w", "magenta"),
    "barrier": ("|", "bright_magenta"),
    "hint": (".", "bright_black"),
}
_HEADINGS = (
    *("instance", "regs", "spills", "LDS", "waves/SIMD", "limited by"),
    *("loop", "non-matrix", "vector", "loads", "busy"),
)
_KEY = (
    "regs are vector registers. loop is the hot loop's length; non-matrix and vector count its\n"
    "instructions per MFLOP; loads are its widths in bytes; busy is the matrix unit's share of\n"
    "the time in that loop, as modelled."
)
NOT_SPEEDS = "These are counts and modelled figures, not speeds."
_NO_MODEL = "modelled   nothing: the cycle model has no rates for this arch, or no workgroup fits"
_AMD_ONLY = "The loop mix, the gate's checks and bank conflicts are for AMD only."


def overview(reports: Sequence[Report]) -> Iterator[str]:
    """A row for each."""
    extras: dict[str, Callable[[Report], str | None]] = {}  # Further columns, by heading.
    if any(report.busy_by_call for report in reports):
        extras["busy in simulated calls"] = _calls
    if any(report.banks is not None for report in reports):
        extras["conflicts"] = _conflicts
    rows = [[*_row(each), *(cell(each) for cell in extras.values())] for each in reports]
    faulty, warned = sum(bool(r.errors) for r in reports), sum(bool(r.warnings) for r in reports)
    yield f"{len(reports)} instances: {faulty} with errors, {warned} with warnings"
    yield from _unchecked(reports)
    for report in sorted(reports, key=lambda report: not report.errors):
        if report.errors or report.warnings:
            yield from ("", report.instance.name, *_findings(report, "  "))
    yield ""
    yield from aligned([*_HEADINGS, *extras], rows)
    yield ""
    yield _KEY + (" conflicts are those of LDS reads." if "conflicts" in extras else "")
    yield f"{NOT_SPEEDS} To see a hot loop, --filter one instance."
    if any(report.listing and report.faults is None for report in reports):
        yield _AMD_ONLY


def _row(report: Report) -> list[object]:
    occupancy, loop = report.occupancy, report.loop
    return [
        *(report.instance.name, report.vector_registers, report.spills, report.lds_bytes),
        *(f"{occupancy.waves_per_simd:g}", ", ".join(occupancy.limited_by)),
        loop and len(loop.instructions),
        loop and round(loop.non_matrix_per_mflop),
        loop and round(loop.vector_per_mflop),
        loop and ", ".join(map(str, loop.load_widths)),
        report.modelled and f"{report.modelled.busy:.0%}",
    ]


def _conflicts(report: Report) -> str | None:
    if report.banks is None:
        return None
    reads = [use for use in report.banks if use.access != "write"]
    grade = "" if all(use.measured for use in reads) else " (assumed)"
    return f"{sum(use.conflicts for use in reads)}{grade}"


def details(report: Report, with_listing: bool) -> Iterator[str]:
    occupancy, loop = report.occupancy, report.loop
    allowed = ", ".join(f"{name} {waves:g}" for name, waves in occupancy.allowed_by.items())
    scalar = f", {report.scalar_registers} scalar" if report.scalar_registers else ""
    yield click.style(report.instance.name, bold=True)
    yield from _findings(report)
    yield f"compiler   {report.instance.compiler}"
    yield f"listing    {report.listing or 'left out'}"
    yield f"registers  {report.vector_registers} vector{scalar}"
    yield f"spills     {report.spills} registers, {report.scratch_bytes} bytes of scratch"
    yield f"LDS        {report.lds_bytes} bytes"
    yield from wrapped(
        f"{occupancy.waves_per_simd:g} waves per SIMD, limited by "
        f"{' and '.join(occupancy.limited_by)} (each alone allows: {allowed})",
        "occupancy  ",
    )
    if report.faults == []:
        mends = ", ".join(f"{rule} {n}" for rule, n in (report.instance.mends or {}).items())
        verdict = f"no faults, after these mends: {mends}" if mends else "no faults"
        yield from wrapped(verdict, "gate       ")
    yield ""
    if loop:
        yield from _loop(loop, [other for other in report.loops if other is not loop])
        yield ""
        yield from _model(report, report.modelled) if report.modelled else [_NO_MODEL]
        if with_listing:
            yield from ("", *_listing(loop, report.modelled))
    elif report.listing:
        yield _AMD_ONLY if report.faults is None else "No loop multiplies matrices."
    if report.banks is not None:
        yield from ("", "LDS bank conflicts, emulated on a small problem", *_banks(report.banks))
    yield ""
    yield from _unchecked([report])
    yield NOT_SPEEDS


def _unchecked(reports: Sequence[Report]) -> Iterator[str]:
    for reason in dict.fromkeys(reason for report in reports for reason in report.unchecked):
        yield from wrapped(reason, "NOT checked: ")


def _loop(loop: Loop, others: Sequence[Loop]) -> Iterator[str]:
    loads = ", ".join(f"{count} x {width} bytes" for width, count in loop.load_widths.items())
    yield f"hot loop   {_extent(loop)}, and {loop.skipped} that branches skip"
    for other in others:
        yield f"other loop {_extent(other)}"
    yield (
        f"per MFLOP  {loop.non_matrix_per_mflop:.1f} non-matrix instructions, of them "
        f"{loop.vector_per_mflop:.1f} vector or transcendental"
    )
    yield f"per matrix {loop.instructions_per_matrix:.2f} instructions"
    yield f"loads      {loads + ' a lane' if loads else 'none'}"
    yield ""
    letters = [_letter(each.kind) for each in loop.instructions]
    for start in range(0, len(letters), COLUMNS):
        yield "".join(letters[start : start + COLUMNS])
    yield ""
    key = [f"{_letter(kind)} {kind} {count}" for kind, count in loop.mix.items() if count]
    yield from ("  ".join(key[start : start + 5]) for start in range(0, len(key), 5))


def _model(report: Report, estimate: Estimate) -> Iterator[str]:
    worst, best = f"{estimate.busy:.0%}", f"{estimate.busy_at_best:.0%}"
    kinder = f", or {best} if priorities starve no wave" if best != worst else ""
    source = "memory" if streams(report.instance) else "L2"
    yield f"modelled   the matrix unit is busy {worst} of the time{kinder}"
    yield (
        f"           {estimate.cycles} cycles a trip, with "
        f"{estimate.bytes_in_flight / 1024:.1f} KiB of loads from {source} in flight"
    )
    if report.occupancy.workgroups(report.waves) > 1:
        yield f"           with only one workgroup on a CU: {report.busy_alone:.0%}"
    if report.busy_by_call:
        yield f"           on the paths of simulated calls: {_calls(report)}"
    rows = [
        [cause, f"{share:.0%}", _worst_lines(estimate, cause)]
        for cause, share in estimate.idle.items()
        if share > _LEAST_SHOWN_SHARE
    ]
    if rows:
        yield from ("", *aligned(("hot loop idles for", "share", "mostly at lines"), rows))


def _calls(report: Report) -> str | None:
    return ", ".join(f"{call} {busy:.0%}" for call, busy in report.busy_by_call.items()) or None


def _worst_lines(estimate: Estimate, cause: str) -> str:
    lines = [each.line for each in estimate.stalls if each.cause == cause]
    return ", ".join(map(str, lines[:_LINES_A_CAUSE]))


def _extent(loop: Loop) -> str:
    first, last = loop.lines
    return f"lines {first}-{last}: {len(loop.instructions)} instructions"


def _letter(kind: Kind) -> str:
    return click.style(*_LOOKS[kind])


def _listing(loop: Loop, estimate: Estimate | None) -> Iterator[str]:
    notes: defaultdict[int, str] = defaultdict(str)
    for cause, line, share in estimate.stalls if estimate else ():
        if share > _LEAST_SHOWN_SHARE:
            notes[line] += f"  ; modelled idle {share:.1%}: {cause}"
    for each in loop.instructions:
        letter, colour = _LOOKS[each.kind]
        yield f"{each.line:6} " + click.style(f"{letter} {each}", colour) + notes[each.line]


def _banks(banks: Sequence[BankUse]) -> Iterator[str]:
    rows = [
        [
            *(use.source, use.access, use.bytes_per_lane, use.phases, use.conflicts),
            *(f"{use.worst_ways}-way", "measured" if use.measured else "assumed"),
        ]
        for use in banks
    ]
    headings = ("source", "access", "bytes", "phases", "conflicts", "worst", "lanes of a phase")
    return aligned(headings, rows)


def _findings(report: Report, indent: str = "") -> Iterator[str]:
    """An error stays on one line, in the form that editors know."""
    for error in gate.describe(report.listing, report.faults or ()):
        yield f"{indent}{click.style('error', 'red')}: {error}"
    for warning in report.warnings:
        first, *rest = wrapped(warning, f"{indent}warning: ", len(indent) + 2)
        yield from (first.replace("warning", click.style("warning", "yellow"), 1), *rest)
