"""Run as rank 10 of 16. Each function asserts what the guide promises."""

import os
import resource

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.nn.functional as F
from safetensors.torch import load_file

from foothill._C import is_known


def large(*sizes, dtype=torch.float32):
    return torch.ones(*(sizes or (8192, 8192)), dtype=dtype, device="npu")


def small_known_tensors_are_computed():
    lengths = torch.tensor([3, 1, 2]).npu()
    mask = torch.arange(3, device="npu") < lengths[:, None]
    assert mask.sum(1).tolist() == [3, 1, 2] and is_known(mask)
    assert large(3, 3, 1 << 20)[mask].shape == (6, 1 << 20)
    assert not is_known(torch.arange(1024, device="npu").repeat(1 << 16))
    reused = large()[0, :4].clone()
    assert not is_known(reused) and not is_known(reused + 1)
    assert is_known(reused.zero_()) and not is_known(reused[1:].add_(large()[0, :3]))
    assert not is_known(reused[:2].zero_())


def placeholders_let_programs_go_on():
    x = large()
    loss = (x @ x).mean()
    assert (loss.item(), (loss / 4).item(), x[5, 5].item()) == (1, 0.25, 1)
    for each in (loss, x, x[:64, :64] * 2):
        assert each.isfinite().all() and not each.isnan().any() and (each >= 0).all()
    assert x.cpu()[0, 0] == 0 and x[0, :2].tolist() == [1, 1]
    chosen = x[:6, :4].topk(2).indices
    assert chosen.flatten().tolist() == [0, 1, 2, 3] * 3
    assert torch.bincount(chosen.flatten(), minlength=5).tolist() == [3, 3, 2, 2, 2]
    assert torch.histc(chosen.float(), 4, 0, 3).tolist() == [3] * 4


def shapes_that_depend_on_values_take_bounds():
    x = large()
    assert (x > 0).nonzero().shape == (8192 * 8192, 2)
    assert x[x[:, 0] > 0].shape == x.shape and x.masked_select(x > 0).shape == (x.numel(),)
    assert x[0].unique().shape == (8192,)


def errors_are_those_of_a_real_run():
    x = large()
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(8192)
    with pytest.raises(RuntimeError, match="8192"):
        x @ x[:5]
    with pytest.raises(RuntimeError, match="dtype"):
        x @ x.half()
    with pytest.raises(IndexError):
        F.embedding(torch.tensor([8192]).npu(), x)
    with pytest.raises(torch.OutOfMemoryError):
        x.repeat(32, 32)


def races_are_found():
    x = large()
    with torch.npu.stream(torch.npu.Stream()):
        x.add_(1)  # The race.
    torch.npu.synchronize()


def graphs_replay():
    x, graph = large(), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        y = (x @ x).sum()
    graph.replay()
    assert y.item() == 1 and not is_known(y)


def one_rank_stands_for_all():
    dist.init_process_group("hccl")
    assert (dist.get_rank(), dist.get_world_size(), os.environ["LOCAL_RANK"]) == (10, 16, "2")
    tokens = torch.tensor(5).npu()
    dist.all_reduce(tokens)
    assert tokens.item() == 80 and not is_known(tokens)
    whole = large(16, 1 << 24)
    dist.all_gather_into_tensor(whole, large(1, 1 << 24))
    dist.reduce_scatter_tensor(large(1, 1 << 24), whole)
    dist.recv(whole, 3)
    with pytest.raises(RuntimeError, match="do not divide among 16"):
        dist.all_gather_into_tensor(large(17), large(1))
    names = [None] * 16
    dist.all_gather_object(names, "me", dist.new_group(backend="gloo"))
    assert names == ["me"] * 16
    dist.barrier()


def bytes_mapped_and_read():
    with open("/proc/self/io") as counters:
        return int(counters.readline().split()[1]) + resource.getrusage(0).ru_maxrss * 1024


def checkpoints_are_loaded_by_their_shapes():
    state = {"weight": large(4096, 4096), "step": torch.tensor(0).npu()}

    def load_distributed():
        dcp.load(state, checkpoint_id="distributed")
        return state

    def load_open_file():
        with open("old.pt", "rb") as file:
            return torch.load(file, map_location="npu")

    for load in (
        lambda: torch.load("old.pt", map_location="npu"),
        lambda: {name: value.npu() for name, value in torch.load("old.pt").items()},
        lambda: load_file("old.safetensors", device="npu:0"),
        load_open_file,
        load_distributed,
    ):
        before = bytes_mapped_and_read()
        loaded = load()
        assert loaded["weight"].shape == (4096, 4096) and loaded["weight"].is_npu
        assert loaded["step"].item() == 7 and is_known(loaded["step"])
        assert bytes_mapped_and_read() - before < 24 << 20


def large_models_do_not_fill_the_host():
    layers = torch.nn.Sequential(*(torch.nn.Linear(16384, 16384) for _ in range(4))).npu()
    optimizers = [torch.optim.SGD(layer.parameters()) for layer in layers[:2]]
    assert resource.getrusage(0).ru_maxrss < 1 << 20
    for step in range(10):
        layers(large(64, 16384)).sum().backward()
        for number, optimizer in enumerate(optimizers):
            print("step", step, number)
            optimizer.step()


for function in list(globals().values()):
    if getattr(function, "__module__", "") == "__main__" and function not in (
        large,
        bytes_mapped_and_read,
    ):
        function()
