"""Notes each optimiser step in the file $SPY_LOG, and notes and stops any use of the network."""

import os
import sys

from foothill._imports import after_import


def note(line):
    with open(os.environ["SPY_LOG"], "a") as log:
        log.write(line + "\n")


def note_step(optimizer, args, kwargs):
    # accelerate and DeepSpeed wrap the optimiser that does the work.
    if not hasattr(optimizer, "optimizer"):
        note(f"{type(optimizer).__name__} {optimizer.param_groups[0]['params'][0].device}")


def watch_steps():
    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(note_step)


def stay_on_loopback(event, args):
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event == "socket.connect" and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost", os.uname().nodename):
        note(f"network {host}")
        raise OSError(f"a recipe must not reach {host}")


after_import("torch.optim.optimizer", watch_steps)
sys.addaudithook(stay_on_loopback)
