"""The report as one HTML page, with no script and nothing to fetch.

It is built as a tree and then serialised, so users' text cannot become markup.
"""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from xml.etree.ElementTree import Element, tostring

import foothill
from foothill.report import dry, fit_page
from foothill.report.filters import Filters
from foothill.report.markup import tag
from foothill.report.model import (
    NOWHERE,
    Finding,
    Kind,
    Report,
    Run,
    by_caller,
    by_cause,
    plural,
    size,
    some_of,
)

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render(report: Report) -> str:
    command, filters = shlex.join(report.command), Filters(report)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"Foothill report: {command}"),
        tag("style", resources.files(__package__).joinpath("page.css").read_text("utf-8")),
        tag("style", filters.rules()),
    )
    body = tag(
        "body",
        tag("header", tag("h1", "Foothill report"), tag("code", command)),
        filters.menus(),
        *([_comparison(report, filters)] if len(report.runs) > 1 else []),
        *(_run(run, index, filters) for index, run in enumerate(report.runs)),
        tag(
            "footer",
            f"Foothill {foothill.__version__} stood in for the card on a CPU. Its rules come from "
            "public sources, and have not been checked on a card.",
        ),
    )
    page = tag("html", head, body, lang="en")
    return f"<!DOCTYPE html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _comparison(report: Report, filters: Filters) -> Element:
    def cells(selector: str, contents: Iterable[Element | str]) -> Iterator[Element]:
        for run, content in zip(report.runs, contents, strict=True):
            yield tag(selector, content, **filters.for_chips([run.chip]))

    rows = [
        tag(
            "tr",
            tag("td", _badge(cause[0].kind)),
            tag("td", tag("code.operator", some_of([it.operator for it in cause], 3))),
            tag("td", cause[0].bare_detail),
            *cells("td.number", (f"{count:,}" if count else "-" for count in counts)),
            **filters.for_findings(cause),
            **filters.for_chips(run.chip for run, n in zip(report.runs, counts, strict=True) if n),
        )
        for cause, counts in report.counts_by_chip()
    ]
    links = (tag("a", run.chip, href=f"#run-{index}") for index, run in enumerate(report.runs))
    titles = (tag("th", title) for title in ("Kind", "Operator", "Cause"))
    endings = cells("td.number.faint", (run.ending() for run in report.runs))
    table = tag(
        "table",
        tag("tr", *titles, *cells("th.number", links)),
        *rows,
        tag("tr", tag("td", colspan="3"), *endings),
    )
    return tag("section", tag("h2", "Calls by cause and chip"), tag("div.card", table))


def _run(run: Run, index: int, filters: Filters) -> Element:
    facts = [*(["lenient"] if run.lenient else []), run.ending(), f"{run.seconds:.1f} s"]
    return tag(
        "section",
        tag("h2", run.chip, tag("small", " \N{MIDDLE DOT} ".join(facts))),
        tag("div.tiles", *_tiles(run)),
        *_dry_run(run),
        *_findings(run, filters),
        *_operators(run),
        *fit_page.section(run),
        id=f"run-{index}",
        **filters.for_chips([run.chip]),
    )


def _dry_run(run: Run) -> Iterator[Element]:
    for sentence, lines in dry.describe(run.dry) if run.dry else ():
        yield tag("p", sentence)
        if lines:
            yield tag("ul", *(tag("li", tag("code", line)) for line in lines))


def _tiles(run: Run) -> Iterator[Element]:
    if not run.used_device:
        return
    for kind in Kind:
        number = run.number_of(kind)
        if kind is Kind.SYNC:
            number = sum(finding.count for finding in run.open_findings if finding.kind is kind)
        if number or kind in (Kind.REFUSAL, Kind.FALLBACK):
            label = plural(number, kind.noun).partition(" ")[2]
            yield tag(
                f"div.tile.{kind.value if number else 'clean'}", tag("b", f"{number:,}"), label
            )
    if run.memory:
        fullest = max(run.memory, key=lambda use: use.peak)
        yield tag("div.tile", tag("b", size(fullest.peak)), f"peak, of {size(fullest.capacity)}")


def _findings(run: Run, filters: Filters) -> Iterator[Element]:
    faults = [it for it in run.open_findings if it.kind is not Kind.SYNC]
    if not faults:
        verdict = run.verdict()
        yield tag("p.card.empty", f"{verdict[0].upper()}{verdict[1:]}.")
    for title, findings in {
        "In your code": [it for it in faults if not it.in_library],
        "In libraries": [it for it in faults if it.in_library],
        "Host synchronisations": [it for it in run.open_findings if it.kind is Kind.SYNC],
        "Accepted": [it for it in run.findings if it.suppression],
    }.items():
        if findings:
            causes = (_cause(cause, filters) for cause in by_cause(findings))
            yield tag("div", tag("h3", title), *causes, **filters.for_findings(findings))
    if run.findings:
        yield tag("p.shown.faint", f" of {plural(len(run.findings), 'finding')} shown")


def _cause(cause: Sequence[Finding], filters: Filters) -> Element:
    findings = [finding for _, group in by_caller(cause) for finding in group]
    first = findings[0]
    text = tag("div", tag("p", first.detail))
    if first.evidence:
        text.append(tag("p.faint", f"Evidence: {first.evidence} ({first.reference})"))
    if advice := next((it.advice for it in findings if it.advice), ""):
        text.append(tag("p.fix", advice))
    rows = (_finding(finding, first, filters) for finding in findings)
    heading = tag("div.cause", tag("div", _badge(first.kind)), text)
    return tag("article.card", heading, *rows, **filters.for_findings(cause))


def _finding(finding: Finding, quoted: Finding, filters: Filters) -> Element:
    caller = finding.caller
    text = tag("div", tag("p", tag("code.file", str(caller)), " ", tag("code", caller.code)))
    if finding.detail != quoted.detail:
        text.append(tag("p.faint", finding.detail))
    if finding.source not in (caller, NOWHERE):
        source = tag("code", f"{finding.source}  {finding.source.code}")
        text.append(tag("p.faint", "From ", source))
    if notes := [
        *([finding.suppression.phrase] if finding.suppression else []),
        *filter(None, [finding.reason]),
    ]:
        text.append(tag("p.note", ": ".join(notes)))
    if finding.tests:
        tests = (tag("p", tag("code", test)) for test in finding.tests)
        text.append(
            tag("details.faint", tag("summary", plural(len(finding.tests), "test")), *tests)
        )
    count = tag(
        "div.number.faint", "" if finding.kind is Kind.LOST else plural(finding.count, "call")
    )
    if finding.ranks:
        count.append(tag("p", f"ranks: {', '.join(map(str, finding.ranks))}"))
    operator = tag("code.operator", finding.operator)
    return tag("div.finding", operator, text, count, **filters.for_findings([finding]))


def _operators(run: Run) -> Iterator[Element]:
    if not run.used_device:
        return
    yield tag("h3", "Ascend operators")
    rows = [
        tag("tr", tag("td", tag("code", name)), tag("td.number", f"{count:,}"))
        for name, count in sorted(run.operators.items(), key=lambda row: -row[1])
    ]
    heading = tag("tr", tag("th", "Operator"), tag("th.number", "Calls"))
    yield (
        tag("div.card", tag("table", heading, *rows)) if rows else tag("p.card.empty", "None ran.")
    )


def _badge(kind: Kind) -> Element:
    return tag(f"span.badge.{kind.value}", kind.value, title=kind.noun)
