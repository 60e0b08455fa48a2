"""Gated delta rules and causal convolutions against their definitions in float64."""

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from ops.npu.attention_support import assert_rounded, ints
from support import on_npu, use_chip


def delta_inputs(tokens, slots, features=20, value_features=7):
    q, k = F.normalize(torch.randn(2, tokens, 2, features), dim=-1).bfloat16()
    v = torch.randn(tokens, 4, value_features).bfloat16()
    state = torch.randn(slots, 4, value_features, features).bfloat16()
    gates = {"beta": torch.rand(tokens, 4).bfloat16(), "g": -torch.rand(tokens, 4), "scale": 0.5}
    return (q, k, v), state, gates


def delta_step(state, t, qkv, gates):
    """S (decay) (I - beta k k^T) + beta v k^T, for all heads. Returns it and the output."""
    q, k, v = (x[t].double().repeat_interleave(4 // x.shape[1], 0)[..., None] for x in qkv)
    beta = gates["beta"][t].double()[:, None, None]
    logs = gates["g"][t, :, None] + (gates["gk"][t] if "gk" in gates else 0)
    forget = torch.eye(k.shape[1]) - beta * k @ k.mT
    state = (state.double() * logs.double().exp()[:, None]) @ forget + beta * v @ k.mT
    return state, gates["scale"] * (state @ q)[..., 0]


@pytest.mark.parametrize("sizes", [(20, 7), (128, 32), (1, 1)])
def test_the_delta_rule_over_prompts(isa, sizes):
    qkv, initial, gates = delta_inputs(80, 3, *sizes)
    output, final = torch_npu.npu_chunk_gated_delta_rule(
        *on_npu(qkv),
        **on_npu(gates | {"initial_state": initial, "actual_seq_lengths": ints([70, 0, 9])}),
    )
    states, exact = initial.double(), torch.zeros(output.shape).double()
    for t in range(79):
        states[2 * (t >= 70)], exact[t] = delta_step(states[2 * (t >= 70)], t, qkv, gates)
    assert_rounded(output, exact)
    assert_rounded(final, states)


@pytest.mark.parametrize("functional", [False, True])
def test_decoding_goes_on_from_the_accepted_token(functional):
    qkv, before, gates = delta_inputs(5, 7)
    gates["gk"] = -torch.rand(5, 4, 20)
    slots = [6, 0, 3, 2, 5]
    options = {"ssm_state_indices": ints(slots), "num_accepted_tokens": ints([2, 1])}
    options = on_npu(gates | options | {"actual_seq_lengths": ints([3, 2])})
    state = torch.stack([before, before], 1).npu()[:, 0]  # A server's cache is strided.
    if functional:
        output, after = torch_npu.npu_recurrent_gated_delta_rule_functional(
            *on_npu(qkv), state, **options
        )
        assert state.cpu().equal(before)
    else:
        output, after = (
            torch_npu.npu_recurrent_gated_delta_rule(*on_npu(qkv), state, **options),
            state,
        )
    states, exact = before.double(), []
    for t, slot in enumerate(slots):
        source = {0: 0, 3: 2}.get(t, slots[t - 1])
        states[slot], row = delta_step(states[source], t, qkv, gates)
        exact.append(row)
    assert_rounded(output, torch.stack(exact))
    assert_rounded(after, states)


def convolved(x, weight):
    """Along the first axis, with zeros before it."""
    windows = torch.cat([x.new_zeros(2, *x.shape[1:]), x]).double().unfold(0, 3, 1)
    return (windows * weight.double().T).sum(-1)


@pytest.mark.parametrize("tokens", [1, 9])
def test_the_masked_convolution_and_its_gradients(tokens):
    use_chip("950")
    x, dy, weight = *torch.randn(2, tokens, 3, 8).half(), torch.randn(3, 8).half()
    mask = torch.rand(3, tokens) < 0.7
    ours = [t.npu().requires_grad_() for t in (x, weight)]
    wide = [t.double().requires_grad_() for t in (x, weight)]
    y = torch_npu.npu_masked_causal_conv1d(*ours, mask=mask.npu())
    exact = convolved(*wide) * mask.T[..., None]
    results = [y, *torch.autograd.grad(y, ours, dy.npu())]
    expected = [exact, *torch.autograd.grad(exact, wide, dy.double())]
    for actual, value in zip(results, expected, strict=True):
        assert_rounded(actual.detach(), value.detach())


@pytest.mark.parametrize("mode", ["default", "pangu"])
def test_a_prompt_in_pieces_resumes_from_any_cached_block(mode):
    def run(begin, end, initial):
        options = {
            "query_start_loc": ints([0, end - begin]),
            "cache_indices": ints([[4, 2, 0, 3]]),
            "num_computed_tokens": ints([begin]),
            "initial_state_idx": ints([initial]),
            "block_idx_first_scheduled_token": ints([begin // 4]),
            "block_idx_last_scheduled_token": ints([(end - 1) // 4]),
        }
        y = torch_npu.npu_fused_causal_conv1d(
            *on_npu((x[begin:end], weight)),
            states,
            **on_npu(options),
            block_size=4,
            conv_mode=mode,
            residual_connection=1,
        )
        assert_rounded(y, exact[begin:end])

    use_chip("950")
    x, weight, states = torch.randn(16, 64).half(), torch.randn(3, 64).half(), torch.ones(5, 2, 64)
    exact = convolved(x, weight) * (torch.arange(16)[:, None] >= 2 * (mode == "pangu")) + x
    states = states.half().npu()
    run(0, 1, 0)
    run(1, 12, 0)
    assert states[[4, 2, 0]].cpu().equal(x.view(4, 4, 64)[:3, 2:])
    run(12, 16, 2)
    run(4, 7, 0)


def test_decoding_in_place_forgets_rejected_tokens():
    use_chip("950")
    history, x = torch.randn(3, 4, 64).half(), torch.randn(3, 3, 64).half()
    weight, states, y = torch.randn(3, 64).half(), history.npu(), x.npu()
    options = {"cache_indices": ints([2, -1, 0]), "num_accepted_tokens": ints([1, 1, 3])}
    torch_npu.npu_fused_causal_conv1d_v2(y, weight.npu(), states, **on_npu(options))
    for i, line, kept in [(0, 2, 2), (2, 0, 4)]:
        known = torch.cat([history[line, :kept], x[i]])
        assert_rounded(y[i], convolved(known, weight)[kept:])
        assert states[line].cpu().equal(known[-4:])
    assert y[1].cpu().equal(x[1]) and states[1].cpu().equal(history[1])
