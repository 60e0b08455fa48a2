"""Checks each kernel's result, then times it beside PyTorch's CPU kernel.

Each bench_<suite>.py here has a `cases()` generator of `harness.Case`.
"""

import argparse
import dataclasses
import gc
import importlib
import json
import platform
import re
import statistics
from collections import defaultdict
from pathlib import Path

from harness import SUITES, measure, near
from paths import against_disabled_paths, worth
from rich.console import Console
from rich.table import Table

import foothill


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("-k", default="", metavar="REGEX", help="only cases that match")
    parser.add_argument("--seconds", type=float, default=0.3, help="time to spend on each case")
    parser.add_argument("--isa", help="the best instruction set that Foothill may use")
    parser.add_argument("--threads", type=int)
    parser.add_argument(
        "--near",
        type=int,
        metavar="SEED",
        help="time norms, bmm and quantised convolutions on random shapes near the usual ones",
    )
    parser.add_argument(
        "--paths", action="store_true", help="measure what each kernel path is worth, not the peers"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {', '.join(unknown)}; choose from {', '.join(SUITES)}")
    return options


def processor():
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return found[1] if found else platform.machine()


def describe(result):
    parts = [f"{ratio:6.2f}x {peer}" for peer, ratio in result.speedups.items()]
    parts += [f"{ratio:.2f}x the time of {limit}" for limit, ratio in result.times_limit.items()]
    if result.gflops:
        parts.append(f"{result.gflops:.0f} GFLOP/s")
    if result.gigabytes:
        parts.append(f"{result.gigabytes:.0f} GB/s")
    if result.remark:
        parts.append(result.remark)
    return f"  {result.name:<44}{result.seconds * 1e3:10.4f} ms  {', '.join(parts)}"


def summary(results):
    speedups = defaultdict(list)
    for result in results:
        for peer, ratio in result.speedups.items():
            speedups[result.family, peer].append(ratio)
    table = Table("Family", "Peer", box=None, pad_edge=False)
    for title in ("Cases", "Speed-up", "Worst"):
        table.add_column(title, justify="right")
    for (family, peer), ratios in speedups.items():
        mean = statistics.geometric_mean(ratios)
        table.add_row(family, peer, str(len(ratios)), f"{mean:.2f}x", f"{min(ratios):.2f}x")
    return table


def main():
    options = parse_arguments()
    foothill.enable("A2", isa=options.isa)
    import torch

    from foothill import _C

    if options.threads:
        torch.set_num_threads(options.threads)
    machine = (
        f"{processor()}, {_C.current_isa()}, {torch.get_num_threads()} threads, "
        f"PyTorch {torch.__version__}"
    )
    if options.near is not None:
        near.seed = options.near
        machine += f", shapes moved with seed {options.near}"
    print(machine)

    results = []
    for suite in options.suites or SUITES:
        torch.manual_seed(0)
        _C.switch_chip("A2", False)
        module = importlib.import_module(f"bench_{suite}")
        gc.collect()
        gc.freeze()  # The collection before each case need not walk the libraries' objects.
        for case in module.cases():
            if not re.search(options.k, f"{case.family} {case.name}"):
                continue
            if not results or results[-1].family != case.family:
                print(f"\n{case.family}")
            contest = against_disabled_paths(case) if options.paths else case
            results.append(measure(suite, contest, options.seconds))
            print(describe(results[-1]), flush=True)

    if options.paths:
        print("\nHow much each path speeds up its family's geometric mean.")
    else:
        print("\nGeometric means; above 1 Foothill is faster.")
    Console(width=120).print(worth(results) if options.paths else summary(results))
    if options.json:
        rows = [dataclasses.asdict(result) for result in results]
        options.json.write_text(json.dumps({"machine": machine, "results": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main()
