"""The summary that ends a run."""

import io
from collections.abc import Iterable, Iterator

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from foothill.report import dry, fit
from foothill.report.model import NOWHERE, Finding, Kind, Report, Run, SourceLine, by_line, plural

_MAX_LINES = 40
_MAX_SYNC_LINES = 3
_MAX_CODE_LENGTH = 100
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


def summary(run: Run, *, colour: bool) -> str:
    return _render(_describe(run), colour)


def comparison(report: Report, *, colour: bool) -> str:
    table = Table("Line", "Kind", "Operator", box=None, pad_edge=False)
    for run in report.runs:
        table.add_column(run.chip, justify="right")
    for (source, kind, operator), counts in report.counts_by_chip().items():
        cells: list[RenderableType] = [
            _plain(source),
            Text(kind.value, _STYLES[kind]),
            _plain(operator),
        ]
        table.add_row(*cells, *(f"{count:,}" if count else "-" for count in counts))
    table.add_row("Exit status", "", "", *(str(run.status) for run in report.runs))
    return _render([Text("\nfoothill: findings by chip", "bold"), table], colour)


def _render(parts: Iterable[RenderableType], colour: bool) -> str:
    text = io.StringIO()
    # So wide that nothing is cut or wrapped, and logs can be searched.
    console = Console(file=text, force_terminal=colour, highlight=False, width=100_000, height=1)
    for part in parts:
        console.print(part)
    return text.getvalue()


def _describe(run: Run) -> Iterator[Text]:
    faults = by_line(finding for finding in run.findings if finding.kind is not Kind.SYNC)
    if faults:
        yield Text()
    yield Text(f"foothill: {run.headline()}", "bold")

    gravest = sorted(faults, key=lambda group: group[1][0].kind.order)[:_MAX_LINES]
    for source, findings in sorted(gravest, key=lambda group: group[0]):
        yield Text()
        yield _place(source, "bold")
        for finding in findings:
            yield from _describe_finding(finding)
    if len(faults) > _MAX_LINES:
        hidden = plural(len(faults) - _MAX_LINES, "more line")
        yield Text(f"\n... and {hidden}. A report file lists them all.")
    if faults:
        yield Text()

    yield from _describe_syncs(run)
    for sentence, lines in dry.describe(run.dry) if run.dry else ():
        yield _plain(sentence)
        yield from (_plain(f"  {line}", "dim") for line in lines)
    for use in run.fullest_devices():
        style = "bold red" if use.largest_failed else ""
        yield Text(f"Peak memory on {use.name}: {use.describe()}", style)
    yield from (_plain(line, style) for line, style in fit.summary(run))
    if run.status and run.number_of(Kind.REFUSAL) and not run.lenient:
        yield Text("Lenient mode goes on past refusals, so that one run lists them all.")


def _describe_finding(finding: Finding) -> Iterator[Text]:
    notes = [] if finding.kind is Kind.LOST else [plural(finding.count, "call")]
    if finding.ranks:
        notes.append(f"rank{'s' * (len(finding.ranks) > 1)} {' '.join(map(str, finding.ranks))}")
    yield Text.assemble(
        "  ",
        (finding.kind.value, _STYLES[finding.kind]),
        _plain(f"  {finding.operator}: {finding.detail}"),
        (f" ({', '.join(notes)})" if notes else "", "dim"),
    )
    if finding.library != NOWHERE:
        yield _plain(f"    through {finding.library}", "dim")
    if finding.evidence:
        yield _plain(f"    evidence: {finding.evidence} ({finding.reference})", "dim")
    if finding.fix:
        yield _plain(f"    fix: {finding.fix}", "green")


def _describe_syncs(run: Run) -> Iterator[Text]:
    lines = by_line(finding for finding in run.findings if finding.kind is Kind.SYNC)
    totals = [(sum(it.count for it in findings), source, findings) for source, findings in lines]
    if not totals:
        return
    busiest = sorted(totals, key=lambda row: -row[0])[:_MAX_SYNC_LINES]
    everywhere = sum(total for total, _, _ in totals)
    yield Text(f"Host synchronisations: {everywhere:,} from {plural(len(totals), 'line')}")
    width = len(f"{busiest[0][0]:,}")
    for total, source, _ in busiest:
        yield Text.assemble(f"  {total:>{width},}  ", _place(source))
    commonest = max(busiest[0][2], key=lambda finding: finding.count)
    # A few are what any program needs to print its results.
    if commonest.count >= 10:
        yield _plain(f"    fix: {commonest.fix}", "green")


def _place(source: SourceLine, style: str = "") -> Text:
    code = source.code
    if len(code) > _MAX_CODE_LENGTH:
        code = code[: _MAX_CODE_LENGTH - 3] + "..."
    return Text.assemble(_plain(source, style), _plain(f"  {code}" if code else "", "dim"))


def _plain(value: object, style: str = "") -> Text:
    """Users' text can hold neither markup nor terminal controls."""
    return Text("".join(each if each.isprintable() else " " for each in str(value)), style)
