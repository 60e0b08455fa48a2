"""Type stubs for `torch_npu`, so that editors and type checkers know the operators."""

import collections
import re

_TYPES = {
    **{"Tensor": "Tensor", "int": "int", "SymInt": "int", "float": "float", "bool": "bool"},
    **{"str": "str", "Scalar": "complex", "ScalarType": "torch.dtype", "Layout": "torch.layout"},
    **{"Device": "torch.device | str | int", "Generator": "torch.Generator"},
}
_HEAD = """# Generated from Foothill's tables of operators.
from collections.abc import Sequence
from typing import Any, overload

import torch
from torch import Tensor

def __getattr__(name: str) -> Any: ...
"""


def _annotation(parameter):
    base, size, optional = re.fullmatch(r"(\w+)(?:\[(\d*)\])?(\?)?", parameter.type).groups()
    text = _TYPES[base]
    if base == "int" and re.search(r"dtype|dst_type$", parameter.name):
        text = "torch.dtype | int"  # Ascend's own dtypes are numbers.
    if size is not None:
        text = f"Sequence[{text}]" + (f" | {text}" if size and base == "int" else "")
    return text + (" | None" if optional else "")


def _signature(entry):
    schema = entry.schema
    outputs = [a for a in schema.arguments if a.written_alias and a.keyword_only]
    packed = schema.overload == "out" and len(outputs) > 1
    arguments = [a for a in schema.arguments if not (packed and a in outputs)]
    parts = [
        f"{a.name}: {_annotation(a)}" + ("" if a.default is None else " = ...") for a in arguments
    ]
    parts += ["out: Sequence[Tensor]"] * packed
    positional = sum(not argument.keyword_only for argument in arguments)
    if positional < len(parts):
        parts.insert(positional, "*")
    results = [_annotation(result).replace("Sequence", "list") for result in schema.results]
    result = f"tuple[{', '.join(results)}]" if len(results) > 1 else "".join(results) or "None"
    return f"def {schema.name}({', '.join(parts)}) -> {result}:"


def stubs(table):
    forms = collections.defaultdict(list)
    for entry in table:
        if entry.schema.namespace == "npu":
            forms[entry.schema.name].append(entry)
    lines = [_HEAD]
    for _, entries in sorted(forms.items()):
        for entry in entries:
            doc = " ".join(table.main_form(entry).doc.split())
            lines += ["@overload"] * (len(entries) > 1) + [_signature(entry), f"    {doc!r}", ""]
    return "\n".join(lines)
