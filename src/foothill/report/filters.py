"""The page's menus. CSS alone applies them, so the page needs no script."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

from foothill.report.markup import tag
from foothill.report.model import Finding, Kind, Report


class Filters:
    """An element with the attribute `data-kind` shows only if that lists the chosen kind.

    Likewise for chips and files. Choices are numbered, so no text of the user's reaches the CSS.
    """

    def __init__(self, report: Report) -> None:
        findings = [finding for run in report.runs for finding in run.findings]
        kinds = {finding.kind for finding in findings}
        choices = {
            "kind": [kind.value for kind in Kind if kind in kinds],
            "chip": dict.fromkeys(run.chip for run in report.runs),
            "file": sorted({file for finding in findings for file in _files(finding)}),
        }
        self._numbers = {
            menu: {name: str(number) for number, name in enumerate(names)}
            for menu, names in choices.items()
        }

    def menus(self) -> Element:
        def menu(name: str, numbers: dict[str, str]) -> Element:
            options = (tag("option", text, value=number) for text, number in numbers.items())
            select = tag("select", tag("option", "All", value=""), *options, id=name)
            return tag("label", name.capitalize(), select)

        return tag("nav", *(menu(*each) for each in self._numbers.items()))

    def rules(self) -> str:
        return "".join(
            f"body:has(#{menu} [value='{number}']:checked) "
            f"[data-{menu}]:not([data-{menu}~='{number}']) {{ display: none; }}\n"
            for menu, numbers in self._numbers.items()
            for number in numbers.values()
        )

    def for_chips(self, chips: Iterable[str]) -> dict[str, str]:
        return self._attribute("chip", chips)

    def for_findings(self, findings: Iterable[Finding]) -> dict[str, str]:
        findings = list(findings)
        files = (file for finding in findings for file in _files(finding))
        kinds = (finding.kind.value for finding in findings)
        return self._attribute("kind", kinds) | self._attribute("file", files)

    def _attribute(self, menu: str, names: Iterable[str]) -> dict[str, str]:
        return {f"data_{menu}": " ".join(sorted({self._numbers[menu][name] for name in names}))}


def _files(finding: Finding) -> list[str]:
    return [line.file for line in (finding.source, finding.library) if line.file]
