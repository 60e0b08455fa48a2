from foothill.testing.common_distributed import *  # noqa: F403
