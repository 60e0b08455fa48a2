"""Trains a small mixture-of-experts language model on torch_npu's fused operators.

A twin in plain PyTorch trains beside it on the CPU, from the same weights and on the same batches.
The text is this file.
"""

import copy
from pathlib import Path

import torch
import torch.nn.functional as F
import torch_npu
from torch import nn

WIDTH, HEADS, EXPERTS, CHOSEN, LAYERS, LENGTH = 64, 4, 4, 2, 2, 48


class GroupedMatmul(torch.autograd.Function):
    """npu_grouped_matmul has no backward, but both gradients are grouped products themselves."""

    @staticmethod
    def multiply(x, weight, sizes, group_type=0):
        return torch_npu.npu_grouped_matmul(
            [x], [weight], group_list=sizes, split_item=2, group_type=group_type, group_list_type=1
        )[0]

    @staticmethod
    def forward(context, x, weight, sizes):
        context.save_for_backward(x, weight, sizes)
        return GroupedMatmul.multiply(x, weight, sizes)

    @staticmethod
    def backward(context, gradient):
        x, weight, sizes = context.saved_tensors
        of_x = GroupedMatmul.multiply(gradient, weight.mT, sizes)
        return of_x, GroupedMatmul.multiply(x.T, gradient, sizes, group_type=2), None


class Fused:
    @staticmethod
    def norm(x, gamma):
        return torch_npu.npu_rms_norm(x, gamma, epsilon=1e-6)[0]

    @staticmethod
    def rotate(x, cos, sin):
        return torch_npu.npu_rotary_mul(x, cos, sin)

    @staticmethod
    def attend(q, k, v):
        future = torch.ones(LENGTH, LENGTH, dtype=torch.bool, device=q.device).triu(1)
        return torch_npu.npu_fusion_attention(
            q, k, v, HEADS, "BSND", atten_mask=future, scale=q.size(-1) ** -0.5
        )[0]

    @staticmethod
    def experts(tokens, choices, shares, up, down):
        rows, places = torch_npu.npu_moe_token_permute(tokens, choices)
        sizes = F.one_hot(choices.flatten(), EXPERTS).sum(0)
        hidden = torch_npu.npu_swiglu(GroupedMatmul.apply(rows, up, sizes))
        rows = GroupedMatmul.apply(hidden, down, sizes)
        return torch_npu.npu_moe_token_unpermute(rows, places, shares)


class Plain:
    @staticmethod
    def norm(x, gamma):
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * gamma

    @staticmethod
    def rotate(x, cos, sin):
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin

    @staticmethod
    def attend(q, k, v):
        heads_first = (x.transpose(1, 2) for x in (q, k, v))
        return F.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(1, 2)

    @staticmethod
    def experts(tokens, choices, shares, up, down):
        total = torch.zeros_like(tokens)
        for expert in range(EXPERTS):
            rows, rank = torch.where(choices == expert)
            gate, value = (tokens[rows] @ up[expert]).chunk(2, -1)
            result = (F.silu(gate) * value) @ down[expert]
            total = total.index_add(0, rows, result * shares[rows, rank, None])
        return total


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.gammas = nn.Parameter(torch.ones(2, WIDTH))
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.router = nn.Linear(WIDTH, EXPERTS, bias=False)
        self.up = nn.Parameter(torch.randn(EXPERTS, WIDTH, 2 * WIDTH) * WIDTH**-0.5)
        self.down = nn.Parameter(torch.randn(EXPERTS, WIDTH, WIDTH) * WIDTH**-0.5)

    def forward(self, x, cos, sin, ops):
        q, k, v = self.qkv(ops.norm(x, self.gammas[0])).unflatten(-1, (3, HEADS, -1)).unbind(2)
        x = x + self.out(ops.attend(ops.rotate(q, cos, sin), ops.rotate(k, cos, sin), v).flatten(2))
        tokens = ops.norm(x, self.gammas[1]).flatten(0, 1)
        shares, choices = self.router(tokens).softmax(-1).topk(CHOSEN)
        return x + ops.experts(tokens, choices, shares, self.up, self.down).view_as(x)


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(256, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.gamma = nn.Parameter(torch.ones(WIDTH))
        self.head = nn.Linear(WIDTH, 256)
        pairs = WIDTH // HEADS // 2
        angles = torch.outer(torch.arange(LENGTH), 1e4 ** (-torch.arange(pairs) / pairs))
        self.register_buffer("angles", angles.repeat(1, 2)[None, :, None])

    def forward(self, text, ops):
        x = self.embedding(text[:, :-1])
        for layer in self.layers:
            x = layer(x, self.angles.cos(), self.angles.sin(), ops)
        logits = self.head(ops.norm(x, self.gamma))
        return F.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())


def main():
    torch.manual_seed(0)
    windows = torch.tensor(list(Path(__file__).read_bytes())).unfold(0, LENGTH + 1, 1)
    twin = LanguageModel()
    model = copy.deepcopy(twin).npu()
    optimizer = torch.optim.AdamW([{"params": m.parameters()} for m in (model, twin)], lr=3e-3)
    for step in range(61):
        text = windows[torch.randint(len(windows), (8,))]
        fused, plain = model(text.npu(), Fused), twin(text, Plain)
        optimizer.zero_grad()
        fused.backward()
        plain.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"step {step:2}  npu loss {fused.item():.4f}  plain loss {plain.item():.4f}")


if __name__ == "__main__":
    main()
