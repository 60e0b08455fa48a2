"""Ascend's attention operators, beside PyTorch's float32 attention on the CPU."""

import functools
import itertools
import subprocess
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
import torch_npu
from harness import Case, resident_bytes

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
# Batch, heads, key heads, tokens, head size.
TRAINING = [(4, 12, 12, 128, 64), (1, 12, 12, 512, 64), (1, 8, 2, 1024, 128), (1, 4, 1, 2048, 64)]
DECODING = [(1, 12, 12, 256, 64), (8, 12, 12, 1024, 64), (4, 32, 8, 2048, 128)]
DECODING += [(2, 28, 4, 4096, 128), (1, 32, 1, 4096, 128)]
PACKED = {"8 of 17 to 700": [700, 17, 256, 93, 410, 64, 128, 380], "64 of 32": [32] * 64}
LONG_TOKENS = 16384
MAX_SCRATCH_BYTES = 200e6

cpu_attention = functools.partial(F.scaled_dot_product_attention, enable_gqa=True)


@functools.cache
def causal_options():
    return {"atten_mask": torch.ones(2048, 2048, dtype=torch.bool).triu(1).npu(), "sparse_mode": 3}


def inputs(dtype, batch, heads, key_heads, queries, keys, features):
    """In float32, with values that `dtype` holds."""
    sizes = [(heads, queries), (key_heads, keys), (key_heads, keys)]
    return [torch.randn(batch, *size, features).to(dtype).float() for size in sizes]


def case(family, name, ours, theirs, flops):
    """Both return a list of tensors."""

    def check():
        for actual, expected in zip(ours(), theirs(), strict=True):
            bound = max(1e-4, 2 * torch.finfo(actual.dtype).eps) * expected.abs().max().item()
            torch.testing.assert_close(actual.cpu().float(), expected, rtol=0, atol=bound)

    return Case(family, name, ours, {"PyTorch float32": theirs}, check, flops=flops)


def forward_and_backward(family, name, ours, theirs, tensors, dtype, flops):
    def forward(attend, leaves):
        return lambda: [attend(*leaves)]

    def backward(attend, leaves):
        leaves = [x.detach().requires_grad_() for x in leaves]
        output = functools.cache(lambda: attend(*leaves))
        dy = leaves[0].detach()
        return lambda: torch.autograd.grad(output(), leaves, dy, retain_graph=True)

    on_npu = [x.to("npu", dtype) for x in tensors]
    for run, cost in [(forward, 1), (backward, 2.5)]:
        label = f"{name} {run.__name__}"
        yield case(family, label, run(ours, on_npu), run(theirs, tensors), cost * flops)


def fusion(heads, features, layout, **options):
    options["scale"] = features**-0.5
    return lambda *qkv: torch_npu.npu_fusion_attention(*qkv, heads, layout, **options)[0]


def training_cases(family, dtype):
    for shape, causal in itertools.product(TRAINING, [False, True]):
        batch, heads, key_heads, tokens, features = shape
        yield from forward_and_backward(
            family,
            f"{batch}x{heads}/{key_heads}x{tokens}x{features} {'causal' if causal else 'full'}",
            fusion(heads, features, "BNSD", **(causal_options() if causal else {})),
            functools.partial(cpu_attention, is_causal=causal),
            inputs(dtype, batch, heads, key_heads, tokens, tokens, features),
            dtype,
            (2 if causal else 4) * batch * heads * tokens**2 * features,
        )


def packed_cases(family, dtype, heads=8, features=64):
    for name, lengths in PACKED.items():
        totals = list(itertools.accumulate(lengths))
        options = causal_options() | {"actual_seq_qlen": totals, "actual_seq_kvlen": totals}

        def each_in_turn(*qkv, lengths=lengths):
            if len(set(lengths)) == 1:
                parts = [[x.unflatten(0, (len(lengths), -1)) for x in qkv]]
            else:
                parts = zip(*(x[None].split(lengths, 1) for x in qkv), strict=True)
            outputs = [
                cpu_attention(*(x.transpose(1, 2) for x in p), is_causal=True) for p in parts
            ]
            outputs = [y.transpose(1, 2).flatten(0, 1) for y in outputs]
            return torch.cat(outputs) if len(outputs) > 1 else outputs[0]

        yield from forward_and_backward(
            family,
            f"TND {name} causal",
            fusion(heads, features, "TND", **options),
            each_in_turn,
            [torch.randn(totals[-1], heads, features).to(dtype).float() for _ in range(3)],
            dtype,
            2 * heads * features * sum(length**2 for length in lengths),
        )


def decoding_cases(batch, heads, key_heads, keys, features):
    tensors = inputs(torch.bfloat16, batch, heads, key_heads, 1, keys, features)
    q, k, v = (x.to("npu", torch.bfloat16) for x in tensors)
    options = {"num_heads": heads, "num_key_value_heads": key_heads, "input_layout": "BNSD"}
    options |= {"scale": features**-0.5, "actual_seq_lengths_kv": [keys]}
    for size in (None, 16, 128):
        arguments = {"key": k, "value": v}
        if size:
            order = torch.randperm(batch * keys // size, device="npu")
            for name, x in arguments.items():
                arguments[name] = x.transpose(1, 2).reshape(-1, size, key_heads * features)[order]
            arguments |= {"block_table": order.argsort().int().view(batch, -1), "block_size": size}
        yield case(
            "decoding attention bfloat16",
            f"{batch}x{heads}/{key_heads}x{keys}x{features}"
            + (f" blocks of {size}" if size else ""),
            lambda more=arguments: torch_npu.npu_fused_infer_attention_score(q, **options, **more)[
                :1
            ],
            lambda: [cpu_attention(*tensors)],
            4 * batch * heads * keys * features,
        )


def scratch_of_long_call():
    """The rise of peak memory, less the results. It needs a process that has cached nothing."""
    attend = functools.partial(torch_npu.npu_fusion_attention, **causal_options())
    *qkv, dy = (torch.randn(1, 2, LONG_TOKENS, 128, device="npu") for _ in range(4))
    leaves = [x.requires_grad_() for x in qkv]
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_bytes("VmRSS")
    results = attend(*leaves, 2, "BNSD")[:3]
    forward = resident_bytes("VmHWM") - before - sum(x.nbytes for x in results)
    results += torch_npu.npu_fusion_attention_grad(
        *(x.detach() for x in leaves),
        dy,
        2,
        "BNSD",
        **causal_options(),
        attention_in=results[0].detach(),
        softmax_max=results[1],
        softmax_sum=results[2],
    )[:3]
    return forward, resident_bytes("VmHWM") - before - sum(x.nbytes for x in results)


def long_case():
    tensors = inputs(torch.float32, 1, 1, 1, LONG_TOKENS, LONG_TOKENS, 64)
    on_npu, attend = [x.npu() for x in tensors], fusion(1, 64, "BNSD", **causal_options())
    long = case(
        "npu_fusion_attention float32",
        f"1x1/1x{LONG_TOKENS}x64 causal forward",
        lambda: [attend(*on_npu)],
        lambda: [cpu_attention(*tensors, is_causal=True)],
        2 * LONG_TOKENS**2 * 64,
    )
    check_values = long.check

    def check():
        check_values()
        if sys.platform != "linux":
            return None
        code = "import bench_attention; print(*bench_attention.scratch_of_long_call())"
        printed = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent)
        forward, both = map(int, printed.split())
        assert max(forward, both) < MAX_SCRATCH_BYTES, f"{forward} and {both} bytes of scratch"
        return f"scratch {forward / 1e6:.1f} MB, with backward {both / 1e6:.1f} MB"

    long.check = check
    return long


def cases():
    yield long_case()
    for label, dtype in DTYPES.items():
        yield from training_cases(f"npu_fusion_attention {label}", dtype)
        yield from packed_cases(f"npu_fusion_attention {label}", dtype)
    for shape in DECODING:
        yield from decoding_cases(*shape)
