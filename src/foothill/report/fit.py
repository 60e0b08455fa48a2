"""Whether a job fits its card, in words and in JSON."""

from collections.abc import Callable, Iterator

from foothill.report.breakdown import Breakdown, Failure, Holding
from foothill.report.model import NOWHERE, DeviceMemory, Run, SourceLine, plural, size

NOT_COUNTED = (
    "Not counted: kernels' workspaces, HCCL's buffers, and what the driver and the runtime keep "
    "for themselves. A card needs room for those too."
)
_LINES_IN_SUMMARY = 5


def tightest(run: Run) -> tuple[DeviceMemory, Breakdown] | None:
    """The process and device that decide whether the job fits."""

    def need(pair: tuple[DeviceMemory, Breakdown]) -> tuple[bool, bool, int, int]:
        failure = pair[1].last_failure
        return bool(failure and not failure.host_bytes), bool(failure), -pair[1].room, pair[0].peak

    return max(
        ((use, use.breakdown) for use in run.memory if use.breakdown), key=need, default=None
    )


def fits(breakdown: Breakdown, run: Run) -> bool | None:
    """None if the run cannot tell, because the host was full or the program did not finish."""
    if breakdown.last_failure:
        return None if breakdown.last_failure.host_bytes else False
    # Only the second step holds the optimizer's state beside the activations.
    stopped_early = run.dry and run.dry.stopped_before and run.dry.steps < 2
    return True if run.status == 0 and not stopped_early else None


def verdict(use: DeviceMemory, breakdown: Breakdown, run: Run) -> str:
    if breakdown.last_failure:
        return _failure(use, breakdown.last_failure, run)
    opening = "The job fits" if fits(breakdown, run) else "Until it was cut short, the job fitted"
    card = size(breakdown.limit) + (" allowed" if breakdown.limit < use.capacity else "")
    if breakdown.retries:
        return (
            f"{opening} on {use.name}, but the allocator filled the {card} and had to empty its "
            f"cache {plural(breakdown.retries, 'time')}. Tensors left "
            f"{size(max(0, breakdown.limit - use.peak))} free."
        )
    return (
        f"{opening} on {use.name} with {size(breakdown.room)} to spare: the allocator reserved at "
        f"most {size(breakdown.peak_reserved)} of the {card}."
    )


def _failure(use: DeviceMemory, failure: Failure, run: Run) -> str:
    request = f"a request for {size(failure.requested)}"
    if failure.source != NOWHERE:
        request += f" at {place(failure)}"
    if failure.host_bytes:
        return (
            f"The host is full, not the card: {request} did not fit in the host's "
            f"{size(failure.host_bytes)}. This run cannot tell whether the job fits, but one "
            "with --dry can."
        )
    opening = "The job does not fit on" if run.status else "The program went on, but it had filled"
    return (
        f"{opening} {use.name}: {request} found {size(failure.allocated)} allocated, and "
        f"{size(failure.reserved - failure.allocated)} more reserved in pieces that could not "
        "serve it."
    )


def place(holder: Holding | Failure) -> str:
    through = "" if holder.library == NOWHERE else f" (through {holder.library})"
    return f"{holder.source}{through}"


def summary(run: Run) -> Iterator[tuple[str, str]]:
    """Lines and their styles. That a small rehearsal fits says nothing, so it gets none."""
    if not (found := tightest(run)):
        return
    use, breakdown = found
    if not (breakdown.is_dry or breakdown.last_failure or 4 * use.peak >= breakdown.limit):
        return
    yield verdict(use, breakdown, run), "bold red" if breakdown.last_failure else "bold"
    if use.peak:
        parts = (f"{each.noun} {size(held)}" for each, held in breakdown.at_peak.items() if held)
        yield f"At the peak: {', '.join(parts)}", ""
    for each in breakdown.holdings[:_LINES_IN_SUMMARY]:
        yield f"  {size(each.bytes):>10}  {each.use.noun:<15}  {place(each)}", ""
    yield NOT_COUNTED, "dim"


def to_json(
    breakdown: Breakdown, run: Run, describe: Callable[[SourceLine], object]
) -> dict[str, object]:
    def places(holder: Holding | Failure) -> dict[str, object]:
        return {"source": describe(holder.source), "library": describe(holder.library)}

    failure = breakdown.last_failure
    return {
        "fits": fits(breakdown, run),
        "room_bytes": 0 if fits(breakdown, run) is False else breakdown.room,
        "limit_bytes": breakdown.limit,
        "peak_reserved_bytes": breakdown.peak_reserved,
        "retries": breakdown.retries,
        "peak_by_use": {use.value: held for use, held in breakdown.at_peak.items()},
        "holders": [
            {"bytes": each.bytes, "use": each.use.value, **places(each)}
            for each in breakdown.holdings
        ],
        "last_failure": failure
        and {
            "full": "host" if failure.host_bytes else "card",
            "bytes": failure.requested,
            "allocated_bytes": failure.allocated,
            "reserved_bytes": failure.reserved,
            **places(failure),
        },
    }
