"""`[tool.foothill]` in pyproject.toml."""

import argparse
import dataclasses
import difflib
import json
import os
import posixpath
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from foothill import _chips
from foothill._activation import chips_named
from foothill.report import project, recording
from foothill.report.model import parse_kinds
from foothill.report.waivers import Waiver, waivable_kinds

DEVICE_OPTIONS = "chip", "devices", "memory", "lenient", "isa"
# These beat the file. They are also how a launcher hands its flags to the program.
_VARIABLES = {
    "chip": "FOOTHILL_CHIP",
    "devices": "FOOTHILL_DEVICES",
    "memory": "FOOTHILL_MEMORY",
    "lenient": "FOOTHILL_LENIENT",
    "isa": "FOOTHILL_ISA",
    "no_races": recording.RACES_VARIABLE,
}
_EVIDENCE = "source", "card", "manual", "inferred"

_Readers = Mapping[str, Callable[[Any], Any]]


@dataclasses.dataclass(frozen=True)
class Config:
    root: Path
    file: Path | None = None
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # As argparse has them.
    waivers: Sequence[Waiver] = ()

    def fill(self, options: argparse.Namespace, names: Iterable[str]) -> None:
        """Gives these options their values, unless a flag or a variable has."""
        for name in names:
            is_given = getattr(options, name) is not None
            if not is_given and not os.environ.get(_VARIABLES.get(name, ""), "").strip():
                setattr(options, name, self.options.get(name))


def load(starts: Sequence[Path], named: str | None = None, *, ignored: bool = False) -> Config:
    """The named file's, or the nearest table's. Raises ValueError if it has a mistake."""
    nearest = (folder / "pyproject.toml" for folder in project.folders_above(starts))
    for file in [_path(named)] if named else filter(os.path.isfile, nearest):
        try:
            if (table := _read_table(file)) is None:
                if named:
                    raise ValueError("it has no [tool.foothill] table")
                continue
            return Config(file.parent) if ignored else _parse(table, file)
        except (OSError, ValueError) as error:
            raise ValueError(f"{file}: {getattr(error, 'strerror', error)}") from None
    return Config(project.find_root(starts))


def _path(name: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(name)))


def _read_table(file: Path) -> Any:
    data = file.read_bytes()
    text = data.decode(json.detect_encoding(data), "replace")
    if "foothill" not in text.lower():  # Then its mistakes are other tools' business.
        return None
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    document = tomllib.loads(text)
    for outer in ("", "tool", "tools"):
        tables = document.get(outer) if outer else document
        for name in tables if isinstance(tables, dict) else ():
            if name.lower() == "foothill" and (outer, name) != ("tool", "foothill"):
                raise ValueError(f"[{f'{outer}.{name}'.lstrip('.')}] must be [tool.foothill]")
    tools = document.get("tool")
    return tools.get("foothill") if isinstance(tools, dict) else None


def _parse(table: Any, file: Path) -> Config:
    def beside(name: str) -> str:
        return str(file.parent / os.path.expanduser(name.replace("\\", "/")))

    whole, switch, text = _one(int, "a whole number"), _one(bool, "true or false"), _text
    readers: _Readers = {
        "chip": _chips_in,
        "devices": whole,
        "memory": lambda value: str(value if type(value) is int else text(value)),
        "lenient": switch,
        "isa": text,
        "no-races": switch,
        "fail-on": lambda value: [k.value for each in _texts(value) for k in parse_kinds(each)],
        "baseline": lambda value: beside(text(value)),
        "report": lambda value: [beside(each) for each in _texts(value)],
        "full": switch,
        "nproc": whole,
        "dry": switch,
        "steps": whole,
        "world": whole,
        "rank": whole,
        "ignore": _waivers,
    }
    values = _read_keys(table, readers, "[tool.foothill]")
    options = {name.replace("-", "_"): value for name, value in values.items()}
    return Config(file.parent, file, options, options.pop("ignore", ()))


def _waivers(tables: Any) -> list[Waiver]:
    readers: _Readers = {
        "path": lambda value: [posixpath.normpath(p.replace("\\", "/")) for p in _texts(value)],
        "kind": lambda value: [kind for each in _texts(value) for kind in waivable_kinds(each)],
        "operator": _texts,
        "evidence": lambda value: [_among(e.lower(), _EVIDENCE, "evidence") for e in _texts(value)],
        "chip": lambda value: [_chips.find_chip(c).family for c in _chips_in(value)],
        "reason": _text,
    }
    waivers = []
    for number, table in enumerate(_one(list, "a list: write [[tool.foothill.ignore]]")(tables), 1):
        values = _read_keys(table, readers, f"waiver {number}")
        if not values.keys() - {"reason", "chip"}:
            raise ValueError(f"waiver {number} must name a path, kind, operator or evidence")
        waivers.append(Waiver(**values))
    return waivers


def _read_keys(table: Any, readers: _Readers, where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table, but got {table!r}")
    values = {}
    for key, value in table.items():
        try:
            values[key] = readers[_among(key, readers, "key")](value)
        except ValueError as error:
            raise ValueError(f"{where}{f' {key}' if key in readers else ''}: {error}") from None
    return values


def _among(name: str, choices: Collection[str], noun: str) -> str:
    if name in choices:
        return name
    near = difflib.get_close_matches(name.lower(), choices, 1)
    advice = f"did you mean '{near[0]}'?" if near else f"choose from {', '.join(choices)}"
    raise ValueError(f"unknown {noun} '{name}'; {advice}")


def _one(kind: type, wanted: str) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        if type(value) is not kind:
            raise ValueError(f"expected {wanted}, but got {value!r}")
        return value

    return read


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"expected some text in quotes, but got {value!r}")
    return value.strip()


def _chips_in(value: Any) -> list[str]:
    """950 needs no quotes."""
    items = value if isinstance(value, list) else [value]
    return chips_named(_texts([str(each) if type(each) is int else each for each in items]))


def _texts(value: Any) -> list[str]:
    """An empty list is a mistake: in a waiver, it could be read as everything or as nothing."""
    return [_text(each) for each in (value if isinstance(value, list) and value else [value])]
