"""`foothill run`."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn


def split_command_line(
    parser: argparse.ArgumentParser, arguments: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Separates Foothill's words from the program's, which argparse would try to understand."""
    words = list(arguments)
    if words[:1] != ["run"]:
        return words, []
    takes_value = {
        flag for action in parser._actions if action.nargs != 0 for flag in action.option_strings
    }
    position = 1
    while position < len(words):
        word = words[position]
        if word == "--":
            return words[:position], words[position + 1 :]
        if word == "-" or word.startswith(("-m", "-c")) or not word.startswith("-"):
            break
        position += 2 if word in takes_value else 1
    return words[:position], words[position:]


def become(program: list[str]) -> NoReturn:
    """Replaces this process, so that streams, signals and the exit status are the program's."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(sys.executable, [sys.executable, *program])
