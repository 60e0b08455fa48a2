"""Findings that the user has chosen to accept, by a comment or in pyproject.toml."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from foothill.report.model import UNCHECKED, Finding, Kind, Suppression, parse_kinds

_COMMENT = re.compile(r"#\s*foothill\s*:\s*ignore\b\s*(?:\[([^\]]*)\])?([^#]*)", re.IGNORECASE)


def waivable_kinds(text: str) -> list[Kind]:
    kinds = parse_kinds(text)
    if Kind.LOST in kinds:
        raise ValueError("a lost record cannot be waived, because it could have been anything")
    return kinds


def apply_comments(finding: Finding, comments: Iterable[str]) -> Finding:
    """A comment that cannot be read waives nothing, and the finding says why."""
    for match in (match for comment in comments for match in _COMMENT.finditer(comment)):
        try:
            if match[1] is None:
                raise ValueError(f"it must name a kind, as in ignore[{finding.kind.value}]")
            if finding.kind in waivable_kinds(match[1]):
                reason = match[2].strip(" \t-:")
                return dataclasses.replace(finding, suppression=Suppression.COMMENT, reason=reason)
        except ValueError as error:
            finding = dataclasses.replace(finding, reason=f"the comment waives nothing: {error}")
    return finding


@dataclasses.dataclass(frozen=True)
class Waiver:
    """A finding must fit one item of each list that is not empty."""

    path: Sequence[str] = ()
    kind: Sequence[Kind] = ()
    operator: Sequence[str] = ()
    evidence: Sequence[str] = ()
    chip: Sequence[str] = ()  # Families.
    reason: str = ""

    def covers(self, finding: Finding, family: str) -> bool:
        source = finding.source
        files = source.file if source.installed else source.statement.file, finding.library.file
        # A gap went unchecked, so only a waiver that names its kind accepts it.
        return (finding.kind not in UNCHECKED or finding.kind in self.kind) and all(
            not items or any(map(fits, items))
            for items, fits in (
                (self.path, lambda path: any(_holds(path, file) for file in files if file)),
                (self.kind, lambda kind: kind is finding.kind),
                (self.operator, lambda name: fnmatchcase(finding.operator, name)),
                (self.evidence, lambda name: name == finding.evidence),
                (self.chip, lambda name: name == family),
            )
        )


def _holds(pattern: str, file: str) -> bool:
    """A folder holds all that is below it. `*` crosses slashes, and `**/` may be no folder."""
    forms = pattern, pattern.replace("**/", ""), "*" if pattern == "." else pattern
    return any(fnmatchcase(file, form + tail) for form in forms for tail in ("", "/*"))
