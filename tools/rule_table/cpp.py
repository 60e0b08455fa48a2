"""A table's C++: its rules as data, and a name for each that an operator's own code applies."""

import json
import re

_NOTICE = "// Generated from csrc/chips/rules/ by tools/rule_table."
_INCLUDES = ["<cmath>", '"chips/operand.h"', '"chips/rule.h"']
# What a condition can ask of a symbolic tensor, with no guard.
_NEEDS_NO_SIZES = r"\$\w+\.(given|is|is_not|is_true|dim|length|dtype|text|format|on_cpu)\b"


def _constant(rule):
    return "k" + rule.name.title().replace("_", "")


def _entry(rule):
    text = json.dumps
    lambda_ = f"[]([[maybe_unused]] const Operand* a) -> bool {{ return {rule.condition}; }}"
    fields = {
        "name": text(rule.name),
        "operators": text(" ".join(rule.operators)),
        "says": text(rule.says),
        "fix": text(rule.fix),
        "basis": f"{{Evidence::k{rule.evidence.title()}, {text(rule.source)}}}",
        "chips": " | ".join(f"k{chip}" for chip in rule.chips),
        "generation": rule.generation and f"Generation::k{rule.generation.title()}",
        "when": rule.when and lambda_,
        "operands": text(" ".join(rule.operands)),
        "reads_sizes": text("$" in re.sub(_NEEDS_NO_SIZES, "", rule.when)),
        "effect": f"Rule::k{rule.kind.title()}",
        "error": f"Rule::k{rule.raises.removesuffix('Error')}",
        "code": rule.code.startswith("ERR") and str(int(rule.code[3:])),
        "vendor_kernel": text(rule.vendor_kernel),
        "gated": text(rule.gated),
        "fatal": text(rule.fatal),
    }
    return "    {" + ",\n     ".join(f".{k} = {v}" for k, v in fields.items() if v) + "},"


def _file(includes, namespace, lines):
    head = [_NOTICE, *includes, "", f"namespace foothill::{namespace} {{", ""]
    return "\n".join([*head, *lines, "", f"}}  // namespace foothill::{namespace}", ""])


def header(rules):
    names = [f"extern const Rule& {_constant(rule)};" for rule in rules if not rule.when]
    return _file(["#pragma once", '#include "chips/rule.h"'], "chips::rules", names)


def source(table, rules):
    includes = [f"#include {name}" for name in [f'"chips/rules/{table}.h"', *_INCLUDES]]
    lines = [
        "using namespace dtypes;",
        "",
        "constexpr Rule kTable[] = {",
        *map(_entry, rules),
        "};",
    ]
    lines += [
        f"constinit const Rule& {_constant(rule)} = kTable[{index}];"
        for index, rule in enumerate(rules)
        if not rule.when
    ]
    lines.append(f"std::span<const Rule> {table}_table() {{ return kTable; }}")
    return _file(includes, "chips::rules", lines)


def index(tables):
    calls = ", ".join(f"rules::{table}_table()" for table in tables)
    lines = [f"namespace rules {{ std::span<const Rule> {table}_table(); }}" for table in tables]
    lines += [
        "std::span<const std::span<const Rule>> rule_tables() {",
        f"  static const std::span<const Rule> tables[] = {{{calls}}};",
        "  return tables;",
        "}",
    ]
    return _file(['#include "chips/rule.h"'], "chips", lines)
