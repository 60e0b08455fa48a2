"""The page's menus, in Chromium. `scripts/check browser` installs what this needs."""

import shutil

import pytest

from foothill.report import page
from foothill.report.model import NOWHERE, Finding, Kind, Report, Run, SourceLine

pytestmark = pytest.mark.slow

AWKWARD = "</style>'] {b.py"


def test_the_menus_narrow_the_findings():
    playwright = pytest.importorskip("playwright.sync_api")

    def finding(name, kind, file, library=NOWHERE):
        return Finding(kind, name, "why", "", SourceLine(file, 1), library, 1, ())

    first = [finding("a", Kind.REFUSAL, "a.py"), finding("b", Kind.REFUSAL, AWKWARD)]
    first.append(finding("c", Kind.SYNC, "a.py", SourceLine("lib.py", 2)))
    runs = [Run("A2", False, 0, 0, first, []), Run("A3", False, 0, 0, first[1:], [])]
    with playwright.sync_playwright() as tools:
        tab = tools.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.set_content(page.render(Report([], "", runs)))

        def shown(**choices):
            for menu in ("kind", "chip", "file"):
                tab.select_option(f"#{menu}", label=choices.get(menu, "All"))
            return "".join(tab.locator(".finding:visible > .operator").all_inner_texts())

        assert shown() == "bacbc"
        assert shown(kind="sync") == "cc"
        assert shown(chip="A3") == "bc"
        assert shown(file=AWKWARD) == "bb"
        assert shown(file="lib.py") == "cc"
        assert shown(kind="refusal", chip="A2", file="a.py") == "a"
        assert shown(kind="refusal", file="lib.py") == ""
        assert tab.locator("article:visible").count() == 0
