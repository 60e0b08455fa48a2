"""`foothill conformance`."""

import argparse
import sys
from pathlib import Path

from foothill import _chips, conformance
from foothill._files import write_whole
from foothill.report.model import plural


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "output", nargs="?", type=Path, help="what the script printed on a card, to compare with"
    )
    parser.add_argument("-o", "--script", type=Path, metavar="FILE", help="default: stdout")
    parser.add_argument(
        "-k", default="", metavar="TEXT", help="only probes whose rule or operator has this text"
    )
    parser.add_argument("--chip", help="the chip to compare as (default: the card's)")


def run(options: argparse.Namespace) -> int:
    """Raises ValueError for a mistake on the command line or in the file."""
    probes = [each for each in conformance.all_probes() if options.k in each["title"]]
    if not probes:
        raise ValueError(f"no rule or operator has '{options.k}' in its name")
    if options.output and options.script:
        raise ValueError("either write the script with -o, or compare its output")
    if options.chip and not options.output:
        raise ValueError("--chip is for comparing: the script is the same for all chips")
    try:
        if options.output:
            return _compare(probes, options)
        if options.script:
            write_whole(options.script.expanduser(), conformance.script_for(probes).encode())
        else:
            sys.stdout.write(conformance.script_for(probes))
    except OSError as error:
        raise ValueError(f"'{options.output or options.script}': {error.strerror}") from None
    return 0


def _compare(probes: list[conformance.Probe], options: argparse.Namespace) -> int:
    text = options.output.expanduser().read_text(encoding="utf-8", errors="replace")
    try:
        card = conformance.Output.parse(text)
    except ValueError as error:
        raise ValueError(f"'{options.output}': {error}") from None
    chip = _chips.find_chip(options.chip or card.chip).name
    tried = [probe for probe in probes if probe["id"] in card.outcomes]
    if not tried:
        raise ValueError(f"'{options.output}' has the outcome of none of these probes")

    found = list(conformance.disagreements(tried, card, conformance.run_here(tried, chip)))
    lines = [line for each in found for line in [*each, ""]]
    lines.append(
        f"The card ({card.chip}) and Foothill ({chip}) disagree on {len(found):,} of "
        f"{plural(len(tried), 'probe')}."
    )
    known = {probe["id"] for probe in conformance.all_probes()}
    if outdated := len(card.outcomes.keys() - known):
        lines.append(f"Left out: {plural(outdated, 'probe')} that this release no longer has.")
    if missing := card.expected - len(card.outcomes):
        lines.append(f"The output is incomplete: it lacks {plural(missing, 'probe')}.")
    for line in lines:  # The card's text must not steer the terminal.
        print("".join(each if each.isprintable() else " " for each in line))
    return 1 if found or missing else 0
