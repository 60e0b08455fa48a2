"""Writes what follows from the tables of operators and rules. The build runs it."""

import argparse
import json
import sys
from pathlib import Path

from operator_table import cpp, reference, stubs
from operator_table.table import Table, TableError
from rule_table import cpp as rules_cpp
from rule_table import reference as rules_reference
from rule_table.probes import probes
from rule_table.rule import read_rules

REFERENCE = Path(__file__).resolve().parents[1] / "docs" / "reference"


def write(path, text):
    """A file that stays the same keeps its date, so that only one family is compiled again."""
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def write_rules(folder):
    rules = read_rules()
    tables = sorted({rule.table for rule in rules})
    for table in tables:
        own = [rule for rule in rules if rule.table == table]
        write(folder / "rules" / f"{table}.h", rules_cpp.header(own))
        write(folder / "rules" / f"{table}.cpp", rules_cpp.source(table, own))
    write(folder / "rule_tables.cpp", rules_cpp.index(tables))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, metavar="FOLDER", help="write C++, stubs and texts")
    parser.add_argument("--docs", action="store_true", help="write the reference pages")
    parser.add_argument("--rules", type=Path, metavar="FOLDER", help="write the rules' C++")
    parser.add_argument("--probes", type=Path, metavar="FILE", help="write the conformance probes")
    options = parser.parse_args()
    if options.rules:
        write_rules(options.rules / "chips")
    if not (options.docs or options.build or options.probes):
        return
    table = Table()
    if options.docs:
        for path, text in reference.pages(table).items():
            write(REFERENCE / path, text)
        write(REFERENCE / "rules.md", rules_reference.page(read_rules()))
    if options.probes:
        write(options.probes, json.dumps(probes(read_rules(), table)))
    if options.build:
        for family in {entry.family for entry in table}:
            entries = [entry for entry in table if entry.family == family]
            folder = options.build / "ops" / "npu" / family
            write(folder / "operators.h", cpp.header(family, entries))
            write(folder / "operators.cpp", cpp.source(family, entries))
        write(options.build / "operators.json", json.dumps(reference.texts(table)))
        write(options.build / "torch_npu-stubs" / "__init__.pyi", stubs.stubs(table))
        write(options.build / "torch_npu-stubs" / "py.typed", "partial\n")


if __name__ == "__main__":
    try:
        main()
    except TableError as error:
        sys.exit(str(error))
