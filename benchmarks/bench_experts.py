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
