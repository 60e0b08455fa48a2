"""A file of known findings, so that a gate fails only on new ones."""

import collections
import dataclasses
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from foothill._files import write_whole
from foothill.report.model import (
    UNCHECKED,
    Finding,
    Kind,
    Report,
    Run,
    Statement,
    Suppression,
    cause_of,
    without_other_chips,
)
from foothill.report.sources import Sources

_FORMAT = {"format": "foothill-baseline", "version": 1}


@dataclasses.dataclass(frozen=True)
class Entry:
    """A finding on one family of chips. Entries are equal if their findings are the same fault."""

    chip: str
    place: tuple[object, ...]
    kind: Kind
    operator: str
    cause: str
    library: str
    other_place: tuple[object, ...]
    statement: Statement = dataclasses.field(compare=False)
    other: Statement = dataclasses.field(compare=False)
    detail: str = dataclasses.field(compare=False)
    # A test or a command that met it. Only that, run again to its end, shows that it is fixed.
    met_by: str = dataclasses.field(compare=False)

    def __str__(self) -> str:
        where = ", in ".join(filter(None, [self.statement.file, self.statement.function]))
        return f"{where}: {self.kind.value} {self.operator} on {self.chip}  {self.statement.code}"

    @property
    def wherever_in_its_file(self) -> "Entry":
        """What stays the same if its statement moves to another function."""
        return dataclasses.replace(
            self, place=_loosen(self.statement), other_place=_loosen(self.other)
        )


def _loosen(statement: Statement) -> tuple[object, ...]:
    return dataclasses.replace(statement, function="", occurrence=1).key


def _entry(
    chip: str,
    statement: Statement,
    kind: Kind,
    operator: str,
    detail: str,
    library: str,
    other: Statement,
    met_by: str,
) -> Entry:
    identity = chip, statement.key, kind, operator, cause_of(detail), library, other.key
    return Entry(*identity, statement, other, detail, met_by)


def _entry_for(finding: Finding, run: Run) -> Entry:
    return _entry(
        run.family,
        finding.source.statement,
        finding.kind,
        finding.operator,
        without_other_chips(finding.bare_detail),
        finding.library.file,
        finding.other.statement,
        min(run.passed_tests.intersection(finding.tests) or finding.tests, default=run.program),
    )


def _can_be_known(finding: Finding) -> bool:
    """Those that overflowed a journal have no operator, and could be anything of their kind."""
    return not finding.suppression and finding.kind not in UNCHECKED and bool(finding.operator)


@dataclasses.dataclass(frozen=True)
class Review:
    """What a report says of a baseline."""

    met: Sequence[Entry]  # As they should now be written.
    new: Sequence[Entry]
    stale: Sequence[Entry]
    unchecked: Sequence[Entry]  # They were not met, but the runs may just have missed them.


class Baseline:
    def __init__(self, path: Path, root: Path, *, may_be_missing: bool = False) -> None:
        """Raises ValueError if the file cannot be read."""
        self.path, self._root = path, root
        try:
            data = b"" if may_be_missing and not path.exists() else path.read_bytes()
            self._entries = {it: it for it in _parse(json.loads(data))} if data.strip() else {}
        except FileNotFoundError:
            raise ValueError(f"there is no baseline '{path}'; updating it makes one") from None
        except OSError as error:
            raise ValueError(f"cannot read the baseline '{path}': {error.strerror}") from None
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            why = str(error) if isinstance(error, ValueError) else f"it is malformed ({error!r})"
            why = "it has a merge conflict" if b"\n=======" in data else why
            raise ValueError(f"cannot read the baseline '{path}': {why}") from None

    def apply(self, run: Run) -> Run:
        known = self._match([run])
        findings = [
            dataclasses.replace(finding, suppression=Suppression.BASELINE, reason="")
            if _can_be_known(finding) and known[_entry_for(finding, run)]
            else finding
            for finding in run.findings
        ]
        return dataclasses.replace(run, findings=findings)

    def review(self, report: Report, kinds: Collection[Kind]) -> Review:
        """Of runs that no baseline has been applied to. Only findings of `kinds` can be new."""
        known = self._match(report.runs)
        passed = collections.defaultdict(set)
        for run in report.runs:
            for kind in Kind:
                passed[run.family, kind].add(run.finished(kind))

        def was_checked(entry: Entry) -> bool:
            return any(entry.met_by in names for names in passed[entry.chip, entry.kind])

        witnesses: dict[Entry, set[str]] = collections.defaultdict(set)
        for run in report.runs:
            for finding in filter(_can_be_known, run.findings):
                witnesses[_entry_for(finding, run)].update(finding.tests or [run.program])
        met = []
        for found, old in known.items():
            if old:
                # Its words stay as they are, so that an update changes no more lines than it must.
                is_outdated = was_checked(old) and old.met_by not in witnesses[found]
                met_by = found.met_by if is_outdated else old.met_by
                met.append(dataclasses.replace(old if old == found else found, met_by=met_by))
        unmet = self._entries.keys() - known.values()
        gone = self._gone(unmet, known)
        stale = {entry for entry in unmet if entry in gone or was_checked(entry)}
        new = [found for found, old in known.items() if not old and found.kind in kinds]
        return Review(met, new, sorted(stale, key=str), sorted(unmet - stale, key=str))

    def write(self, entries: Iterable[Entry]) -> None:
        """One line for each, in order and with no line number, for clean diffs and merges."""
        entries = list(entries)
        chips = collections.defaultdict(list)
        for entry in entries:
            chips[json.dumps(_to_json(entry), ensure_ascii=False)].append(entry.chip)
        rows = [
            f'\n  {row[:-1]}, "chips": {json.dumps(sorted(names))}}}'
            for row, names in sorted(chips.items())
        ]
        text = f'{json.dumps(_FORMAT)[:-1]}, "findings": [{",".join(rows)}\n]}}\n'
        write_whole(self.path, text.encode(errors="backslashreplace"))
        self._entries = {entry: entry for entry in entries}

    def _match(self, runs: Iterable[Run]) -> dict[Entry, Entry | None]:
        """For each finding's entry, the baseline's."""
        found = [_entry_for(it, run) for run in runs for it in filter(_can_be_known, run.findings)]
        known = {entry: self._entries.get(entry) for entry in found}
        new = [entry for entry, old in known.items() if not old]
        # A statement that has left its function may be in another. It excuses one, and no more.
        loose = {entry.wherever_in_its_file for entry in new}
        unmet = (it for it in self._entries if it not in known and it.wherever_in_its_file in loose)
        moved = collections.defaultdict(list)
        for entry in sorted(self._gone(unmet, known), key=str):
            moved[entry.wherever_in_its_file].append(entry)
        for entry in new:
            if olds := moved[entry.wherever_in_its_file]:
                known[entry] = olds.pop()
        return known

    def _gone(self, entries: Iterable[Entry], found: Iterable[Entry]) -> set[Entry]:
        files = {entry.statement.file for entry in (*self._entries, *found)}
        if not any((self._root / file).is_file() for file in files):
            return set()  # The root is not this baseline's, so it says nothing.
        sources = Sources(self._root, self._root)
        return {
            it for it in entries if sources.has_lost(it.statement) or sources.has_lost(it.other)
        }


def _to_json(entry: Entry) -> dict[str, object]:
    fields = {
        **_statement_to_json(entry.statement),
        "kind": entry.kind.value,
        "operator": entry.operator,
        "detail": entry.detail,
        "library": entry.library,
        "other": _statement_to_json(entry.other),
        "met_by": entry.met_by,
    }
    return {name: value for name, value in fields.items() if value}


def _statement_to_json(statement: Statement) -> dict[str, object]:
    fields = dataclasses.asdict(statement)
    return {name: value for name, value in fields.items() if value not in ("", 1)}


def _parse(document: Any) -> Iterator[Entry]:
    if {name: document[name] for name in _FORMAT} != _FORMAT:
        raise ValueError(f"expected {json.dumps(_FORMAT)}")
    for row in document["findings"]:
        for chip in row["chips"]:
            yield _entry(
                chip,
                Statement.from_json(row),
                Kind(row["kind"]),
                row["operator"],
                row.get("detail", ""),
                row.get("library", ""),
                Statement.from_json(row.get("other", {})),
                row.get("met_by", ""),
            )
