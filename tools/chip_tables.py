"""Rewrites the tables in the docs from the data in csrc/chips. Run it after a build."""

import collections
import re
from pathlib import Path

from foothill import _chips

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGES = [DOCS / "guide" / "chips.md", DOCS / "reference" / "aten.md"]


def table(header, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def grouped(pairs):
    groups = collections.defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def families():
    return grouped((chip.family, chip) for chip in _chips.known_chips())


def chips():
    rows = [
        [
            family,
            ", ".join(f"{chip.name} ({chip.soc_version})" for chip in members),
            " or ".join(sorted({str(chip.memory >> 30) for chip in members})),
        ]
        for family, members in families().items()
    ]
    return table(["Family", "SoC names and version numbers", "Memory, GiB"], rows)


def capabilities():
    rows = [
        [
            what,
            *("yes" if name in re.findall(r"\w+", able) else "no" for name in families()),
            source,
        ]
        for what, able, source in _chips.device_capabilities()
    ]
    return table(["", *families(), "Source"], rows)


def operators():
    kernels = {(True, True): "both", (False, True): "aclnn", (True, False): "aclop"}
    groups = grouped(
        ((kernels.get((aclop, aclnn), "none"), dtypes if aclop or aclnn else ""), name)
        for name, aclop, aclnn, dtypes in _chips.card_operators()
    )
    rows = [[code(names), *key] for key, names in sorted(groups.items())]
    return table(["Operators", "Kernels", "Documented dtypes"], rows)


def with_current_tables(page):
    for make in (chips, capabilities, operators):
        marker = f"<!-- generated: {make.__name__} -->\n"
        before, found, rest = page.partition(marker)
        if found:
            page = before + marker + make() + rest[rest.index("<!-- end -->") :]
    return page


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_current_tables(path.read_text()))
