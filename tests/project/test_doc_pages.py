"""The docs' links lead somewhere, and their generated parts are current."""

import re

import chip_tables
import generate
import pytest
from operator_table import reference
from rule_table import reference as rules_reference
from rule_table.rule import read_rules
from samples import TABLE
from support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^):#\s]*)(?:#([^)]+))?\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_references_are_current():
    wanted = reference.pages(TABLE) | {"rules.md": rules_reference.page(read_rules())}
    folder = generate.REFERENCE
    pages = [folder / "rules.md", folder / "operators.md", *folder.glob("operators/*")]
    found = {str(page.relative_to(folder)): page.read_text() for page in pages}
    assert found == wanted, "run tools/generate.py --docs"


@pytest.mark.parametrize("page", chip_tables.PAGES, ids=lambda page: page.name)
def test_the_chips_tables_are_current(page):
    text = page.read_text()
    assert text == chip_tables.with_current_tables(text), "run tools/chip_tables.py"
