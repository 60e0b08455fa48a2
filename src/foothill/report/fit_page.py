"""The page's section on memory."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from foothill.report import chart, fit
from foothill.report.breakdown import Breakdown, Holding
from foothill.report.markup import tag
from foothill.report.model import NOWHERE, Run, size


def section(run: Run) -> Iterator[Element]:
    if not run.memory:
        return
    yield tag("h3", "Memory")
    if found := fit.tightest(run):
        use, breakdown = found
        tint = {True: "clean", False: "refusal", None: "doubt"}[fit.fits(breakdown, run)]
        verdict = tag("p", tag("b", fit.verdict(use, breakdown, run)))
        yield tag(f"div.card.verdict.{tint}", verdict, tag("p.faint", fit.NOT_COUNTED))
        yield tag("figure.card", *chart.draw_uses(use, breakdown))
        if breakdown.holdings:
            yield tag("div.card", _holdings(breakdown))
    if not found or len(run.memory) > 1:
        yield tag("figure.card", *chart.draw(run.memory))


def _holdings(breakdown: Breakdown) -> Element:
    heading = tag(
        "tr", tag("th", "Held at the peak", colspan="2"), tag("th", "Use"), tag("th", "Line")
    )
    largest = breakdown.holdings[0].bytes
    return tag("table", heading, *(_holding(each, largest) for each in breakdown.holdings))


def _holding(holding: Holding, largest: int) -> Element:
    line = tag(
        "td", tag("p", tag("code.file", str(holding.source)), " ", tag("code", holding.source.code))
    )
    if holding.library != NOWHERE:
        through = tag("code", f"{holding.library} {holding.library.code}")
        line.append(tag("p.faint", "Through ", through))
    bar = tag(f"div.bar.{holding.use.value}", style=f"width: {holding.bytes / largest:.1%}")
    cells = (
        tag("td.number", size(holding.bytes)),
        tag("td.bars", bar),
        tag("td.use", holding.use.noun),
    )
    return tag("tr", *cells, line)
