"""What a pytest session says of its tests: which passed, and which errors they expected.

`tracker.py` writes it beside the journals. Its loss fails safe: no refusal is then expected, and
no entry of a baseline is shown to be stale.
"""

import collections
import contextlib
import dataclasses
import json
from collections.abc import Collection, Iterable
from pathlib import Path

from foothill.report.model import cause_of

SUFFIX = ".outcomes"
Place = tuple[str, int]


@dataclasses.dataclass(frozen=True)
class _Error:
    text: str
    places: Collection[Place]  # The lines that it passed through.


class Outcomes:
    def __init__(self, paths: Iterable[Path]) -> None:
        self.passed: set[str] = set()
        self._expected: dict[str, list[_Error]] = collections.defaultdict(list)
        for path in paths:
            with contextlib.suppress(OSError, ValueError):
                for record in map(json.loads, path.read_bytes().splitlines()):
                    if "error" in record:
                        places = set(map(tuple, record["places"]))
                        error = _Error(cause_of(record["error"]), places)
                        self._expected[record["test"]].append(error)
                    elif record["test"]:
                        self.passed.add(record["test"])

    def times_expected(self, test: str, refusal: str, places: Collection[Place]) -> int:
        """How many of the errors that a test expected were this refusal, from these lines."""
        cause = cause_of(refusal)
        return sum(
            cause in error.text and all(place in error.places for place in places)
            for error in self._expected.get(test, ())
        )
