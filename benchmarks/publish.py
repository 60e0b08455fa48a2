"""Rewrites the tables of docs/performance.md from the output of `run.py --json`."""

import argparse
import json
import re
import statistics
from collections import defaultdict
from pathlib import Path

from harness import SUITES

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
ROWS = {
    **dict.fromkeys(["RMS norm", "add and RMS norm"], "RMS norms"),
    **dict.fromkeys(["SwiGLU", "GEGLU", "fast GELU"], "SwiGLU, GEGLU, fast GELU"),
    **dict.fromkeys(["reduce_scatter", "all_gather"], "reduce_scatter, all_gather"),
    **dict.fromkeys(["group norm", "group norm with SiLU"], "group norm, also with SiLU"),
    "log-softmax": "softmax",
    "log-softmax backward": "softmax backward",
}


def table(titles, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [titles, ["---"] * len(titles), *rows])


def speedup(ratio):
    """A loss is bold, and never rounds up to 1."""
    if ratio < 1:
        return f"**{min(ratio, 0.99):.2f}**"
    return f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}"


def of_family(results, family):
    return [result for result in results if result["family"] == family]


def row_of(case):
    """A family's dtypes and variants share a row: "bmm float16" and "RMS norm, forward"."""
    name = re.sub(r"(,.*| b?float\d+)$", "", case["family"])
    return ROWS.get(name, name)


def speedups(results):
    rows = defaultdict(list)
    for case in results:
        if case["suite"] not in ("limits", "streams") and case["speedups"]:
            rows[row_of(case)].append(case["speedups"])
    lines = []
    for name, cases in rows.items():
        ratios = [min(case.values()) for case in cases]
        peers = dict.fromkeys(min(case, key=case.get) for case in cases)
        mean, worst = speedup(statistics.geometric_mean(ratios)), speedup(min(ratios))
        lines.append([name, "; ".join(peers), str(len(cases)), mean, worst])
    return table(["Family", "Fastest peer", "Cases", "Speed-up", "Worst case"], lines)


def rate(case):
    value, unit = (case["gflops"], "Gop/s") if case["gflops"] else (case["gigabytes"], "GB/s")
    return f"{value:.0f} {unit}"


def limits(results):
    rows = [[case["name"], rate(case)] for case in of_family(results, "limits")]
    return table(["Limit", "Measured"], rows)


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
    parser.add_argument("--page", type=Path, default=PAGE)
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

    blocks = {
        "machine": f"Measured on: {machines.pop()}.",
        "speedups": speedups(results),
        "limits": limits(results),
    }
    options.page.write_text(rewritten(options.page.read_text(), blocks))


if __name__ == "__main__":
    main()
