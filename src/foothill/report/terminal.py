"""The summary that ends a run."""

import collections
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from foothill.report import dry, fit
from foothill.report.model import (
    NOWHERE,
    UNCHECKED,
    Finding,
    Kind,
    Report,
    Run,
    SourceLine,
    by_caller,
    by_cause,
    plural,
    printable,
    some_of,
)

_ROOM = 32  # Lines for findings, so that the whole summary fits on a screen.
_MAX_HEADINGS = 20
_MAX_COMPARED = 12
_MAX_SYNC_LINES = 3
_MAX_OPERATORS = 8
_MAX_CODE_LENGTH = 80
_LONG_PARAMETERS = re.compile(r"\[.{30,}\]$", re.DOTALL)
_STYLES = {
    Kind.REFUSAL: "bold red",
    Kind.RACE: "bold red",
    Kind.GAP: "bold red",
    Kind.LOST: "bold red",
    Kind.FALLBACK: "yellow",
    Kind.DOUBT: "yellow",
    Kind.UNDOCUMENTED: "yellow",
    Kind.PRECISION: "magenta",
    Kind.DEFECT: "magenta",
    Kind.CONVERSION: "cyan",
    Kind.SYNC: "cyan",
}

_Cause = Sequence[Finding]


def summary(run: Run, gated: Collection[Kind] = (), *, colour: bool, full: bool = False) -> str:
    """What fails the gate is the last to be left out. With `full`, nothing is."""
    return _render(_describe(run, gated, full), colour)


def comparison(report: Report, *, colour: bool, full: bool = False) -> str:
    table = Table("Kind", "Operator", "First line", box=None, pad_edge=False)
    for run in report.runs:
        table.add_column(run.chip, justify="right")
    rows = report.counts_by_chip()
    for cause, counts in rows if full else rows[:_MAX_COMPARED]:
        cells: list[RenderableType] = [
            Text(cause[0].kind.value, _STYLES[cause[0].kind]),
            _plain(some_of([it.operator for it in cause], 2)),
            _plain(by_caller(cause)[0][0]),
        ]
        table.add_row(*cells, *(f"{count:,}" if count else "-" for count in counts))
    if len(rows) > table.row_count:
        table.add_row("...", f"and {len(rows) - table.row_count:,} more")
    table.add_row("Exit status", "", "", *(str(run.status) for run in report.runs))
    return _render([Text("\nfoothill: calls by cause and chip", "bold"), table], colour)


def _render(parts: Iterable[RenderableType], colour: bool) -> str:
    text = io.StringIO()
    # So wide that nothing is cut or wrapped, and logs can be searched.
    console = Console(file=text, force_terminal=colour, highlight=False, width=100_000, height=1)
    for part in parts:
        console.print(part)
    return text.getvalue()


def _describe(run: Run, gated: Collection[Kind], full: bool) -> Iterator[Text]:
    faults = [it for it in run.open_findings if it.kind is not Kind.SYNC or it.kind in gated]
    if faults:
        yield Text()
    yield Text(f"foothill: {run.headline()}", "bold")
    yield from _describe_faults(faults, gated, full)
    if accepted := collections.Counter(it.suppression for it in run.findings if it.suppression):
        counts = ", ".join(f"{count:,} {why.phrase}" for why, count in accepted.items())
        yield Text(f"Accepted: {counts}")
    if gaps := [it.operator for it in run.findings if it.suppression and it.kind is Kind.GAP]:
        yield _plain(f"Waived, and so not checked: {some_of(gaps, 3)}", "yellow")
    if Kind.SYNC not in gated:
        yield from _describe_syncs(run, full)
    if run.used_device:
        busiest = sorted(run.operators.items(), key=lambda row: -row[1])
        calls = [f"{name} ({count:,})" for name, count in busiest]
        listed = some_of(calls, None if full else _MAX_OPERATORS)
        yield _plain(f"Ascend operators: {listed or 'none'}")
    for sentence, lines in dry.describe(run.dry) if run.dry else ():
        yield _plain(sentence)
        yield from (_plain(f"  {line}", "dim") for line in lines)
    for use in run.fullest_devices():
        style = "bold red" if use.largest_failed else ""
        yield Text(f"Peak memory on {use.name}: {use.describe()}", style)
    yield from (_plain(line, style) for line, style in fit.summary(run))
    if run.status and run.number_of(Kind.REFUSAL) and not run.lenient:
        yield Text("Lenient mode goes on past refusals, so that one run lists them all.")


def _describe_faults(faults: list[Finding], gated: Collection[Kind], full: bool) -> Iterator[Text]:
    causes = [
        *by_cause(it for it in faults if not it.in_library),
        *by_cause(it for it in faults if it.in_library),
    ]
    causes.sort(key=lambda cause: (cause[0].kind not in (*gated, *UNCHECKED), cause[0].kind.order))
    depths: Sequence[int | None] = [None] * len(causes) if full else _share_room(causes)
    shown = list(zip(causes, depths, strict=False))
    for in_library, title in ((False, "In your code"), (True, "In libraries")):
        if part := [each for each in shown if each[0][0].in_library == in_library]:
            yield Text(f"\n{title}", "bold")
            for cause, depth in part:
                yield from _describe_cause(cause, depth)
    if rest := len(causes) - len(shown):
        yield Text(f"... and {plural(rest, 'more cause')}")
    if rest or any(depth is not None and depth < len(by_caller(it)) for it, depth in shown):
        yield Text("A report file has every line, and so has --full (--npu-full in pytest).", "dim")
    if faults:
        yield Text()


def _share_room(causes: Sequence[_Cause]) -> list[int]:
    """How many lines of source each of the first causes may show. They take turns to add one."""
    depths = [0] * min(len(causes), _MAX_HEADINGS)
    heights = [1] * len(depths)
    for depth in range(1, _ROOM):
        for index, cause in enumerate(causes[: len(depths)]):
            height = sum(1 for _ in _describe_cause(cause, depth))
            if sum(heights) - heights[index] + height > _ROOM:
                return depths
            depths[index], heights[index] = depth, height
    return depths


def _describe_cause(cause: _Cause, depth: int | None) -> Iterator[Text]:
    lines = by_caller(cause)
    first = lines[0][1][0]
    notes = [] if first.kind is Kind.LOST else [plural(sum(it.count for it in cause), "call")]
    if len(lines) > 1:
        notes[:1] = [f"{notes[0]} from {len(lines):,} lines"] if notes else []
    if ranks := sorted({rank for finding in cause for rank in finding.ranks}):
        notes.append(f"rank{'s' * (len(ranks) > 1)} {' '.join(map(str, ranks))}")
    operators = some_of([it.operator for _, group in lines for it in group], 3 if depth else 2)
    yield Text.assemble(
        (first.kind.value, _STYLES[first.kind]),
        _plain(f"  {operators}: {first.detail}"),
        (f" ({', '.join(notes)})" if notes else "", "dim"),
        _plain(f" at {first.caller}" if depth == 0 and first.caller != NOWHERE else ""),
    )
    if depth == 0:
        return
    for caller, findings in lines[:depth]:
        yield from _describe_line(caller, findings, first, full=depth is None)
    if first.evidence:
        yield _plain(f"  evidence: {first.evidence} ({first.reference})", "dim")
    if first.advice:
        yield _plain(f"  fix: {first.advice}", "green")


def _describe_line(
    caller: SourceLine, findings: _Cause, quoted: Finding, *, full: bool
) -> Iterator[Text]:
    if caller != NOWHERE or findings[0].kind is not Kind.LOST:
        yield Text.assemble("  ", _place(caller, "bold"))
    most = None if full else 1
    sources = [str(it.source) for it in findings if it.source not in (caller, NOWHERE)]
    tests = sorted({test for finding in findings for test in finding.tests})
    if tests and not full:
        tests[0] = _LONG_PARAMETERS.sub("[...]", tests[0])
    routes = [f"from {some_of(sources, most)}"] if sources else []
    routes += [f"in {some_of(tests, most)}"] if tests else []
    if routes:
        yield _plain(f"    {', '.join(routes)}", "dim")
    for finding in findings:
        if finding.detail != quoted.detail and (full or finding.other != NOWHERE):
            yield _plain(f"    {finding.operator}: {finding.detail}", "dim")
    for reason in dict.fromkeys(it.reason for it in findings if it.reason):
        yield _plain(f"    {reason}", "yellow")


def _describe_syncs(run: Run, full: bool) -> Iterator[Text]:
    lines = by_caller(it for it in run.open_findings if it.kind is Kind.SYNC)
    totals = [(sum(it.count for it in findings), caller, findings) for caller, findings in lines]
    if not totals:
        return
    busiest = sorted(totals, key=lambda row: -row[0])[: None if full else _MAX_SYNC_LINES]
    everywhere = sum(total for total, _, _ in totals)
    yield Text(f"Host synchronisations: {everywhere:,} from {plural(len(totals), 'line')}")
    width = len(f"{busiest[0][0]:,}")
    advised = False
    for total, caller, findings in busiest:
        yield Text.assemble(f"  {total:>{width},}  ", _place(caller))
        commonest = max(findings, key=lambda finding: finding.count)
        # A few are what any program needs to print its results.
        if commonest.count >= 10 and commonest.advice and not advised:
            advised = True
            yield _plain(f"    fix: {commonest.advice}", "green")


def _place(source: SourceLine, style: str = "") -> Text:
    code = source.code
    if len(code) > _MAX_CODE_LENGTH:
        code = code[: _MAX_CODE_LENGTH - 3] + "..."
    return Text.assemble(_plain(source, style), _plain(f"  {code}" if code else "", "dim"))


def _plain(value: object, style: str = "") -> Text:
    """Users' text can hold neither markup nor terminal controls."""
    return Text(printable(str(value)), style)
