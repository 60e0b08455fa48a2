"""Runs a program as a child, while staying out of its way.

The child shares this process's streams and process group, so terminals and job control treat it
as if it had been started directly. Signals that are sent to this process alone are passed on.
"""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
from collections.abc import Sequence
from typing import NoReturn

from foothill.cli import tether

_STOPPING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_FORWARDED = _STOPPING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}


class Supervisor(contextlib.AbstractContextManager["Supervisor"]):
    """Holds signals back for as long as it is open, so that none cuts a report short."""

    def __init__(self) -> None:
        self.interrupted_by: signal.Signals | None = None
        # If it were ignored, the exit status would be lost.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED, signal.SIGCHLD})

    def __exit__(self, *exception: object) -> None:
        for number in signal.sigpending() & _FORWARDED:
            signal.sigwait({number})
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def run(self, command: Sequence[str], *, if_orphaned: signal.Signals) -> int:
        """Returns the exit status, or minus the signal that ended the program."""
        parent = os.getpid()

        def prepare() -> None:
            tether.end_with_parent(parent, if_orphaned)
            self._restore_signals()

        child = subprocess.Popen(command, close_fds=False, preexec_fn=prepare)
        witness = self._start_witness()
        while child.poll() is None:
            number = signal.Signals(signal.sigwait({*_FORWARDED, signal.SIGCHLD}))
            if number == signal.SIGCHLD:
                continue
            if number in _STOPPING and signal.getsignal(number) != signal.SIG_IGN:
                self.interrupted_by = number
            witness, previous = self._start_witness(), witness
            whole_group_got_it = _dismiss(previous) == -number
            if not whole_group_got_it or os.getpgid(child.pid) != os.getpgrp():
                child.send_signal(number)
        _dismiss(witness)
        return child.returncode

    def _restore_signals(self) -> None:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def _start_witness(self) -> "subprocess.Popen[bytes]":
        """An idle member of the process group.

        A signal does not say whether it went to the whole group, as Ctrl-C does, and so has reached
        the program already. If it did, it has also killed the witness.
        """

        def prepare() -> None:
            _forbid_core_file()
            for number in _FORWARDED:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _FORWARDED)

        cat = shutil.which("cat", path=os.defpath) or "cat"
        return subprocess.Popen([cat], stdin=subprocess.PIPE, preexec_fn=prepare)


def die_of(number: int) -> NoReturn:
    """Ends this process as the program ended: a shell stops its loop only on a real signal."""
    _forbid_core_file()
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    signal.raise_signal(number)
    # A container's first process cannot kill itself. This is the status that a shell would give.
    raise SystemExit(128 + number)


def _dismiss(witness: "subprocess.Popen[bytes]") -> int:
    witness.communicate()
    return witness.returncode


def _forbid_core_file() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
