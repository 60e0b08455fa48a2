"""The reference page, docs/reference/rules.md."""

import itertools
import re

from operator_table.entry import CHIPS

_HEAD = """# The card's rules

Generated from the tables in `csrc/chips/rules/` by `python tools/generate.py --docs`.

[Chips](../guide/chips.md) explains the evidence, and has the rules that cover all operators. The
limits on single arguments of `torch_npu`'s operators are in [their reference](operators.md).
Sources without a link are files and manual pages of Ascend/op-plugin and Ascend/pytorch. Nothing
has been checked on a card.
"""


def _cell(text):
    return re.sub(r"([|*<\[])", r"\\\1", " ".join(text.split()))


def _row(rule):
    chips = "all" if rule.chips == CHIPS else ", ".join(rule.met_on)
    effect = rule.finding
    if effect == "refusal":
        marks = [rule.raises] * (rule.raises != "RuntimeError") + [rule.code] * (
            rule.code != "none"
        )
        effect = ", ".join([effect, *marks])
    links = re.sub(
        r"https://github.com/[^/]+/([^/]+)/\w+/(\d+)", r"[\1 \2](\g<0>)", _cell(rule.source)
    )
    cells = [
        ", ".join(f"`{name}`" for name in rule.operators),
        _cell(rule.says),
        chips + (f" with {rule.generation}" if rule.generation else ""),
        effect,
        f"{rule.evidence}: {links}",
    ]
    return f"| {' | '.join(cells)} |"


def page(rules):
    lines = [_HEAD]
    for table, own in itertools.groupby(rules, key=lambda rule: rule.table):
        lines.append(f"## {table.replace('_', ' ').capitalize()}\n")
        lines += ["| Operators | Rule | Chips | Effect | Evidence |", "|---|---|---|---|---|"]
        lines += [*map(_row, own), ""]
    return "\n".join(lines)
