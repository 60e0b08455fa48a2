"""What each kernel path is worth: how much slower its family's mean is with the path disabled."""

import dataclasses
import math
from collections import Counter, defaultdict

from rich.table import Table


def against_disabled_paths(case):
    """The case, whose peers are now itself without each path that it takes and can do without."""
    from foothill import _C

    def taken(disabled):
        _C.start_path_log(disabled)
        case.foothill()
        return _C.stop_path_log()

    def without(path):
        def run():
            _C.disable_path(path)
            case.foothill()
            _C.disable_path("")

        return run

    case.foothill()  # Packs any weights, which the log should not see.
    peers = {path: without(path) for path in sorted(taken("")) if path not in taken(path)}
    return dataclasses.replace(case, foothill=without(""), peers=peers, limits={})


def worth(results):
    """A case that does not take a path counts as 1 in its family's geometric mean."""
    cases = Counter(result.family for result in results)
    gains = defaultdict(list)
    for result in results:
        for path, ratio in result.speedups.items():
            gains[path, result.family].append(ratio)
    table = Table("Path", "Family", box=None, pad_edge=False)
    for title in ("Cases", "Worth", "Best case"):
        table.add_column(title, justify="right")
    for (path, family), ratios in sorted(gains.items()):
        mean = math.prod(ratios) ** (1 / cases[family])
        taken = f"{len(ratios)} of {cases[family]}"
        table.add_row(path, family, taken, f"{mean - 1:.1%}", f"{max(ratios):.2f}x")
    return table
