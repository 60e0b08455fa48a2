"""Checks that each folder of csrc/ includes only the layers below it. scripts/lint runs it."""

import re
import sys
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[1] / "csrc"
# What a layer may include besides itself, directly or through those that it names.
BELOW = {
    "kernels": [],
    "chips": [],
    "runtime": ["chips"],
    "delegate": ["runtime"],
    "dispatch": ["delegate"],
    "distributed": ["dispatch", "kernels"],
    "ops/framework": ["distributed"],
    "ops/aten": ["ops/framework"],
    "ops/npu": ["ops/framework"],
    "api": ["ops/aten", "ops/npu"],
    "bindings": ["api"],
}
WITHOUT_PYTORCH = ("kernels", "chips")


def layer_of(path):
    return next((layer for layer in BELOW if path.startswith(f"{layer}/")), None)


def reachable(layer):
    return {layer}.union(*map(reachable, BELOW[layer]))


def family_of(path):
    return path.split("/")[2]


def faults_of(path, text):
    layer = layer_of(path)
    if layer is None or (layer in ("ops/aten", "ops/npu") and path.count("/") < 3):
        yield "it belongs in the folder of a layer or a family"
        return
    for bracket, included in re.findall(r'(?m)^\s*#\s*include ([<"])(.+?)[>"]', text):
        other = layer_of(included)
        if other is None:
            if layer in WITHOUT_PYTORCH and re.match(r"(ATen|c10|torch)/", included):
                yield f"{layer} must build without PyTorch, but it includes {included}"
            elif layer != "bindings" and re.match(r"pybind11/|Python\.h", included):
                yield f"only bindings may use Python, but it includes {included}"
            elif bracket == '"' and not included.startswith("hwy/"):
                yield f"{included} is not a path from csrc/"
        elif other not in reachable(layer):
            yield f"{layer} may not include {included}"
        elif other == layer == "ops/npu" and family_of(included) != family_of(path):
            yield f"what families share belongs in ops/framework, but it includes {included}"


def main():
    faults = [
        f"csrc/{name}: {fault}"
        for path in sorted(SOURCES.rglob("*"))
        if path.suffix in (".h", ".cpp")
        for name in [path.relative_to(SOURCES).as_posix()]
        for fault in faults_of(name, path.read_text(encoding="utf-8"))
    ]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
