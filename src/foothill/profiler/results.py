"""A folder of results for each recorded cycle, under the names that Ascend's tools look for."""

import csv
import io
import json
import os
import socket
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from foothill._files import write_whole
from foothill.errors import ErrCode, prof_error
from foothill.profiler.options import check_export_type
from foothill.profiler.session import FileName, profile

_SUFFIX = "_ascend_pt"
_RECORD = Path("FRAMEWORK", "trace.json")


def tensorboard_trace_handler(
    dir_name: FileName | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Callable[[profile], None]:
    """Without `analyse_flag`, the results wait for `analyse`. They are always written at once."""

    def write_results(profiler: profile) -> None:
        parent = Path(dir_name or os.getcwd())
        parent.mkdir(parents=True, exist_ok=True)
        worker = worker_name or f"{socket.gethostname()}_{os.getpid()}"
        prefix = f"{worker}_{time.strftime('%Y%m%d%H%M%S')}_"
        folder = Path(tempfile.mkdtemp(_SUFFIX, prefix, parent))
        folder.chmod(0o750)
        profiler.export_chrome_trace(folder / _RECORD)
        if analyse_flag:
            _analyse_cycle(folder)

    return write_results


def analyse(
    profiler_path: FileName,
    max_process_number: int | None = None,
    export_type: str | Sequence[str] | None = None,
) -> None:
    """Takes one cycle's folder, or the folder that holds several. One process does it all."""
    check_export_type(export_type)
    root = Path(profiler_path)
    folders = [path for path in (root, *root.glob("*" + _SUFFIX)) if (path / _RECORD).is_file()]
    if not folders:
        raise FileNotFoundError(
            f"analyse: {root} holds no folder that Foothill's profiler wrote"
            + prof_error(ErrCode.NOT_FOUND)
        )
    for folder in folders:
        _analyse_cycle(folder)


def _analyse_cycle(folder: Path) -> None:
    trace = (folder / _RECORD).read_bytes()
    operators = [each for each in json.loads(trace)["traceEvents"] if each.get("cat") == "cpu_op"]
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["Name", "Input Shapes", "Host Total Duration(us)"])
    for event in sorted(operators, key=lambda event: float(event["ts"])):
        table.writerow([event["name"], event["args"].get("Input Dims", ""), event["dur"]])
    output = folder / "ASCEND_PROFILER_OUTPUT"
    output.mkdir(exist_ok=True)
    write_whole(output / "trace_view.json", trace)
    write_whole(output / "operator_details.csv", text.getvalue().encode())
