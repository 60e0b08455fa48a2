"""The real package's own entries to distributed work."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch_npu
from ranks import on_ranks
from torch import nn


@on_ranks(2)
def test_a_group_works_after_it_is_renewed(rank, size):
    assert dist.reinit_process_group() is dist.group.WORLD
    assert torch_npu.distributed.reinit_process_group(rebuild_link=False) is None
    dist.all_reduce(total := torch.tensor([rank + 1.0]).npu())
    assert total.item() == 3 and torch.npu.stress_detect("hccs") == 0


@on_ranks(2)
def test_sync_batch_norm(rank, size):
    torch.manual_seed(0)
    x, norm = torch.randn(4, 3, 5), nn.BatchNorm1d(3)
    own = copy.deepcopy(norm).npu()
    tensors = x.chunk(2)[rank].npu(), own.weight, own.bias, own.running_mean, own.running_var
    function = torch_npu.utils.syncbatchnorm.SyncBatchNorm
    result = function.apply(*tensors, own.eps, own.momentum, dist.group.WORLD, size)
    torch.testing.assert_close(result.cpu(), norm(x).chunk(2)[rank])
    torch.testing.assert_close(own.running_var.cpu(), norm.running_var)


def test_pipeline_splits_as_pytorchs_does():
    from torch.distributed.pipelining import SplitPoint

    pipeline = torch_npu.distributed.pipelining.pipeline
    model, x = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2)).npu(), torch.randn(2, 3).npu()
    pipe = pipeline(model, (x,), split_spec={"1": SplitPoint.BEGINNING}, mode="export")
    torch.testing.assert_close(pipe.get_stage_module(1)(pipe.get_stage_module(0)(x)), model(x))
    with pytest.raises(NotImplementedError, match="mode='fx'"):
        pipeline(model, (x,), mode="fx")


def test_the_launcher_is_torchrun_with_one_more_option(monkeypatch):
    launcher = torch_npu.distributed.run
    monkeypatch.setattr("torch.distributed.run.run", (started := []).append)
    words = "--rdzv_backend parallel --enable_tiered_parallel_tcpstore true train.py --epochs 3"
    launcher._main(words.split())
    [options] = started
    assert (options.rdzv_backend, options.training_script_args) == ("static", ["--epochs", "3"])
