from torchair.ops import *  # noqa: F403
