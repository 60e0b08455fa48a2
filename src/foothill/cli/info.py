"""`foothill info`."""

import difflib
import json
import platform
import re
import sys
from collections import defaultdict
from pathlib import Path

import foothill
from foothill import _chips
from foothill._activation import built_files


def show() -> int:
    from rich.console import Console
    from rich.table import Table

    try:
        import torch_npu
    except ImportError as error:
        print(f"foothill: {error}", file=sys.stderr)
        return 1
    import torch

    from foothill import _C

    settings = _chips.read_settings()
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="bold", no_wrap=True)
    for label, value in {
        "Foothill": foothill.__version__,
        "PyTorch": torch.__version__,
        "torch_npu": f"{torch_npu.__version__} (reports CANN {torch_npu.utils.get_cann_version()})",
        "Highway": _chips.highway_version,
        "Python": f"{platform.python_version()} on {platform.machine()}",
        "Instruction set": f"{_C.current_isa()} (available: {', '.join(_C.available_isas())})",
        "Threads": str(torch.get_num_threads()),
        "Chip": f"{settings.chip.name} ({settings.chip.family})",
        "Devices": f"{_C.device_count()} of {_gibibytes(settings.memory)}",
    }.items():
        facts.add_row(label, value)

    groups = defaultdict(list)
    for chip in _chips.known_chips():
        groups[chip.family, chip.memory].append(chip.name)
    chips = Table("Family", "Memory", "SoC names", box=None, pad_edge=False)
    for (family, memory), names in groups.items():
        chips.add_row(family, _gibibytes(memory), ", ".join(names))

    console = Console(highlight=False)
    console.print(facts)
    console.print()
    console.print(chips)
    return 0


def show_operator(typed: str) -> int:
    """The name may be written as a program or an error has it: torch_npu.npu_slice.out."""
    texts = json.loads(Path(built_files(), "operators.json").read_bytes())
    name = re.sub(r"^((torch|torch_npu|ops|npu|atb)(\.|::))*|[.(].*", "", typed.strip())
    if name not in texts:
        near = difflib.get_close_matches(name, texts) or difflib.get_close_matches(
            f"npu_{name}", texts
        )
        hint = f"; did you mean {' or '.join(near)}?" if near else ""
        raise ValueError(f"torch_npu has no operator {typed!r}{hint}")
    print(texts[name])
    return 0


def _gibibytes(size: int) -> str:
    return f"{size / 2**30:.4g} GiB"
