import contextlib

import pytest
import torch
import torch_npu
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


@pytest.fixture
def counter():
    counter = torch_npu.utils.FlopsCounter()
    counter.start()
    yield counter
    counter.stop()


@pytest.mark.parametrize("training", [True, False])
def test_products_and_convolutions_count_as_in_pytorch(counter, training):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ConvTranspose2d(4, 2, 2, 2), nn.Linear(8, 5))

    def run(x):
        with contextlib.nullcontext() if training else torch.inference_mode():
            y = model(x).flatten(0, 1)
            y = torch.baddbmm(y[..., :1], y, y.mT) @ y
        if training:
            y.sum().backward()

    with FlopCounterMode(display=False) as stock:
        run(x := torch.randn(2, 3, 6, 6))
    assert counter.get_flops() == [0, 0]
    model.npu()
    run(x.npu())
    assert counter.get_flops() == [stock.get_total_flops()] * 2


def test_a_pause_leaves_work_out_of_the_first_count(counter):
    x = torch.ones(3, 3).npu()
    for act in counter.pause, counter.resume, counter.start:
        act()
        x @ x
    assert torch_npu.utils.FlopsCounter().get_flops() == [2 * 54, 3 * 54]
    counter.stop()
    x @ x
    assert counter.get_flops() == [0, 0]


def test_attention_counts_each_query_with_each_key(counter):
    query = torch.randn(2, 3, 4 * 16).half().npu().requires_grad_()
    key = torch.randn(2, 5, 2 * 16).half().npu()
    result = torch_npu.npu_fusion_attention(query, key, key, 4, "BSH")[0]
    forward = 2 * 4 * 3 * 5 * (16 + 16)
    assert counter.get_flops()[0] == forward
    result.sum().backward()
    assert counter.get_flops()[0] == 3 * forward
    packed = query.detach().view(6, 4, 16), key.view(10, 2, 16), key.view(10, 2, 16)
    ends = {"actual_seq_qlen": [1, 6], "actual_seq_kvlen": [3, 10]}
    torch_npu.npu_fusion_attention(*packed, 4, "TND", **ends)
    assert counter.get_flops()[0] == 3 * forward + 4 * (1 * 3 + 5 * 7) * (16 + 16)
