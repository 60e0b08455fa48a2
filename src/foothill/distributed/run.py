"""`torch_npu_run`: torchrun with a store for very many ranks. PyTorch's own store serves here."""

import argparse
from collections.abc import Sequence

from torch.distributed import run
from torch.distributed.argparse_util import env


def parse_args(args: Sequence[str] | None) -> argparse.Namespace:
    parser: argparse.ArgumentParser = run.get_args_parser()
    parser.add_argument(
        "--enable_tiered_parallel_tcpstore", action=env, default="false", help="Has no effect."
    )
    return parser.parse_args(args)


def _main(args: Sequence[str] | None = None) -> None:
    options = parse_args(args)
    options.rdzv_backend = "static"
    run.run(options)
