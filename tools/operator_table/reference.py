"""The reference page, docs/reference/operators.md."""

import itertools

from operator_table.entry import CHIPS

_HEAD = """# Operators

Generated from the tables in `csrc/ops/npu/` by `python tools/generate.py --docs`.

Each operator is both `torch_npu.NAME` and `torch.ops.npu.NAME`. A call outside its dtypes or
choices is bad input. One beyond its limits is refused as the card would refuse it, and lenient mode
computes it. Rules that relate two arguments are among [the card's rules](rules.md).
Sources are files and manual pages of Ascend/op-plugin; nothing has been checked on a card.
"""


def _either(items):
    *others, last = map(str, items)
    return f"{', '.join(others)} or {last}" if others else last


def _names(names):
    return ", ".join(f"`{name}`" for name in names)


def _bounds(limit):
    if limit.min is not None and limit.min == limit.max:
        return str(limit.min)
    parts = [f"a multiple of {limit.multiple_of}"] * (limit.multiple_of > 1)
    parts += [f"at least {limit.min}"] * (limit.min is not None)
    return ", ".join(parts + [f"at most {limit.max}"] * (limit.max is not None))


def _limit(limit):
    if limit.on == "dtype":
        rule = f"is {_either(limit.dtypes)}"
    elif limit.on == "elements":
        rule = "is not empty"
    elif limit.on == "size":
        rule = f"has in dimensions {limit.dims} a size that is {_bounds(limit)}"
    else:
        rule = f"has {_bounds(limit)} dimensions" if limit.on == "rank" else f"is {_bounds(limit)}"
    where = "" if limit.chips == CHIPS else f" on {', '.join(limit.chips)}"
    return f"`{limit.argument}` {rule}{where}"


def _gradient(entry):
    if entry.formula is None:
        return "" if entry.composite else "none"
    return _names(entry.schema.arguments[index].name for index, _ in entry.formula.targets)


def _section(table, entry):
    forms = [form for form in table if form.form_of == entry.name and form.is_public]
    # The 950 has no aclop kernels.
    chips = [chip for chip in entry.chips if chip != "950" or entry.generations != ["aclop"]]
    facts = {
        "Chips": "all" if chips == CHIPS else ", ".join(chips),
        "Kernels": ", ".join(entry.generations) + "; takes private formats" * entry.format_aware,
        "Dtypes": "; ".join(f"`{name}` {_either(set_)}" for name, set_ in entry.dtypes.items()),
        "Choices": "; ".join(f"`{name}` {_either(set_)}" for name, set_ in entry.choices.items()),
        "Limits": "; ".join(map(_limit, entry.limits)),
        "Writes": _names(argument.name for argument in entry.written),
        "Gradients": _gradient(entry),
        "No effect": _names(entry.tuning_only),
        "Not implemented": _names(entry.unimplemented),
        "Source": f"{entry.source} (evidence: {entry.evidence})",
    }
    return [
        f"### {entry.name.removeprefix('npu::')}\n",
        "```text",
        *(str(form.schema).removeprefix("npu::") for form in [entry, *forms]),
        "```\n",
        " ".join(entry.doc.split()) + "\n",
        *(f"- {key}: {value}" for key, value in facts.items() if value),
        "",
    ]


def page(table):
    lines = [_HEAD]
    shown = [entry for entry in table if entry.is_public and entry.has_function]
    for family, entries in itertools.groupby(shown, key=lambda entry: entry.family):
        lines.append(f"## {family.replace('_', ' ').capitalize()}\n")
        for entry in entries:
            lines += _section(table, entry)
    return "\n".join(lines)
