"""Lets a card settle whether Foothill's rules are right. Nothing here imports PyTorch."""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foothill._activation import built_files

Probe = dict[str, Any]

_MARK = "foothill-conformance-1 "
# Half precision and HF32 move a norm by far less, and a wrong formula by far more.
_NORM_TOLERANCE = 0.02


def all_probes() -> list[Probe]:
    """The build makes them from the tables of rules and operators."""
    probes: list[Probe] = json.loads(Path(built_files(), "probes.json").read_bytes())
    return probes


def script_for(probes: Sequence[Probe]) -> str:
    # Each line is a Python literal, so no probe's code can break out of its string.
    rows = "".join(f"    {probe!r},\n" for probe in probes)
    template = Path(__file__).with_name("script.py").read_text(encoding="utf-8")
    return template.replace('json.loads("[]")', f"[\n{rows}]")


@dataclass(frozen=True)
class Output:
    """What the script printed."""

    chip: str
    expected: int  # How many probes it had.
    outcomes: dict[str, Probe]

    @classmethod
    def parse(cls, text: str) -> "Output":
        heads, outcomes = [], {}
        for number, line in enumerate(text.splitlines(), 1):
            if not (data := line.partition(_MARK)[2]):
                continue
            try:
                row = json.loads(data)
                if "chip" in row:
                    heads.append((str(row["chip"]), int(row["probes"])))
                else:
                    _summary(row)
                    outcomes[str(row["id"])] = row
            except (ValueError, TypeError, KeyError):
                raise ValueError(f"line {number} is cut off or damaged") from None
        if len(heads) != 1:
            raise ValueError(
                f"it holds {len(heads)} runs of the script, but must hold one, saved as UTF-8"
            )
        return cls(*heads[0], outcomes)


def run_here(probes: Sequence[Probe], chip: str) -> Output:
    settings = {"FOOTHILL_CHIP": chip, "FOOTHILL_LENIENT": "0"}
    with tempfile.TemporaryDirectory(prefix="foothill-") as folder:
        script = Path(folder, "conformance.py")
        script.write_text(script_for(probes), encoding="utf-8")
        done = subprocess.run(
            [sys.executable, script],
            env=os.environ | settings,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    if done.returncode != 0:
        raise RuntimeError(f"the script failed under Foothill:\n{done.stderr[-2000:]}")
    return Output.parse(done.stdout)


def disagreements(probes: Sequence[Probe], card: Output, ours: Output) -> Iterator[list[str]]:
    """The lines that describe each."""
    for probe in probes:
        theirs, own = card.outcomes[probe["id"]], ours.outcomes[probe["id"]]
        if not _agree(theirs, own):
            code = " ".join(probe["code"].strip().replace("\n", "; ").split())
            call = f"{probe['operator']}({code})" if probe["operator"] else code
            yield [
                f"{probe['title']} (evidence: {probe['evidence']}, {probe['source']})",
                f"  {call}",
                f"  card:     {_summary(theirs)}",
                f"  Foothill: {_summary(own)}",
            ]


def _agree(first: Probe, second: Probe) -> bool:
    if any(first.get(key) != second.get(key) for key in ("error", "code", "results")):
        return False
    one, other = (float(outcome.get("norm", 0)) for outcome in (first, second))
    both_nan = math.isnan(one) and math.isnan(other)
    return both_nan or math.isclose(one, other, rel_tol=_NORM_TOLERANCE, abs_tol=1e-6)


def _summary(outcome: Probe) -> str:
    if "error" in outcome:
        return " ".join(filter(None, [outcome["error"], outcome["code"], outcome["message"]]))
    norm = f", the first of norm {outcome['norm']:.4g}" if "norm" in outcome else ""
    return f"gives {'; '.join(outcome['results'])}{norm}" if outcome["results"] else "accepts it"
