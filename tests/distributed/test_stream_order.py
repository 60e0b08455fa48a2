"""Collectives among streams: their races, and their place in graphs."""

import pytest
import torch
import torch.distributed as dist
from distributed.test_training import mlp, sharded
from ranks import on_ranks, run_ranks
from support import capture, races
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.fsdp import CPUOffload, CPUOffloadPolicy, FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.nn.parallel import DistributedDataParallel
from torch.npu import Stream, stream


def wait_elsewhere(work):
    with stream(Stream()):
        work.wait()


def poll(work):
    while not work.is_completed():
        pass


WAITS = {
    "wait": (lambda work: work.wait(), False),
    "future": (lambda work: work.get_future().then(lambda it: it.value()[0].add_(1)).wait(), False),
    "synchronize": (lambda work: torch.npu.synchronize(), False),
    "poll": (poll, False),
    "barrier": (lambda work: dist.barrier(), False),
    "nothing": (lambda work: None, True),
    "on another stream": (wait_elsewhere, True),
    "the caller's stream": (lambda work: torch.npu.current_stream().synchronize(), True),
}


@on_ranks(2)
def test_a_collectives_tensor_before_its_wait(rank, size):
    for name, (wait, racing) in WAITS.items():
        with races() as found:
            x = torch.ones(8, device="npu")
            work = dist.all_reduce(x, async_op=True)
            wait(work)
            x.sin()
            work.wait()
        assert len(found) == racing, (name, found)
        assert all("for all_reduce at" in it.detail and "wait()" in it.fix for it in found)


@on_ranks(2)
def test_an_input_may_be_read_or_dropped_but_not_written(rank, size):
    with races() as found:
        x, y = torch.ones(2, device="npu"), torch.empty(4, device="npu")
        dist.all_gather_single(y, x.clone(), async_op=True)
        x.sin()
        work = dist.isend(x, 1 - rank)
        x.cos()
        dist.recv(torch.empty(2, device="npu"), 1 - rank)
        x.zero_()
        work.wait()
    assert [it.operator for it in found] == ["zero"]


@on_ranks(3)
def test_collectives_replay(rank, size):
    def work():
        y, received = x * 2, torch.empty_like(x)
        dist.all_reduce(y)
        ring = [
            dist.P2POp(dist.isend, x, (rank + 1) % 3),
            dist.P2POp(dist.irecv, received, (rank - 1) % 3),
        ]
        for each in dist.batch_isend_irecv(ring):
            each.wait()
        future = dist.broadcast(y, 0, async_op=True).get_future()
        return future.wait()[0] + received

    with races() as found:
        x = torch.zeros(1 << 16, device="npu")
        graph, result = capture(work, stream=Stream())
        for step in (1, 2):
            x.fill_(rank * step)
            graph.replay()
            assert result.eq(6 * step + (rank - 1) % 3 * step).all()
    assert found == []


@on_ranks(2)
def test_a_collective_waits_for_a_held_stream(rank, size):
    x, event = torch.ones(2, device="npu"), torch.npu.ExternalEvent()
    event.wait()
    dist.all_reduce(x.add_(rank))
    y = x * 2
    event.record(Stream())
    assert y.tolist() == [6, 6]


def hooked(state, hook):
    model = DistributedDataParallel(mlp().npu())
    model.register_comm_hook(state, hook)
    return model


def fsdp(**options):
    policy = ModuleWrapPolicy([torch.nn.Linear])
    return FullyShardedDataParallel(mlp().npu(), auto_wrap_policy=policy, **options)


MODELS = {
    "ddp": lambda: DistributedDataParallel(mlp().npu(), bucket_cap_mb=1e-4),
    "ddp with views": lambda: DistributedDataParallel(
        mlp().npu(), gradient_as_bucket_view=True, find_unused_parameters=True
    ),
    "ddp in float16": lambda: hooked(None, default_hooks.fp16_compress_hook),
    "powersgd": lambda: hooked(
        powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook
    ),
    "fsdp1": lambda: fsdp(forward_prefetch=True),
    "fsdp1 with original parameters": lambda: fsdp(use_orig_params=True),
    "fsdp1 with offload": lambda: fsdp(cpu_offload=CPUOffload(True)),
    "fsdp2": lambda: sharded(mlp().npu()),
    "fsdp2 with offload": lambda: sharded(mlp().npu(), offload_policy=CPUOffloadPolicy()),
}


@pytest.mark.parametrize("name", MODELS)
def test_parallel_training_has_no_race(name):
    def body(rank, size):
        with races() as found:
            model, batch = MODELS[name](), torch.randn(4, 10).npu()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
            for _ in range(4):
                optimizer.zero_grad()
                model(batch).square().sum().backward()
                optimizer.step()
        assert found == []

    run_ranks(2, body)
