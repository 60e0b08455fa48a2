"""Times Foothill beside its peers.

Machines are noisy and their speed drifts. So each round runs every contender once, in rotating
order, and a speed-up is the median of the rounds' own ratios.
"""

import dataclasses
import gc
import itertools
import random
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

Run = Callable[[], object]

SUITES = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)
SAMPLE_SECONDS = 0.002
MIN_ROUNDS = 5


class Neighbours:
    """Once given a seed, moves sizes by up to 30%, to show whether speed depends on round ones."""

    def __init__(self):
        self.seed = None

    def __call__(self, sizes, multiples=()):
        """The first sizes are rounded to the `multiples`. Sizes below 4 stay as they are."""
        if self.seed is None:
            return sizes
        draw = random.Random(f"{self.seed} {sizes}").uniform
        return tuple(
            size if size < 4 else unit * round(size * draw(0.7, 1.3) / unit)
            for size, unit in itertools.zip_longest(sizes, multiples, fillvalue=1)
        )


near = Neighbours()


@dataclasses.dataclass
class Case:
    family: str  # Cases of one family and peer share a geometric mean.
    name: str
    foothill: Run
    peers: dict[str, Run]
    # Raises if Foothill's result is wrong. It may return a remark, such as the peers' errors.
    check: Callable[[], str | None]
    # What no kernel could beat, such as a copy of the same bytes. Shown as multiples of its time.
    limits: dict[str, Run] = dataclasses.field(default_factory=dict)
    flops: float | None = None
    bytes: float | None = None
    # A pause before each turn, for contenders with thread pools of their own to stop spinning.
    rest_seconds: float = 0
    min_rounds: int = MIN_ROUNDS


@dataclasses.dataclass
class Result:
    suite: str
    family: str
    name: str
    seconds: float
    speedups: dict[str, float]
    times_limit: dict[str, float]
    gflops: float | None
    gigabytes: float | None  # In a second.
    remark: str | None


def resident_bytes(field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) << 10


def _seconds_per_call(run, calls):
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - start) / calls


def _calls_per_sample(run):
    run()
    return max(1, int(SAMPLE_SECONDS / _seconds_per_call(run, 1)))


def measure(suite, case, budget_seconds):
    remark = case.check()
    contenders = [case.foothill, *case.peers.values(), *case.limits.values()]
    calls = [_calls_per_sample(run) for run in contenders]
    samples = [[] for _ in contenders]
    gc.collect()
    deadline = time.perf_counter() + budget_seconds
    while len(samples[0]) < case.min_rounds or time.perf_counter() < deadline:
        first = len(samples[0])
        for turn in range(len(contenders)):
            i = (first + turn) % len(contenders)
            if case.rest_seconds:
                time.sleep(case.rest_seconds)
            samples[i].append(_seconds_per_call(contenders[i], calls[i]))

    own, *others = samples
    ratios = iter(
        statistics.median(theirs / ours for theirs, ours in zip(other, own, strict=True))
        for other in others
    )
    seconds = statistics.median(own)
    return Result(
        suite,
        case.family,
        case.name,
        seconds,
        speedups={peer: next(ratios) for peer in case.peers},
        times_limit={limit: 1 / next(ratios) for limit in case.limits},
        gflops=case.flops and case.flops / seconds / 1e9,
        gigabytes=case.bytes and case.bytes / seconds / 1e9,
        remark=remark,
    )
