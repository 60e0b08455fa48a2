from foothill.testing.common_utils import *  # noqa: F403
