"""An entry's `backward`: one call of another operator, whose results are the gradients."""

import ast
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Formula:
    operator: str
    # One for each of that operator's arguments: a kind from Operand in entry.h, and its number.
    operands: list[tuple[str, int]]
    # Each differentiable argument's index, and that of the result which is its gradient.
    targets: list[tuple[int, int]]
    # Whether a gradient that autograd does not have must be passed as zeros.
    materializes: bool


def read_formula(entry, find):
    """From a form such as {"x1|x2, gamma": "npu_y_backward(grad, x1, result1, needs)"}."""
    if not isinstance(entry.backward, dict) or len(entry.backward) != 1:
        raise ValueError("backward must be autograd, linear, or one {inputs: call}")
    [(inputs, text)] = entry.backward.items()
    name, _, rest = text.partition("(")
    schema = find(name).schema
    call = ast.parse(f"f({rest}", mode="eval").body
    if len(call.args) > len(schema.arguments):
        raise ValueError(f"{name} takes only {len(schema.arguments)} arguments")
    nodes = dict(enumerate(call.args)) | {schema.index(k.arg): k.value for k in call.keywords}
    operands = []
    for i, argument in enumerate(schema.arguments):
        if i not in nodes and argument.default is None:
            raise ValueError(f"the call of {name} lacks {argument.name}")
        operands.append(_operand(entry.schema, nodes[i]) if i in nodes else ("Default", 0))
    groups = [group.strip().split("|") for group in inputs.split(",")]
    if len(groups) > len(schema.results):
        raise ValueError(f"{name} has only {len(schema.results)} results")
    targets = [(entry.schema.index(x), i) for i, group in enumerate(groups) for x in group]
    takers = [
        a for a, (kind, _) in zip(schema.arguments, operands, strict=True) if kind == "Gradient"
    ]
    materializes = len(takers) > 1 and any(taker.type == "Tensor" for taker in takers)
    return Formula(schema.qualified, operands, targets, materializes)


def _operand(schema, node):
    match node:
        case ast.Attribute(ast.Name(name), "shape" | "dtype" as what):
            return what.title(), schema.index(name)
        case ast.Name("needs"):
            return "Needs", 0
        case ast.Name(name) if numbered := re.fullmatch(r"(grad|result)(\d*)", name):
            if int(numbered[2] or 0) >= len(schema.results):
                raise ValueError(f"there is no {name}: {schema.name} has too few results")
            return "Gradient" if numbered[1] == "grad" else "Result", int(numbered[2] or 0)
        case ast.Name(name):
            return "Argument", schema.index(name)
    value = ast.literal_eval(node)
    if value is None:
        return "None", 0
    if not isinstance(value, int):
        raise ValueError(f"a formula's constants are None, bools and ints, but got {value!r}")
    return "Bool" if isinstance(value, bool) else "Int", int(value)
