"""A family's C++: a header of argument structs and declarations, and a source of entries."""

import json
import re

from operator_table.entry import CODES, DTYPES
from operator_table.table import blaming

_TYPES = {
    **{"Tensor": "Argument", "Tensor[]": "Named<at::TensorList>"},
    **{"int[]": "Named<at::IntArrayRef>", "SymInt[]": "Named<c10::SymIntArrayRef>"},
    **{"bool[]": "c10::ArrayRef<bool>", "float[]": "c10::ArrayRef<double>"},
    **{"int": "int64_t", "SymInt": "c10::SymInt", "float": "double", "bool": "bool"},
    **{"str": "std::string_view", "Scalar": "at::Scalar", "ScalarType": "at::ScalarType"},
    **{"Layout": "at::Layout", "Device": "at::Device", "Generator": "at::Generator"},
}
_RESULTS = {**_TYPES, "Tensor": "Tensor", "Tensor[]": "std::vector<Tensor>"}
_NOTICE = "// Generated from csrc/ops/npu/{}/operators.yaml by tools/operator_table."


def _field_type(parameter):
    """An absent tensor is undefined, and an absent list is empty."""
    base = re.sub(r"\d|\?", "", parameter.type)
    if base not in _TYPES:
        raise ValueError(f"{parameter.name} has the type {parameter.type}, which has no C++ form")
    optional = "?" in parameter.type and base != "Tensor" and "[" not in base
    return f"std::optional<{_TYPES[base]}>" if optional else _TYPES[base]


def _fields_of(entry):
    """By the field's name, its type and the argument's index. Nothing may read the others."""
    return {
        entry.rename.get(argument.name, argument.name): (_field_type(argument), i)
        for i, argument in enumerate(entry.schema.arguments)
        if argument.name not in entry.tuning_only + entry.unimplemented
    }


def _structs(entries):
    """Entries that name one struct get the union of their fields."""
    structs = {}
    for entry in entries:
        struct = structs.setdefault(entry.struct_name, {})
        with blaming(entry.family, entry.name):
            for name, (type_, _) in _fields_of(entry).items():
                if {struct.get(name), type_} == {_TYPES["int[]"], _TYPES["SymInt[]"]}:
                    struct[name] = _TYPES["SymInt[]"]
                elif struct.setdefault(name, type_) != type_:
                    raise ValueError(f"{name} is both {struct[name]} and {type_}")
    return structs


def _result_type(entry):
    types = [_RESULTS[result.type] for result in entry.new_results]
    return f"std::tuple<{', '.join(types)}>" if len(types) > 1 else types[0] if types else "void"


def header(family, entries):
    entries = [entry for entry in entries if entry.has_function]
    lines = [_NOTICE.format(family), "#pragma once", "", '#include "ops/framework/call.h"']
    if any(entry.front for entry in entries):
        lines.append('#include "ops/framework/boxed.h"')
    lines += ["", f"namespace foothill::ops::{family} {{", "namespace args {", ""]
    for name, fields in _structs(entries).items():
        lines += [f"struct {name} {{", *(f"  {t} {n};" for n, t in fields.items()), "};", ""]
    lines += ["}  // namespace args", ""]
    declarations = {}
    for entry in entries:
        parameters = f"const Call& call, const args::{entry.struct_name}& a"
        declarations[f"{_result_type(entry)} {entry.function_name}({parameters});"] = None
        if entry.front:
            declarations[f"Stack {entry.function_name}_front({parameters}, const Next& next);"] = (
                None
            )
    return "\n".join([*lines, *declarations, "", f"}}  // namespace foothill::ops::{family}", ""])


def _braced(items):
    return "{" + ", ".join(map(str, items)) + "}"


def _text(value):
    return json.dumps(str(value))


def _chips(names):
    return " | ".join(f"chips::k{name}" for name in names)


def _basis(row):
    return _braced([f"chips::Evidence::k{row.evidence.title()}", _text(row.source)])


def _dtypes(names):
    return _braced(f"at::ScalarType::{DTYPES[name]}" for name in names)


def _kernels(entry):
    name = {("aclop",): "AclopOnly", ("aclnn",): "AclnnOnly", ("aclnn", "aclop"): "Both"}
    kind = name[tuple(sorted(entry.generations))]
    return f"Kernels::k{kind}" + ("FormatAware" if entry.format_aware else "")


def _limits(entry):
    for limit in entry.limits:
        where = [
            entry.schema.index(limit.argument),
            f"Limit::k{limit.on.title()}",
            _braced(limit.dims),
        ]
        bounds = [
            "INT64_MIN" if limit.min is None else int(limit.min),
            "INT64_MAX" if limit.max is None else int(limit.max),
            limit.multiple_of,
        ]
        yield _braced(
            [
                *where,
                *bounds,
                _dtypes(limit.dtypes),
                _chips(limit.chips),
                CODES[limit.code],
                _basis(limit),
            ]
        )


def _formula(entry):
    formula = entry.formula
    operands = _braced(_braced([f"Operand::k{kind}", n]) for kind, n in formula.operands)
    targets = _braced(map(_braced, formula.targets))
    return _braced([_text(formula.operator), operands, targets, json.dumps(formula.materializes)])


def _absent(name, type_):
    """A field of a shared struct that this operator lacks."""
    if type_ == "Argument":
        return _braced([_text(name), "Tensor()"])
    return _braced(["{}", _text(name)]) if type_.startswith("Named") else "{}"


def _entry(entry, structs):
    index = entry.schema.index

    def indices(names):
        return _braced(-1 if name is None else index(name) for name in names) if any(names) else ""

    def unpacked():
        own = _fields_of(entry)
        values = (
            f"frame.get<{type_}>({own[name][1]})" if name in own else _absent(name, type_)
            for name, type_ in structs[entry.struct_name].items()
        )
        return f"call, {_braced(values)}"

    def thunk(call, pushes=True):
        body = f"frame.push({call})" if pushes else call
        return f"[](const Call& call, [[maybe_unused]] Frame& frame) {{ {body}; }}"

    role = "Composite" if entry.composite else "Function"
    role = "Form" if entry.form_of else "Gradient" if entry.gradient_of else role
    function = f"{entry.family}::{entry.function_name}"
    fields = {
        "schema": _text(entry.schema),
        "role": f"Role::k{role}",
        "main": not entry.has_function and _text(entry.form_of or entry.gradient_of),
        "functional": entry.functional and _text(entry.functional),
        "function": entry.has_function and thunk(f"{function}({unpacked()})", entry.new_results),
        "front": entry.front and thunk(f"{function}_front({unpacked()}, frame.next())"),
        "capability": _braced(
            [_text(entry.feature or entry.schema.name), _chips(entry.chips), _basis(entry)]
        ),
        "kernels": entry.generations and _kernels(entry),
        "dtypes": _braced(_braced([index(n), _dtypes(d)]) for n, d in entry.dtypes.items()),
        "choices": _braced(
            _braced([index(n), _braced(map(_text, c))]) for n, c in entry.choices.items()
        ),
        "limits": _braced(_limits(entry)),
        "unimplemented": indices(entry.unimplemented),
        "on_cpu": indices(entry.on_cpu),
        "writes": indices(entry.writes),
        "returned": indices(entry.returned),
        "moves": entry.moves and "true",
        "stateful": entry.stateful and "true",
        "random": entry.random and "true",
        "backward": entry.formula and _formula(entry),
    }
    given = (f".{key} = {value}" for key, value in fields.items() if value and value != "{}")
    return "    {" + ",\n     ".join(given) + "},"


def source(family, entries):
    structs = _structs(entry for entry in entries if entry.has_function)
    return "\n".join(
        [
            _NOTICE.format(family),
            f'#include "ops/npu/{family}/operators.h"',
            "",
            '#include "ops/framework/table/entry.h"',
            "",
            "namespace foothill::ops::table {",
            "namespace {",
            "",
            f"const Entry {family}_entries[] = {{",
            *(_entry(entry, structs) for entry in entries),
            "};",
            f"const Family {family}_family({family}_entries);",
            "",
            "}  // namespace",
            "}  // namespace foothill::ops::table",
            "",
        ]
    )
