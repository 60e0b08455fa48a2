"""Rewrites the tables and the chart of docs/performance.md from the output of `run.py --json`."""

import argparse
import json
import math
import re
import statistics
from collections import defaultdict
from html import escape
from pathlib import Path

from harness import SUITES

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def table(titles, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [titles, ["---"] * len(titles), *rows])


def speedup(ratio):
    """A loss is bold, and never rounds up to 1."""
    if ratio < 1:
        return f"**{min(ratio, 0.99):.2f}**"
    return f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}"


def of_family(results, family):
    return [result for result in results if result["family"] == family]


def contests(results):
    """The cases of each family and peer."""
    found = defaultdict(list)
    for result in results:
        if result["suite"] != "limits":
            for peer in result["speedups"]:
                found[result["family"], peer].append(result)
    return found


def ratios_of(cases, peer):
    return [case["speedups"][peer] for case in cases]


def against_limit(cases):
    times = defaultdict(list)
    for case in cases:
        for limit, ratio in case["times_limit"].items():
            times[limit].append(ratio)
    return "; ".join(f"{min(t):.1f} to {max(t):.1f} times {limit}" for limit, t in times.items())


def speedups(results):
    rows = []
    for (family, peer), cases in contests(results).items():
        ratios = ratios_of(cases, peer)
        mean, worst = speedup(statistics.geometric_mean(ratios)), speedup(min(ratios))
        rows.append([family, peer, str(len(cases)), mean, worst, against_limit(cases)])
    titles = ["Family", "Peer", "Cases", "Speed-up", "Worst case", "Time against the limit"]
    return table(titles, rows)


def losses(results):
    rows = [
        [family, case["name"], peer, speedup(case["speedups"][peer]).strip("*")]
        for (family, peer), cases in contests(results).items()
        for case in sorted(cases, key=lambda case: case["speedups"][peer])
        if case["speedups"][peer] < 1
    ]
    return table(["Family", "Case", "Peer", "Speed-up"], rows)


def rate(case, factor=1):
    value, unit = (case["gflops"], "Gop/s") if case["gflops"] else (case["gigabytes"], "GB/s")
    return f"{value * factor:.0f} {unit}"


def limits(results):
    rows = [[case["name"], rate(case)] for case in of_family(results, "limits")]
    return table(["Limit", "Measured"], rows)


def shares(results):
    gains = {
        case["name"]: case["speedups"]["one thread"] for case in of_family(results, "two threads")
    }
    rows = [
        [
            case["name"],
            rate(case),
            f"{limit}, {rate(case, ratio)}",
            f"{1 / ratio:.0%}",
            speedup(gains[case["name"]]) if case["name"] in gains else "",
        ]
        for case in of_family(results, "shares")
        for limit, ratio in case["times_limit"].items()
    ]
    return table(["Family", "Rate", "Limit", "Share", "Two threads against one"], rows)


def growth(results):
    rows = [
        [case["name"], f"{10 * case['times_limit']['ten small calls']:.1f}", case["remark"]]
        for case in of_family(results, "ten times the size")
    ]
    return table(["Operator, and what grows", "Time, as a multiple", "Scratch memory"], rows)


def chart(results):
    """A bar from 1 to each family's mean, and a line over its cases, on a logarithmic axis."""
    rows = {key: ratios_of(cases, key[1]) for key, cases in contests(results).items()}
    left, octave, line, top, lowest, highest = 470, 48, 16, 28, -2, 6
    width, bottom = left + octave * (highest - lowest) + 20, top + line * len(rows)

    def x(ratio):
        return round(left + octave * (min(max(math.log2(ratio), lowest), highest) - lowest), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 8}" '
        'font-family="sans-serif" font-size="11" text-anchor="end">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for tick in (2.0**power for power in range(lowest, highest + 1)):
        parts += [
            f'<path d="M{x(tick)} {top - 4}V{bottom}" stroke="{"#555" if tick == 1 else "#ddd"}"/>',
            f'<text x="{x(tick)}" y="{top - 10}" text-anchor="middle">{tick:g}x</text>',
        ]
    for index, ((family, peer), ratios) in enumerate(rows.items()):
        y, mean = top + line * index + line // 2, statistics.geometric_mean(ratios)
        colour = "#6baed6" if mean >= 1 else "#fd8d3c"
        parts += [
            f'<text x="{left - 8}" y="{y + 4}">{escape(family)} '
            f'<tspan fill="#777">vs {escape(peer)}</tspan></text>',
            f'<path d="M{x(1)} {y}H{x(mean)}" stroke="{colour}" stroke-width="11"/>',
            f'<path d="M{x(min(ratios))} {y}H{x(max(ratios))}" stroke="#222"/>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def rewritten(page, blocks):
    """Each block replaces what stands between <!-- name --> and <!-- end -->."""
    for name, text in blocks.items():
        found = re.search(rf"<!-- {name} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        if not found:
            raise SystemExit(f"the page has no block called {name}")
        page = f"{page[: found.start(1)]}\n{text}\n\n{page[found.end(1) :]}"
    return page


def median_of(values):
    """Of each number in some results of one case. Other fields come from the last."""
    last = values[-1]
    if isinstance(last, dict):
        return {key: median_of([value[key] for value in values]) for key in last}
    return statistics.median(values) if isinstance(last, float) else last


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="+", type=Path, help="a later file replaces an earlier one's cases"
    )
    parser.add_argument("--median", action="store_true", help="take the files' median instead")
    parser.add_argument("--page", type=Path, default=PAGE, help="the chart is written beside it")
    options = parser.parse_args()
    runs = [json.loads(path.read_text()) for path in options.files]
    if len(machines := {run["machine"] for run in runs}) > 1:
        parser.error(f"the files are from different machines: {'; '.join(sorted(machines))}")
    cases = defaultdict(list)
    for run in runs:
        for result in run["results"]:
            cases[result["family"], result["name"]].append(result)
    results = [median_of(found) if options.median else found[-1] for found in cases.values()]
    if missing := set(SUITES) - {result["suite"] for result in results}:
        parser.error(f"no results for {', '.join(sorted(missing))}")

    picture = options.page.with_suffix(".svg")
    blocks = {
        "machine": f"Measured on: {machines.pop()}.",
        "chart": f"![Mean speed-ups as bars, and the range of cases as lines]({picture.name})",
    }
    tables = speedups, losses, limits, shares, growth
    blocks |= {make.__name__: make(results) for make in tables}
    options.page.write_text(rewritten(options.page.read_text(), blocks))
    picture.write_text(chart(results))


if __name__ == "__main__":
    main()
