"""Runs many programs of a grid at once, since NumPy takes as long for one small block as for 100.

Each value has a leading axis: one row for each program, or a single row that all share. Where the
programs would part ways, their stores are undone, and each group that agrees starts again. A set
of n programs splits at most n - 1 times, so that costs less than running each of them twice.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from foothill.triton.blocks import Array, Divergence
from foothill.triton.memory import Memory

_MOST_PROGRAMS = 4096
_MOST_ELEMENTS = 1 << 18  # Of one value in all programs. More would not stay in cache.


def check_size(programs: int, elements: int) -> None:
    if programs > 1 and programs * elements > _MOST_ELEMENTS:
        raise Divergence(np.arange(programs) // max(_MOST_ELEMENTS // elements, 1))


def run(grid: Sequence[int], memory: Memory, body: Callable[[tuple[Array, ...]], None]) -> None:
    """`body` gets the programs' ids along each axis. An error comes from one program alone."""
    count = math.prod(grid)
    for first in range(0, count, _MOST_PROGRAMS):
        waiting = [np.arange(first, min(first + _MOST_PROGRAMS, count))]
        while waiting:
            programs = waiting.pop()
            memory.start(undoable=len(programs) > 1)
            try:
                body(np.unravel_index(programs, grid))
            except Exception as error:
                if len(programs) == 1:
                    raise
                memory.undo()
                halves = np.arange(len(programs)) * 2 // len(programs)
                ways = error.ways if isinstance(error, Divergence) else halves
                groups = [programs[ways == way] for way in np.unique(ways)]
                waiting += sorted(groups, key=lambda group: -group[0])
