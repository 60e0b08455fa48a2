"""PyTorch's operator schemas, parsed without PyTorch, whose import would slow every build."""

import re
from dataclasses import dataclass, replace

_SCHEMA = re.compile(r"(?:(\w+)::)?(\w+)(?:\.(\w+))?\((.*)\) -> (.+)")
_PARAMETER = re.compile(r"(\w+)(?:\((\w+)!\))?((?:\[\d*\]|\?)*)(?: (\w+))?(?:=(.+))?")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",\s*(?![^\[]*\])")


@dataclass(frozen=True)
class Parameter:
    type: str  # Without its alias annotation, as in "Tensor?" or "int[2]".
    name: str
    default: str | None = None
    keyword_only: bool = False
    written_alias: str | None = None  # The `a` of Tensor(a!).

    @classmethod
    def parse(cls, text, keyword_only=False):
        if not (match := _PARAMETER.fullmatch(text)):
            raise ValueError(f"cannot read '{text}' in the schema")
        base, alias, suffix, name, default = match.groups()
        return cls(base + suffix, name or "", default, keyword_only, alias)

    @property
    def is_tensor(self):
        return self.type in ("Tensor", "Tensor?")

    def plain(self):
        """Positional, required and not written."""
        return replace(self, default=None, keyword_only=False, written_alias=None)

    def __str__(self):
        annotation = f"Tensor({self.written_alias}!)" if self.written_alias else "Tensor"
        text = f"{self.type.replace('Tensor', annotation)} {self.name}".strip()
        return text if self.default is None else f"{text}={self.default}"


@dataclass(frozen=True)
class Schema:
    namespace: str
    name: str
    overload: str
    arguments: tuple[Parameter, ...]
    results: tuple[Parameter, ...]

    @classmethod
    def parse(cls, text):
        if not (match := _SCHEMA.fullmatch(" ".join(text.split()))):
            raise ValueError("cannot read the schema")
        namespace, name, overload, arguments, results = match.groups()
        parts = _split(arguments)
        star = parts.index("*") if "*" in parts else len(parts)
        return cls(
            namespace or "npu",
            name,
            overload or "",
            tuple(Parameter.parse(part, i > star) for i, part in enumerate(parts) if i != star),
            tuple(map(Parameter.parse, _split(results[1:-1] if results[0] == "(" else results))),
        )

    @property
    def qualified(self):
        """Such as "npu::npu_slice.out"."""
        return f"{self.namespace}::{self.name}" + (self.overload and f".{self.overload}")

    def index(self, name):
        names = [argument.name for argument in self.arguments]
        if name not in names:
            raise ValueError(f"{self.name} has no argument '{name}'; it has {', '.join(names)}")
        return names.index(name)

    def __str__(self):
        parts = [str(argument) for argument in self.arguments]
        keywords = [i for i, argument in enumerate(self.arguments) if argument.keyword_only]
        if keywords:
            parts.insert(keywords[0], "*")
        results = ", ".join(map(str, self.results))
        results = results if len(self.results) == 1 else f"({results})"
        return f"{self.qualified}({', '.join(parts)}) -> {results}"


def _split(text):
    return _COMMA_OUTSIDE_BRACKETS.split(text) if text else []
