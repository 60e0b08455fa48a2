"""`hccl` on npu tensors beside Gloo on CPU tensors, between two processes over loopback.

The benchmark is rank 0. It starts this file as rank 1, and tells it each call to make.
"""

import functools
import os
import subprocess
import sys
import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import Case

CASES = [
    ("all_reduce", "64 MB float32", 2**24, torch.float32),
    ("all_reduce", "64 MB bfloat16", 2**25, torch.bfloat16),
    ("all_reduce", "1 MB float32", 2**18, torch.float32),
    ("all_reduce", "8 float32 elements", 8, torch.float32),
    ("reduce_scatter", "64 MB float32", 2**24, torch.float32),
    ("all_gather", "64 MB float32", 2**24, torch.float32),
]


def join(rank, store):
    dist.init_process_group(
        "cpu:gloo,npu:hccl",
        store=dist.FileStore(store, 2),
        rank=rank,
        world_size=2,
        timeout=timedelta(seconds=60),
    )


@functools.lru_cache(maxsize=2)
def tensors(index, device):
    _, _, count, dtype = CASES[index]
    generator = torch.Generator().manual_seed(dist.get_rank())
    whole = torch.randn(count, generator=generator).to(device, dtype)
    return whole, whole[: count // 2].clone()


def communicate(index, device):
    whole, part = tensors(index, device)
    if CASES[index][0] == "reduce_scatter":
        dist.reduce_scatter_single(part, whole)
        return part
    if CASES[index][0] == "all_gather":
        dist.all_gather_single(whole, part)
    else:
        dist.all_reduce(whole)
    return whole


def case(partner, index):
    def run(device):
        print(index, device, file=partner.stdin, flush=True)
        return communicate(index, device)

    return Case(
        *CASES[index][:2],
        lambda: run("npu"),
        {"Gloo": lambda: run("cpu")},
        lambda: torch.testing.assert_close(run("npu").cpu(), run("cpu")),
    )


def cases():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        store = os.path.join(folder, "store")
        command = [sys.executable, __file__, store]
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as partner:
            join(0, store)
            try:
                yield from (case(partner, index) for index in range(len(CASES)))
            finally:
                tensors.cache_clear()
                dist.destroy_process_group()


if __name__ == "__main__":
    join(1, sys.argv[1])
    for order in sys.stdin:
        index, device = order.split()
        communicate(int(index), device)
    dist.destroy_process_group()
