"""What one device's memory held at its peak, and on the way there."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from foothill.report.model import SourceLine


class Use(enum.Enum):
    """In the order of Use in csrc/runtime/report/timeline.h."""

    PARAMETERS = "parameters"
    GRADIENTS = "gradients"
    OPTIMIZER_STATE = "optimizer_state"
    ACTIVATIONS = "activations"
    OTHER = "other"

    @property
    def order(self) -> int:
        return list(Use).index(self)

    @property
    def noun(self) -> str:
        return self.value.replace("_", " ")


@dataclasses.dataclass(frozen=True)
class Holding:
    """What one line had allocated, for one use, at the peak."""

    bytes: int
    use: Use
    source: "SourceLine"
    library: "SourceLine"


@dataclasses.dataclass(frozen=True)
class Failure:
    """A request that did not fit, and the device's state then."""

    requested: int
    host_bytes: int  # The host's memory if that was full, and 0 if the card was.
    allocated: int
    reserved: int
    source: "SourceLine"
    library: "SourceLine"


@dataclasses.dataclass(frozen=True)
class Breakdown:
    limit: int  # The capacity, or the share of it that the process was allowed.
    retries: int  # How often a full card made the allocator empty its cache.
    is_dry: bool
    last_failure: Failure | None
    at_peak: Mapping[Use, int]
    holdings: Sequence[Holding]  # The largest first.
    # These have a value for each of the timeline's steps.
    reserved: Sequence[int]
    by_use: Mapping[Use, Sequence[int]]

    @property
    def peak_reserved(self) -> int:
        return max(self.reserved, default=0)

    @property
    def room(self) -> int:
        """On a card that was smaller by this much, the allocator would have done just the same."""
        return max(0, self.limit - self.peak_reserved)
