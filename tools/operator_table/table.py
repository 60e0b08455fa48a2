"""All the entries, with the operators that follow from them: functional forms and gradients."""

import contextlib
from dataclasses import replace
from pathlib import Path

import yaml
from operator_table.entry import Entry
from operator_table.formula import Formula, read_formula
from operator_table.schema import Parameter, Schema

FOLDER = Path(__file__).resolve().parents[2] / "csrc" / "ops" / "npu"


class TableError(Exception):
    pass


@contextlib.contextmanager
def blaming(table, name):
    """The table is a path, or the name of a family of operators."""
    try:
        yield
    except (ValueError, TypeError, SyntaxError, yaml.YAMLError) as error:
        path = table if isinstance(table, Path) else Path(table, "operators.yaml")
        raise TableError(f"{path.parent.name}/{path.name}: {name}: {error}") from error


class _Loader(yaml.CSafeLoader):
    """PyYAML would keep the last of two equal keys in silence."""

    def construct_document(self, node):
        _refuse_repeated_keys(node)
        return super().construct_document(node)


def _refuse_repeated_keys(node):
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeated_keys(item)
    elif isinstance(node, yaml.MappingNode):
        keys = [key.value for key, _ in node.value]
        for key, value in node.value:
            if keys.count(key.value) > 1:
                raise ValueError(f"{key.value} is given twice after line {node.start_mark.line}")
            _refuse_repeated_keys(value)


def read_entries(path):
    with blaming(path, "cannot be read"):
        entries = yaml.load(path.read_text(encoding="utf-8"), _Loader)
        if not isinstance(entries, list) or not all(isinstance(keys, dict) for keys in entries):
            raise ValueError("it must be a list of entries")
    return entries


class Table:
    def __init__(self, folder=FOLDER):
        self.entries = {}
        for path in sorted(folder.glob("*/operators.yaml")):
            for keys in read_entries(path):
                with blaming(path.parent.name, keys.get("schema", "").partition("(")[0]):
                    self._add(Entry.read(path.parent.name, keys))
        for step in (self._link_form, self._add_functional_form, self._link_backward):
            for entry in list(self):
                with blaming(entry.family, entry.name):
                    step(entry)

    def __iter__(self):
        return iter(self.entries.values())

    def find(self, name):
        qualified = name if "::" in name else f"npu::{name}"
        if qualified not in self.entries:
            raise ValueError(f"no table has {qualified}")
        return self.entries[qualified]

    def main_form(self, entry):
        """The entry that has the function, the checks and the doc."""
        return self.find(entry.form_of or entry.gradient_of or entry.name)

    def _add(self, entry):
        if self.entries.setdefault(entry.name, entry) is not entry:
            raise ValueError("it is listed twice")

    def _link_form(self, entry):
        if not entry.form_of:
            return
        main = self.find(entry.form_of)
        entry.form_of = main.name
        if not main.has_function or bool(main.written) == bool(entry.written):
            raise ValueError(f"{main.name} must have a function, and one of the two must write")
        writer, functional = (entry, main) if entry.written else (main, entry)
        extra = writer.written if writer.written[0].keyword_only and writer is entry else []
        own = [a.type for a in writer.schema.arguments if a not in extra]
        if own != [a.type for a in functional.schema.arguments]:
            raise ValueError(f"its arguments must be those of {main.name}, and then any outputs")
        if len(functional.schema.results) != len(writer.written) + len(writer.new_results):
            raise ValueError(f"{functional.name} must return each argument that the other writes")
        if not functional.returns:  # Otherwise the copies do not come first.
            writer.functional = functional.name

    def _add_functional_form(self, entry):
        """Autograd and compilers take a writing operator as this form, and then copies."""
        if not entry.written or entry.functional or entry.composite:
            return
        results = [Parameter(a.type.rstrip("?"), "") for a in entry.written] + entry.new_results
        schema = _private(entry, "functional", entry.schema.arguments, results)
        self._add(Entry(entry.family, schema, form_of=entry.name))
        entry.functional = schema.qualified

    def _link_backward(self, entry):
        if entry.backward in ("autograd", "linear"):
            self._add_gradient(entry)
        elif entry.backward is not None:
            entry.formula = read_formula(entry, self.find)

    def _add_gradient(self, entry):
        """An operator that runs the function again, under autograd."""
        arguments, results = entry.schema.arguments, entry.schema.results
        if entry.written or any("[" in p.type and "Tensor" in p.type for p in arguments + results):
            raise ValueError(f"backward: {entry.backward} cannot serve writes or lists of tensors")
        inputs = [i for i, argument in enumerate(arguments) if argument.is_tensor]
        incoming = [Parameter("Tensor?", f"grad_result{i}") for i in range(len(results))]
        schema = _private(
            entry,
            "gradient",
            [*incoming, *arguments, Parameter("bool[]", "needs")],
            [Parameter("Tensor", "")] * len(inputs),
        )
        gradient = Entry(entry.family, schema)
        gradient.gradient_of = entry.name
        self._add(gradient)
        saved = "Like" if entry.backward == "linear" else "Argument"
        operands = [("Gradient", i) for i in range(len(results))]
        operands += [(saved if i in inputs else "Argument", i) for i in range(len(arguments))]
        targets = [(argument, i) for i, argument in enumerate(inputs)]
        entry.formula = Formula(schema.qualified, [*operands, ("Needs", 0)], targets, False)


def _private(entry, suffix, arguments, results):
    parts = entry.schema.name.rstrip("_"), entry.schema.overload, suffix
    return Schema(
        "foothill",
        "_".join(filter(None, parts)),
        "",
        tuple(argument.plain() for argument in arguments),
        tuple(replace(result, name="") for result in results),
    )
