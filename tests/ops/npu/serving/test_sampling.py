import math

import pytest
import torch
import torch_npu
from ops.npu.serving.common import call
from support import FLOATS


def filtered(row, p, k):
    if k is not None and k < len(row):
        row = row.where(row >= row.topk(k).values[-1], -math.inf)
    if p is not None:
        order = row.argsort(stable=True)[:-1]
        row = row.index_fill(0, order[row.double().softmax(0)[order].cumsum(0) <= 1 - p], -math.inf)
    return row


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("uses", ["p", "k", "pk", ""])
def test_top_k_top_p(uses, dtype):
    logits = (torch.randn(7, 3000) * 3).to(dtype)
    logits[1] = logits[1].round()  # Many ties.
    logits[2] = logits[2].sort().values  # Each token raises the bar.
    logits[3, 5:] = -math.inf
    p = torch.tensor([0.9, 0.6, 0.99, 0.7, 0, 1, 0.3]).to(dtype) if "p" in uses else None
    k = torch.tensor([50, 300, 7, 20, 1024, 1, 3001]).int() if "k" in uses else None
    result, _ = call(torch_npu.npu_top_k_top_p, logits, p, k)
    for i, row in enumerate(logits):
        settings = (None if each is None else each[i].item() for each in (p, k))
        assert torch.equal(result[i].cpu(), filtered(row, *settings))


def survivors(row, k, p, min_p, takes_logits):
    """Their tokens and probabilities, in the order in which they meet the noise."""
    uses_k = 1 <= k <= 48
    tokens = torch.arange(len(row))
    if uses_k or p < 1 or min_p >= 1:
        tokens = row.argsort(descending=True, stable=True)[: k if uses_k else None]
    chances = row[tokens].double().softmax(0) if takes_logits else row[tokens].double()
    keep = chances >= min_p * chances.max()
    if p < 1:
        keep &= chances.cumsum(0) - chances < p
    keep[chances.argmax()] = True
    return tokens[keep], chances[keep]


SETTINGS = [(k, p, m) for k in (0, 5, 48, 49) for p in (0, 0.75, 1) for m in (0, 0.125, 1)]


@pytest.mark.parametrize("takes_logits", [True, False])
@pytest.mark.parametrize("post_sample", ["qSample", "None"])
def test_top_k_top_p_sample(post_sample, takes_logits):
    logits = torch.randn(len(SETTINGS), 500) * 2
    logits = logits if takes_logits else logits.softmax(1)
    k, p, min_p = torch.tensor(SETTINGS).T
    noise = torch.randn(logits.shape)
    options = {"min_ps": min_p, "ks_max": 41, "input_is_logits": takes_logits}
    options |= {"is_need_logits": True, "post_sample": post_sample, "eps": 0.01}
    (chosen, kept), _ = call(torch_npu.npu_top_k_top_p_sample, logits, k.int(), p, noise, **options)
    for i, row in enumerate(logits):
        tokens, chances = survivors(row, *SETTINGS[i], takes_logits)
        expected = torch.full_like(row, -math.inf if takes_logits else 0)
        assert torch.equal(kept[i].cpu(), expected.index_copy(0, tokens, row[tokens]))
        if post_sample == "qSample":
            chances /= noise[i, : len(tokens)].abs() + 0.01
        assert chosen[i].item() == tokens[chances.argmax()]


def test_multinomial_draws_survivors_from_the_generator():
    logits = torch.tensor([0.1, 0.3, 0.05, 0.55]).log().repeat(4000, 1)
    arguments = logits, torch.full([4000], 2).int(), torch.ones(4000)

    def draw(seed):
        generator = torch.Generator("npu").manual_seed(seed)
        options = {"post_sample": "multiNomial", "generator": generator}
        return call(torch_npu.npu_top_k_top_p_sample, *arguments, **options)[0][0].cpu()

    shares = draw(1).bincount() / 4000
    assert shares[0] == shares[2] == 0
    assert shares[1] == pytest.approx(0.3 / 0.85, abs=0.03)
    assert torch.equal(draw(1), draw(1))
    assert not torch.equal(draw(1), draw(2))


def test_sim_exponential():
    x = torch.empty(50, device="npu")
    assert (
        torch_npu.npu_sim_exponential_(x, 2, generator=torch.Generator("npu").manual_seed(3)) is x
    )
    uniform = torch.empty_like(x).uniform_(generator=torch.Generator("npu").manual_seed(3))
    torch.testing.assert_close(x.cpu(), (-(1 - uniform.cpu().double()).log() / 2).float())
    assert not torch_npu.npu_sim_exponential_(x, math.inf).any()
    with pytest.raises(RuntimeError, match=r"expects lambd > 0\.0, but found lambd=0"):
        torch_npu.npu_sim_exponential_(x, 0)
