"""The mixture-of-experts operators, beside the usual model code."""

import torch
import torch_npu
from harness import Case

# Tokens, width, experts, and experts for each token.
SHAPES = [(2048, 1024, 8, 2), (64, 1024, 64, 4)]


def cases():
    for dtype in (torch.float32, torch.bfloat16):
        for shape in SHAPES:
            name = f"{str(dtype).removeprefix('torch.')} {'x'.join(map(str, shape))}"
            yield round_trip(name, dtype, *shape)
            yield products(name, dtype, *shape)
            yield inference_routing(name, dtype, *shape)
            yield routing_map(name, dtype, *shape)
        for tokens in (16, 2048):
            name = f"{str(dtype).removeprefix('torch.')} {tokens}x256"
            yield grouped_gating(name, dtype, tokens)
            yield softmax_gating(name, dtype, tokens)


def agree(foothill, peer):
    def check():
        actual, expected = foothill().cpu().float(), peer().float()
        assert (actual - expected).norm() < 0.01 * expected.norm()

    return check


def round_trip(name, dtype, tokens, width, experts, chosen):
    x = torch.randn(tokens, width).to(dtype)
    shares, choices = torch.rand(tokens, experts).to(dtype).topk(chosen)
    x_npu, shares_npu, choices_npu = x.npu(), shares.npu(), choices.npu()

    def foothill():
        rows, places = torch_npu.npu_moe_token_permute(x_npu, choices_npu)
        return torch_npu.npu_moe_token_unpermute(rows, places, shares_npu)

    def composed():
        order = choices.flatten().argsort(stable=True)
        rows = x.index_select(0, order // chosen) * shares.flatten()[order, None]
        return torch.zeros_like(x).index_add_(0, order // chosen, rows)

    peers = {"composed": composed}
    return Case("token permute and unpermute", name, foothill, peers, agree(foothill, composed))


def products(name, dtype, tokens, width, experts, chosen):
    sizes = torch.randint(experts, (tokens * chosen,)).bincount(minlength=experts)
    x = torch.randn(tokens * chosen, width).to(dtype)
    weight = torch.randn(experts, width, width // 2).to(dtype)
    operands, group_list = ([x.npu()], [weight.npu()]), sizes.npu()

    def foothill():
        return torch_npu.npu_grouped_matmul(
            *operands, group_list=group_list, split_item=2, group_type=0, group_list_type=1
        )[0]

    def loop():
        return torch.cat([a @ b for a, b in zip(x.split(sizes.tolist()), weight, strict=True)])

    return Case("grouped matmul", name, foothill, {"a loop": loop}, agree(foothill, loop))


def grouped_gating(name, dtype, tokens):
    """DeepSeek-V3's: 8 of 256 experts, from the best 4 of 8 groups."""
    logits, bias = torch.randn(tokens, 256).to(dtype), torch.rand(256).to(dtype)
    logits_npu, bias_npu = logits.npu(), bias.npu()

    def foothill():
        return torch_npu.npu_moe_gating_top_k(
            logits_npu, 8, bias=bias_npu, k_group=4, group_count=8, group_select_mode=1, norm_type=1
        )[0]

    def composed():
        scores = logits.float().sigmoid()
        biased = (scores + bias).view(tokens, 8, 32)
        groups = biased.topk(2).values.sum(-1).topk(4).indices
        dropped = torch.ones(tokens, 8, dtype=torch.bool).scatter_(1, groups, False)
        experts = biased.masked_fill_(dropped[..., None], -torch.inf).flatten(1).topk(8).indices
        shares = scores.gather(1, experts)
        return (shares / shares.sum(-1, keepdim=True)).to(dtype)

    return Case(
        "gating by groups", name, foothill, {"composed": composed}, agree(foothill, composed)
    )


def softmax_gating(name, dtype, tokens):
    logits = torch.randn(tokens, 256).to(dtype)
    logits_npu = logits.npu()

    def foothill():
        return torch_npu.npu_moe_gating_top_k_softmax(logits_npu, None, 8)[0]

    def composed():
        return logits.softmax(-1, dtype=torch.float32).topk(8).values.to(dtype)

    return Case("softmax gating", name, foothill, {"composed": composed}, agree(foothill, composed))


def inference_routing(name, dtype, tokens, width, experts, chosen):
    x = torch.randn(tokens, width).to(dtype)
    shares, choices = torch.rand(tokens, experts).to(dtype).topk(chosen)
    x_npu, shares_npu, choices_npu = x.npu(), shares.npu(), choices.int().npu()

    def foothill():
        rows, places, _, _ = torch_npu.npu_moe_init_routing_v2(
            x_npu,
            choices_npu,
            expert_num=experts,
            expert_tokens_num_type=1,
            expert_tokens_num_flag=True,
        )
        return torch_npu.npu_moe_finalize_routing(
            rows, None, None, None, shares_npu, places, choices_npu, drop_pad_mode=2
        )

    def composed():
        order = choices.flatten().argsort(stable=True)
        choices.flatten().bincount(minlength=experts)
        rows = x.index_select(0, order // chosen) * shares.flatten()[order, None]
        return torch.zeros_like(x).index_add_(0, order // chosen, rows)

    peers = {"composed": composed}
    return Case("init and finalize routing", name, foothill, peers, agree(foothill, composed))


def routing_map(name, dtype, tokens, width, experts, chosen):
    x, probs = torch.randn(tokens, width).to(dtype), torch.rand(tokens, experts).to(dtype)
    marks = torch.zeros_like(probs, dtype=torch.bool).scatter_(1, probs.topk(chosen).indices, True)
    x_npu, probs_npu, marks_npu = x.npu(), probs.npu(), marks.npu()

    def foothill():
        rows, _, places = torch_npu.npu_moe_token_permute_with_routing_map(
            x_npu, marks_npu, num_out_tokens=tokens * chosen
        )
        return torch_npu.npu_moe_token_unpermute_with_routing_map(
            rows, places, x.shape, probs=probs_npu, routing_map=marks_npu
        )

    def composed():
        sources = torch.arange(tokens).expand(experts, -1).masked_select(marks.T)
        rows = x.index_select(0, sources) * probs.T.masked_select(marks.T)[:, None]
        return torch.zeros_like(x).index_add_(0, sources, rows)

    return Case(
        "routing by a map", name, foothill, {"composed": composed}, agree(foothill, composed)
    )
