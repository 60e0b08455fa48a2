"""`foothill setup`."""

import argparse
import os
import subprocess
import sys


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("project", choices=["vllm"], help="vllm: vLLM with vllm-ascend")


def run(options: argparse.Namespace) -> int:
    from foothill.projects import sources, vllm_ascend

    os.environ.pop("FOOTHILL_CHIP", None)  # The builds need no device.
    try:
        sources.install(vllm_ascend.SOURCES, vllm_ascend.PACKAGES.split())
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"foothill: cannot set up {options.project}: {error}", file=sys.stderr)
        return 1
    print("vLLM is ready. Try: foothill run vllm serve MODEL --host 127.0.0.1")
    return 0
