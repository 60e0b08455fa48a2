"""Ctrl-C for the waits that happen inside PyTorch, where no signal handler can run."""

import functools
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from foothill import _C

Result = TypeVar("Result")


def interruptibly(call: Callable[[], Result]) -> Result:
    """Makes the call in a thread of its own, which is left behind if a signal handler raises."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="foothill-connect", daemon=True)
    thread.start()
    while thread.is_alive():
        thread.join(0.05)  # A signal that another thread receives does not wake this one.
    return outcome.result()


def let_ctrl_c_end_futures() -> None:
    """DDP's backward and `Future.wait` return only when the future completes, so Ctrl-C fails it.

    Python tells of each signal through its one wake-up descriptor. An event loop that has taken
    that keeps it.
    """
    if threading.current_thread() is not threading.main_thread():
        return
    earlier = signal.set_wakeup_fd(_signal_pipe(), warn_on_full_buffer=False)
    if earlier not in (-1, _signal_pipe()):
        signal.set_wakeup_fd(earlier)


@functools.cache
def _signal_pipe() -> int:
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    threading.Thread(target=_relay, args=[reader], name="foothill-ctrl-c", daemon=True).start()
    os.register_at_fork(after_in_child=functools.partial(_leave_to_parent, writer))
    return writer


def _relay(reader: int) -> None:
    while signals := os.read(reader, 64):
        # A program's own handler may mean to carry on.
        if (
            signal.SIGINT in signals
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        ):
            _C.interrupt_futures()


def _leave_to_parent(writer: int) -> None:
    _signal_pipe.cache_clear()
    if (current := signal.set_wakeup_fd(-1)) != writer:
        signal.set_wakeup_fd(current)
