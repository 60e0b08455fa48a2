"""The report as one HTML page, with no script and nothing to fetch.

It is built as a tree and then serialised, so users' text cannot become markup.
"""

import shlex
from collections.abc import Iterator
from importlib import resources
from xml.etree.ElementTree import Element, tostring

import foothill
from foothill.report import dry, fit_page
from foothill.report.markup import tag
from foothill.report.model import NOWHERE, Finding, Kind, Report, Run, by_line, plural, size

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render(report: Report) -> str:
    command = shlex.join(report.command)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"Foothill report: {command}"),
        tag("style", resources.files(__package__).joinpath("page.css").read_text("utf-8")),
    )
    body = tag(
        "body",
        tag("header", tag("h1", "Foothill report"), tag("code", command)),
        *([_comparison(report)] if len(report.runs) > 1 else []),
        *(_run(run, index) for index, run in enumerate(report.runs)),
        tag(
            "footer",
            f"Foothill {foothill.__version__} stood in for the card on a CPU. Its rules come from "
            "public sources, and have not been checked on a card.",
        ),
    )
    page = tag("html", head, body, lang="en")
    return f"<!DOCTYPE html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _comparison(report: Report) -> Element:
    chips = (
        tag("th.number", tag("a", run.chip, href=f"#run-{index}"))
        for index, run in enumerate(report.runs)
    )
    rows = [
        tag(
            "tr",
            tag("td", tag("code", str(source))),
            tag("td", _badge(kind)),
            tag("td", tag("code", operator)),
            *(tag("td.number", f"{n:,}") if n else tag("td.number.faint", "-") for n in counts),
        )
        for (source, kind, operator), counts in report.counts_by_chip().items()
    ]
    endings = (tag("td.number.faint", run.ending()) for run in report.runs)
    heading = tag("tr", tag("th", "Line"), tag("th", "Kind"), tag("th", "Operator"), *chips)
    table = tag("table", heading, *rows, tag("tr", tag("td", colspan="3"), *endings))
    return tag("section", tag("h2", "Findings by chip"), tag("div.card", table))


def _run(run: Run, index: int) -> Element:
    facts = [*(["lenient"] if run.lenient else []), run.ending(), f"{run.seconds:.1f} s"]
    return tag(
        "section",
        tag("h2", run.chip, tag("small", " \N{MIDDLE DOT} ".join(facts))),
        tag("div.tiles", *_tiles(run)),
        *_dry_run(run),
        *_faults(run),
        *_syncs(run),
        *fit_page.section(run),
        id=f"run-{index}",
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
            number = sum(finding.count for finding in run.findings if finding.kind is kind)
        if number or kind in (Kind.REFUSAL, Kind.FALLBACK):
            label = plural(number, kind.noun).partition(" ")[2]
            yield tag(
                f"div.tile.{kind.value if number else 'clean'}", tag("b", f"{number:,}"), label
            )
    if run.memory:
        fullest = max(run.memory, key=lambda use: use.peak)
        yield tag("div.tile", tag("b", size(fullest.peak)), f"peak, of {size(fullest.capacity)}")


def _faults(run: Run) -> Iterator[Element]:
    lines = by_line(finding for finding in run.findings if finding.kind is not Kind.SYNC)
    if not lines:
        verdict = run.verdict()
        yield tag("p.card.empty", f"{verdict[0].upper()}{verdict[1:]}.")
    for source, findings in lines:
        place = tag("div.place", tag("code.file", str(source)), tag("code", source.code))
        yield tag("article.card", place, *map(_finding, findings))


def _finding(finding: Finding) -> Element:
    text = tag("div", tag("p", tag("code.operator", finding.operator), " ", finding.detail))
    if finding.library != NOWHERE:
        text.append(tag("p.faint", "Through ", tag("code", str(finding.library))))
    if finding.evidence:
        text.append(tag("p.faint", f"Evidence: {finding.evidence} ({finding.reference})"))
    if finding.fix:
        text.append(tag("p.fix", finding.fix))
    count = tag(
        "div.number.faint", "" if finding.kind is Kind.LOST else plural(finding.count, "call")
    )
    if finding.ranks:
        count.append(tag("p", f"ranks: {', '.join(map(str, finding.ranks))}"))
    return tag("div.finding", tag("div", _badge(finding.kind)), text, count)


def _syncs(run: Run) -> Iterator[Element]:
    syncs = [finding for finding in run.findings if finding.kind is Kind.SYNC]
    if not syncs:
        return
    rows = (
        tag(
            "tr",
            tag("td.number", f"{sync.count:,}"),
            tag("td", tag("code.file", str(sync.source)), tag("p", tag("code", sync.source.code))),
            tag(
                "td",
                tag("p", tag("code.operator", sync.operator), " ", sync.detail),
                tag("p.fix", sync.fix),
            ),
        )
        for sync in sorted(syncs, key=lambda sync: -sync.count)
    )
    heading = tag("tr", tag("th.number", "Calls"), tag("th", "Line"), tag("th", "Cause"))
    yield tag("h3", "Host synchronisations")
    yield tag("div.card", tag("table", heading, *rows))


def _badge(kind: Kind) -> Element:
    return tag(f"span.badge.{kind.value}", kind.value, title=kind.noun)
