"""Reads the lines, statements and comments that findings point at."""

import collections
import contextlib
import dataclasses
import functools
import io
import os
import re
import tokenize
from collections.abc import Iterator, Mapping
from pathlib import Path

import foothill
from foothill.report import project
from foothill.report.model import NOWHERE, SourceLine, Statement

# How a statement's file begins if it is no part of the project.
_INSTALLED, _ELSEWHERE = "site-packages/", ".../"
_IN_PACKAGES = re.compile(rf".*/(?:{'|'.join(project.PACKAGE_FOLDERS)})/(.*)", re.DOTALL)
_DEFINITION = re.compile(r"(?:async )?(?:def|class) (\w+)")
_LAYOUT = {tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER}


@dataclasses.dataclass(frozen=True)
class _Outline:
    statements: Mapping[int, Statement]  # By line.
    comments: Mapping[int, list[str]]  # Those that speak for each line.


class Sources:
    """Names files as a report does from `base`, and as a baseline does from the project's root."""

    def __init__(self, base: Path, root: Path) -> None:
        self._base, self._root = base, root
        self._read = functools.cache(_read)
        self._locate = functools.cache(self._locate_file)

    def line(self, file: str, number: int) -> SourceLine:
        if not file:
            return NOWHERE
        shown, portable = self._locate(file)
        lines = self._read(file)
        code = lines[number - 1].strip() if 0 < number <= len(lines) else ""
        return SourceLine(shown, number, code, installed=portable.startswith(_INSTALLED))

    def line_in_statement(self, file: str, number: int) -> SourceLine:
        """Slower than `line`, since it reads the whole file as Python."""
        if not file:
            return NOWHERE
        line, (_, portable) = self.line(file, number), self._locate(file)
        found = _outline(portable, self._read(file)).statements.get(number)
        return dataclasses.replace(
            line, known_statement=found or Statement(portable, "", line.code, number)
        )

    def comments(self, file: str, number: int) -> list[str]:
        """Those on the line, and on the first and last lines of its statement."""
        return _outline(self._locate(file)[1], self._read(file)).comments.get(number, [])

    def has_lost(self, statement: Statement) -> bool:
        """Whether the project surely has that statement no longer."""
        if statement.file.startswith((_INSTALLED, _ELSEWHERE, "<")) or not statement.file:
            return False
        path = self._root / statement.file
        if not os.path.lexists(path):
            return True
        found = _outline(statement.file, self._read(str(path))).statements.values()
        return bool(found) and all(each.key != statement.key for each in found)

    def _locate_file(self, file: str) -> tuple[str, str]:
        path = Path(os.path.normpath(file))
        if not path.is_absolute():
            return str(path), str(path)
        if match := _IN_PACKAGES.fullmatch(str(path)):
            if not (original := project.original_of(path, match[1], self._root)):
                return match[1], _INSTALLED + match[1]
            path = original
        elif path.is_relative_to(foothill.__path__[0]):  # In an editable install.
            name = str(path.relative_to(Path(foothill.__path__[0]).parent))
            return name, _INSTALLED + name
        if not path.is_relative_to(self._root):
            real = Path(os.path.realpath(path))
            path = real if real.is_relative_to(self._root) else path
        shown = str(path.relative_to(self._base) if path.is_relative_to(self._base) else path)
        if path.is_relative_to(self._root):
            return shown, str(path.relative_to(self._root))
        # All that it has in common with its copy on another machine is its place in its package.
        tops = (each for each in path.parents if not os.path.isfile(each / "__init__.py"))
        return shown, _ELSEWHERE + str(path.relative_to(next(tops, path.parent)))


def _read(file: str) -> tuple[str, ...]:
    # A script can be a pipe, which must not be opened again.
    if os.path.isfile(file):
        with contextlib.suppress(OSError, SyntaxError, ValueError), tokenize.open(file) as text:
            return tuple(text)
    return ()


@functools.lru_cache(256)
def _outline(file: str, lines: tuple[str, ...]) -> _Outline:
    """Of nothing, if the lines are not Python."""
    statements, comments = {}, {}
    definitions: list[tuple[int, str]] = []  # Those that are open, with their indentation.
    seen: collections.Counter[object] = collections.Counter()
    try:
        logical_lines = list(_logical_lines(lines))
    except (tokenize.TokenError, SyntaxError):
        logical_lines = []
    for (first, indent), last, notes in logical_lines:
        numbers = range(first, last + 1)
        parts = (lines[n - 1].rstrip().removesuffix(notes.get(n, "\\")) for n in numbers)
        code = re.sub(r"(?<=[(\[{]) |,? (?=[)\]}])", "", " ".join(" ".join(parts).split()))
        definitions = [each for each in definitions if each[0] < indent]
        statement = Statement(file, ".".join(name for _, name in definitions), code)
        seen[statement.key] += 1
        statement = dataclasses.replace(statement, occurrence=seen[statement.key])
        if match := _DEFINITION.match(code):
            definitions.append((indent, match[1]))
        for number in numbers:
            statements[number] = statement
            comments[number] = [notes[n] for n in sorted({first, number, last}) if n in notes]
    return _Outline(statements, comments)


def _logical_lines(lines: tuple[str, ...]) -> Iterator[tuple[tuple[int, int], int, dict[int, str]]]:
    """Each one's start, last line and comments. Pythons differ on which line a call is on."""
    start, notes = None, {}
    for token in tokenize.generate_tokens(io.StringIO("".join(lines)).readline):
        if token.type == tokenize.COMMENT:
            notes[token.start[0]] = token.string.rstrip()
        elif token.type == tokenize.NEWLINE and start:
            yield start, min(token.start[0], len(lines)), notes
            start, notes = None, {}
        elif token.type not in {*_LAYOUT, tokenize.NEWLINE}:
            start = start or token.start
