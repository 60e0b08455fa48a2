"""Turns a kernel's source into a Python function of a `Program` and the kernel's arguments.

Python's syntax means something else in a kernel: `and` works on blocks, a loop's counter is a
tensor, and so is a number once it is assigned. So each such construct becomes a call of the
program. File names and line numbers stay, and tracebacks show the kernel as it was written.
"""

import ast
import functools
import inspect
from collections.abc import Callable
from typing import Any

PROGRAM = "__program"

_METHODS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Mod: "mod"},
    **{ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Not: "not"},
}


def parse(function: Callable[..., Any]) -> ast.FunctionDef:
    lines, first = inspect.getsourcelines(function)
    text = "".join(lines)
    # A nested function is indented, though the lines of its strings may not be.
    nested = text[0].isspace()
    tree = ast.parse("if True:\n" + text if nested else text)
    ast.increment_lineno(tree, first - 1 - nested)
    return next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))


def closure_of(function: Callable[..., Any]) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}


@functools.cache
def translate(function: Callable[..., Any]) -> Callable[..., Any]:
    definition = parse(function)
    definition.decorator_list, definition.returns = [], None
    parameters = [ast.arg(each.arg) for each in definition.args.args]
    rest = definition.args.vararg and ast.arg(definition.args.vararg.arg)
    definition.args = ast.arguments([ast.arg(PROGRAM)], parameters, rest, [], [], None, [])
    _Translator().generic_visit(definition)

    closure = closure_of(function)
    module = ast.parse(f"def make({', '.join(closure)}): return {definition.name}")
    module.body[0].body.insert(0, definition)  # type: ignore[attr-defined]
    scope: dict[str, Any] = {}
    code = compile(ast.fix_missing_locations(module), function.__code__.co_filename, "exec")
    exec(code, function.__globals__, scope)
    translated: Callable[..., Any] = scope["make"](**closure)
    translated.__defaults__ = function.__defaults__
    return translated


def _ask(method: str, where: ast.AST, *args: ast.expr | str) -> ast.Call:
    callee = ast.Attribute(ast.Name(PROGRAM, ast.Load()), method, ast.Load())
    operands = [ast.Constant(each) if isinstance(each, str) else each for each in args]
    return ast.copy_location(ast.Call(callee, operands, []), where)


def _delayed(value: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), value)


class _Translator(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        call = _ask("call", node, node.func, *node.args)
        call.keywords = node.keywords
        return call

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return _ask("attribute", node, self.visit(node.value), node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        indexer = _ask("indexer", node, node.value)
        return ast.copy_location(ast.Subscript(indexer, node.slice, ast.Load()), node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return _ask("binary", node, _METHODS[type(node.op)], node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return _ask("unary", node, _METHODS[type(node.op)], self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) == 1 and (method := _METHODS.get(type(node.ops[0]))):
            return _ask("binary", node, method, node.left, node.comparators[0])
        node.left = _ask("plain", node, node.left)
        node.comparators = [_ask("plain", node, each) for each in node.comparators]
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        method = "and" if isinstance(node.op, ast.And) else "or"
        return _ask("logical", node, method, *map(_delayed, node.values))

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        return _ask("choose", node, node.test, _delayed(node.body), _delayed(node.orelse))

    def visit_If(self, node: ast.If | ast.While) -> ast.AST:
        self.generic_visit(node)
        node.test = _ask("truth", node.test, node.test)
        return node

    visit_While = visit_If

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        self.generic_visit(node)
        check = _ask("check", node, node.test, node.msg or "")
        return ast.copy_location(ast.Expr(check), node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        unpacks = isinstance(node.targets[0], ast.Tuple)
        node.value = _ask("variables" if unpacks else "variable", node, node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        old = ast.parse(ast.unparse(node.target), mode="eval").body
        for part in ast.walk(old):
            ast.copy_location(part, node)
        value = ast.copy_location(ast.BinOp(old, node.op, node.value), node)
        return self.visit_Assign(ast.copy_location(ast.Assign([node.target], value), node))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None:
            return ast.copy_location(ast.Pass(), node)
        assignment = ast.copy_location(ast.Assign([node.target], node.value), node)
        if ast.unparse(node.annotation).endswith("constexpr"):
            return self.generic_visit(assignment)
        return self.visit_Assign(assignment)
