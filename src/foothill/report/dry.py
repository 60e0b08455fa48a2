"""What a dry run made up, where it ended, and what it did about files."""

from collections.abc import Iterator, Sequence

from foothill.report.model import NOWHERE, DryRun, Finding, Kind, SourceLine, by_line, plural

_MAX_LISTED = 3


def set_apart(findings: Sequence[Finding]) -> tuple[list[Finding], list[Finding], list[Finding]]:
    """The journal's true findings, its placeholders and its bounds (csrc/dispatch/dry/values.h)."""
    groups: dict[str, list[Finding]] = {"": [], "placeholder": [], "bound": []}
    for finding in findings:
        is_note = finding.kind is Kind.LOST and finding.fix in groups
        groups[finding.fix if is_note else ""].append(finding)
    return groups[""], groups["placeholder"], groups["bound"]


def describe(dry: DryRun) -> Iterator[tuple[str, list[str]]]:
    """Sentences, each with the lines that go under it."""
    who = "" if dry.world is None else f" as rank {dry.rank} of {dry.world}"
    steps = plural(dry.steps, "optimizer step")
    if dry.stopped_before:
        yield (
            f"Dry run{who}: stopped after {steps}, where it would {dry.stopped_before}. "
            "Nothing after that is measured.",
            [] if dry.stopped_at == NOWHERE else [_place(dry.stopped_at)],
        )
    else:
        yield f"Dry run{who}: {steps}.", []
    for title, notes in (("Placeholders read", dry.placeholders), ("Bounds taken", dry.bounds)):
        rows = [(sum(it.count for it in group), line, group) for line, group in by_line(notes)]
        rows.sort(key=lambda row: -row[0])
        if rows:
            lines = [
                f"{count:,}  {_place(line)}  ({group[0].operator}: {group[0].detail})"
                for count, line, group in rows
            ]
            total = sum(row[0] for row in rows)
            yield f"{title}: {total:,} from {plural(len(rows), 'line')}", _first_of(lines)
    if dry.kept_files:
        yield "Left as they were, though the program wrote to them:", _first_of(dry.kept_files)
    if dry.removed_files:
        yield "Removed, as made up or unfinished:", _first_of(dry.removed_files)


def to_json(dry: DryRun) -> dict[str, object]:
    def source(line: SourceLine) -> object:
        return (
            None if line == NOWHERE else {"file": line.file, "line": line.line, "code": line.code}
        )

    def notes(found: Sequence[Finding]) -> list[object]:
        return [
            {
                "operator": it.operator,
                "detail": it.detail,
                "source": source(it.source),
                "count": it.count,
            }
            for it in found
        ]

    return {
        "world": dry.world,
        "rank": dry.rank,
        "steps": dry.steps,
        "stopped_before": dry.stopped_before or None,
        "stopped_at": source(dry.stopped_at),
        "placeholders": notes(dry.placeholders),
        "bounds": notes(dry.bounds),
        "kept_files": list(dry.kept_files),
        "removed_files": list(dry.removed_files),
    }


def _place(line: SourceLine) -> str:
    return f"{line}  {line.code[:100]}".rstrip()


def _first_of(lines: Sequence[str]) -> list[str]:
    more = len(lines) - _MAX_LISTED
    return [*lines[:_MAX_LISTED], *([f"... and {more:,} more"] if more > 0 else [])]
