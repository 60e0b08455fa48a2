"""What `llamafactory-cli train` runs on each rank, but with the gradients kept."""

import keep_gradients  # noqa: F401
from llamafactory.train.tuner import run_exp

run_exp()
