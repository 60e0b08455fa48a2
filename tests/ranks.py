"""Runs a function on a group of ranks. They are forked, which costs no imports."""

import multiprocessing
import os
import pickle
import tempfile
import time
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

from foothill.npu._start import forget_fork

LIMIT_SECONDS = 120

# The tests use today's names for the collectives. PyTorch 2.10 has only the earlier ones.
for module, name, earlier in [
    (dist, "all_gather_single", "all_gather_into_tensor"),
    (dist, "reduce_scatter_single", "reduce_scatter_tensor"),
    (functional, "all_gather_single", "all_gather_tensor"),
    (functional, "all_gather_single_autograd", "all_gather_tensor_autograd"),
    (functional, "all_gather_single_coalesced", "all_gather_into_tensor_coalesced"),
    (functional, "reduce_scatter_single", "reduce_scatter_tensor"),
    (functional, "reduce_scatter_single_coalesced", "reduce_scatter_tensor_coalesced"),
]:
    if not hasattr(module, name):
        setattr(module, name, getattr(module, earlier))


def run_ranks(size, body, *, backend="hccl", timeout=60, bind_device=False, exit_codes=None):
    """Returns what `body(rank, size)` gave on each rank, or fails with the ranks' tracebacks."""

    def main(rank, folder):
        forget_fork()
        os.environ.update(GLOO_SOCKET_IFNAME="lo", RANK=str(rank))
        torch.set_num_threads(1)
        device = torch.device("npu", rank % torch.npu.device_count())
        torch.npu.set_device(device)
        try:
            dist.init_process_group(
                backend,
                store=dist.FileStore(str(folder / "store"), size),
                rank=rank,
                world_size=size,
                timeout=timedelta(seconds=timeout),
                device_id=device if bind_device else None,
            )
            (folder / f"{rank}.result").write_bytes(pickle.dumps(body(rank, size)))
            if dist.is_initialized():
                dist.destroy_process_group()
        except BaseException:
            (folder / f"{rank}.error").write_text(f"rank {rank}: {traceback.format_exc()}")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=main, args=(rank, folder)) for rank in range(size)]
        deadline = time.monotonic() + LIMIT_SECONDS
        try:
            for process in ranks:
                process.start()
            for process in ranks:
                process.join(max(0, deadline - time.monotonic()))
            codes = [process.exitcode for process in ranks]
        finally:
            for process in filter(fork.Process.is_alive, ranks):
                process.kill()
                process.join()
        errors = [path.read_text() for path in sorted(folder.glob("*.error"))]
        assert not errors, "\n".join(errors)
        assert codes == (exit_codes or [0] * size), f"exit codes (None is a hang): {codes}"
        return [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("*.result"))]


def on_ranks(*sizes, **options):
    """Makes a test of a function of (rank, size)."""

    def decorate(body):
        def test():
            for size in sizes:
                run_ranks(size, body, **options)

        return test

    return decorate
