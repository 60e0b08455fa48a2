from foothill.testing.decorator import *  # noqa: F403
