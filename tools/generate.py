"""Writes what follows from the tables of operators. The build runs it with --build."""

import argparse
import sys
from pathlib import Path

from operator_table import cpp, reference, stubs
from operator_table.table import Table, TableError

REFERENCE = Path(__file__).resolve().parents[1] / "docs" / "reference" / "operators.md"


def write(path, text):
    """A file that stays the same keeps its date, so that only one family is compiled again."""
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, metavar="FOLDER", help="write C++ and type stubs")
    parser.add_argument("--docs", action="store_true", help="write the reference page")
    options = parser.parse_args()
    table = Table()
    if options.docs:
        write(REFERENCE, reference.page(table))
    if options.build:
        for family in {entry.family for entry in table}:
            entries = [entry for entry in table if entry.family == family]
            folder = options.build / "ops" / "npu" / family
            write(folder / "operators.h", cpp.header(family, entries))
            write(folder / "operators.cpp", cpp.source(family, entries))
        write(options.build / "torch_npu-stubs" / "__init__.pyi", stubs.stubs(table))
        write(options.build / "torch_npu-stubs" / "py.typed", "partial\n")


if __name__ == "__main__":
    try:
        main()
    except TableError as error:
        sys.exit(str(error))
