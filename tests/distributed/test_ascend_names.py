"""The real package's own entries to distributed work."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch_npu
from ranks import on_ranks
from torch import nn
from torch.distributed.tensor import init_device_mesh
from torch_npu.distributed.tensor.experimental._context_parallel import (
    context_parallel,
    context_parallel_unshard,
)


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


@on_ranks(2)
def test_context_parallel_attends_over_the_whole_sequence(rank, size):
    mesh, stock = init_device_mesh("npu", (size,)), nn.functional.scaled_dot_product_attention
    torch.manual_seed(0)
    for is_causal in True, False:
        whole = [torch.randn(2, 2, 8, 4, requires_grad=True) for _ in range(3)]
        expected = stock(*whole, is_causal=is_causal, scale=0.3)
        gradients = torch.autograd.grad(expected.square().sum(), whole)
        parts = [each.detach().npu() for each in whole]
        with context_parallel(mesh, buffers=parts, buffer_seq_dims=[2] * 3):
            leaves = [each.clone().requires_grad_() for each in parts]
            y = nn.functional.scaled_dot_product_attention(*leaves, is_causal=is_causal, scale=0.3)
            found = [y, *torch.autograd.grad(y.square().sum(), leaves)]
            found = context_parallel_unshard(mesh, found, [2] * 4)
        assert y.size(2) == 4 and nn.functional.scaled_dot_product_attention is stock
        torch.testing.assert_close(found, [expected, *gradients], check_device=False)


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
