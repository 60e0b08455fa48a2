"""`--fail-on`. A gate passes only a run that was checked and had none of the findings."""

from collections.abc import Sequence

from foothill import _chips
from foothill.report.model import UNCHECKED, Kind, Report


def complaints(report: Report, fail_on: Sequence[Kind], chips: Sequence[str] = ()) -> list[str]:
    """The reasons to fail. `chips` are those that the runs were told to be, if any were named."""
    if not fail_on:
        return []
    reasons = []
    if found := report.kinds_among([*fail_on, *UNCHECKED]):
        reasons.append(f"failed on {', '.join(kind.value for kind in found)}")
    for run in report.runs:
        if run.dry and run.dry.stopped_before and not run.dry.steps:
            reasons.append(f"failed: the dry run on {run.chip} was stopped before its first step")
        if not run.used_device:
            why = "the program put no tensor on the npu"
            if _chips.visible_devices() == 0:
                why = "ASCEND_RT_VISIBLE_DEVICES hides every device"
            reasons.append(f"failed: {why}, so nothing was checked on {run.chip}")
    for run, chip in zip(report.runs, chips, strict=False):
        families = {_chips.find_chip(name).family for name in run.chip.split(",")}
        if _chips.find_chip(chip).family not in families:
            reasons.append(f"failed: the program chose {run.chip}, so {chip} was not checked")
    return reasons
