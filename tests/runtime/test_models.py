"""Whole modules, against their twins on the CPU."""

import copy

import pytest
import torch
from support import on_npu, run_python, use_chip
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves


def convolutional():
    return nn.Sequential(
        nn.Conv1d(5, 8, 3), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.MaxPool1d(2)
    )


def transformer():
    return nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)


MODULES = {
    "convolutional": (convolutional, (3, 5, 16)),
    "transformer": (transformer, (3, 5, 16)),
    "lstm": (lambda: nn.LSTM(16, 8, 2, bidirectional=True), (3, 5, 16)),
    "lstm with dropout": (lambda: nn.LSTM(16, 8, 2, dropout=0.5), (3, 5, 16)),
    "gru": (lambda: nn.GRU(16, 8, 2), (3, 5, 16)),
    "rnn": (lambda: nn.RNN(16, 8), (3, 5, 16)),
    "lstm cell": (lambda: nn.LSTMCell(16, 8), (5, 16)),
    "gru cell": (lambda: nn.GRUCell(16, 8, bias=False), (5, 16)),
}


def output_and_gradients(module, x, call=None):
    torch.manual_seed(1)
    x = x.clone().requires_grad_()
    output = tree_leaves((call or module)(x))[0]
    weights = torch.linspace(-1, 1, output.numel()).view(output.shape).to(x.device)
    return output, *torch.autograd.grad(output, [x, *module.parameters()], weights)


def assert_twins_agree(make, shape, wrap=lambda module: module):
    module, x = make(), torch.randn(shape)
    twin = copy.deepcopy(module).npu()
    actual = output_and_gradients(twin, x.npu(), wrap(twin))
    assert all(tensor.is_npu for tensor in actual)
    assert_close(actual, output_and_gradients(module, x), check_device=False, atol=3e-5, rtol=1e-5)
    assert_close(twin.state_dict(), module.state_dict(), check_device=False)


@pytest.mark.parametrize("name", MODULES)
def test_forward_and_backward(name):
    assert_twins_agree(*MODULES[name])


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_lenient_mode_computes_an_lstm_with_projections():
    use_chip("A2", lenient=True)
    assert_twins_agree(lambda: nn.LSTM(16, 8, 2, dropout=0.5, proj_size=4), (3, 5, 16))


def test_packed_sequence():
    lstm, x = nn.LSTM(4, 3), torch.randn(5, 2, 4)
    packed = nn.utils.rnn.pack_padded_sequence(x, [3, 5], enforce_sorted=False)
    expected = lstm(packed)[0].data
    assert_close(lstm.npu()(packed.npu())[0].data.cpu(), expected)


def test_lstm_takes_batch_sizes_on_the_npu():
    given = torch.randn(4, 3), torch.tensor([2, 2]), [torch.randn(1, 2, 3)] * 2
    given = *given, [torch.randn(12, 3)] * 2, False, 1, 0.0, False, False
    assert_close(torch.lstm(*on_npu(given)), torch.lstm(*given), check_device=False)


def test_encoder_with_a_padding_mask_in_inference_mode():
    encoder, x = nn.TransformerEncoder(transformer(), 2).eval(), torch.randn(2, 4, 16)
    padding = torch.tensor([[False] * 4, [False, False, True, True]])
    expected = encoder(x, src_key_padding_mask=padding)
    encoder.npu()
    with torch.inference_mode():
        actual = encoder(x.npu(), src_key_padding_mask=padding.npu())
    assert_close(actual.cpu()[~padding], expected[~padding])


def test_attention_does_not_store_every_score():
    query = torch.randn(1, 1, 2048, 8, device="npu", requires_grad=True)
    torch.npu.reset_peak_memory_stats()
    nn.functional.scaled_dot_product_attention(query, query, query).sum().backward()
    assert torch.npu.max_memory_allocated() - torch.npu.memory_allocated() < 2048 * 2048


@pytest.mark.parametrize("options", [{}, {"foreach": False}, {"fused": True}], ids=str)
def test_training_follows_the_cpu(options):
    def losses(model, x):
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, **options)
        for _ in range(5):
            optimizer.zero_grad()
            loss = (model(x) - x).square().mean()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            yield loss.item()

    model, x = transformer(), torch.randn(3, 5, 16)
    actual = list(losses(copy.deepcopy(model).npu(), x.npu()))
    assert actual == pytest.approx(list(losses(model, x)), rel=1e-4)
    assert actual[-1] < actual[0]


def test_checkpointing_replays_dropout():
    def checkpointed(module):
        return lambda x: torch.utils.checkpoint.checkpoint(module, x, use_reentrant=False)

    assert_twins_agree(lambda: nn.Sequential(nn.Linear(4, 9), nn.Dropout()), (6, 4), checkpointed)


def test_compile_with_the_default_backend():
    def make():
        # Wide enough that Inductor would choose channels-last on another device.
        return nn.Sequential(nn.Conv2d(72, 80, 3, bias=False), nn.BatchNorm2d(80), nn.Linear(2, 2))

    assert_twins_agree(make, (2, 72, 4, 4), lambda module: torch.compile(module, fullgraph=True))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_traced_module_takes_new_input():
    module, x = convolutional().eval().npu(), torch.randn(3, 5, 16, device="npu")
    traced = torch.jit.trace(module, torch.zeros_like(x))
    assert_close(traced(x), module(x))


def test_forked_children_and_data_loaders_work_after_backward():
    code = """
        import os, torch
        torch.set_num_threads(1)

        def gradient():
            x = torch.ones(3, device="npu", requires_grad=True)
            (x * x).sum().backward()
            return x.grad.sum().item()

        gradient()
        if (child := os.fork()) == 0:
            os._exit(int(gradient()))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        loader = torch.utils.data.DataLoader(range(8), 4, num_workers=1, pin_memory=True)
        print([(batch.is_pinned(), batch.npu().sum().item()) for batch in loader])
    """
    result = run_python(code, env={"FOOTHILL_CHIP": "A2"})
    assert result.stdout.splitlines() == ["6", "[(True, 6), (True, 22)]"]
