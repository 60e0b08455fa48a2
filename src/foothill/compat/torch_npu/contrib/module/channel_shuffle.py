from foothill.contrib.layers import (
    ChannelShuffle,
    IndexSelectFullImplementation,
    IndexSelectHalfImplementation,
    indexselect_full_implementation_forward,
    indexselect_half_implementation_forward,
)
