"""Released diffusers, unmodified, against its own CPU code in float64."""

import collections
import contextlib
import copy

import diffusers
import pytest
import torch
from diffusers.models import activations, normalization
from torch.utils._python_dispatch import TorchDispatchMode


class NpuOperators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = collections.Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "npu":
            self.calls[operator.overloadpacket.__name__] += 1
        return operator(*args, **kwargs or {})


@contextlib.contextmanager
def without_the_npu():
    """diffusers takes its torch_npu paths for CPU tensors too. On those, GEGLU is the tanh form."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (activations, normalization):
            patch.setattr(module, "is_torch_npu_available", lambda: False)
        gelu = torch.nn.GELU("tanh")
        patch.setattr(activations.GEGLU, "gelu", lambda _, gate: gelu(gate))
        yield


def output_and_gradient(model, inputs):
    weight = next(model.parameters())
    moved = {
        name: x.to(weight.device, weight.dtype if x.is_floating_point() else x.dtype)
        for name, x in inputs.items()
    }
    output = model(**moved).sample
    output.float().square().mean().backward()
    gradients = [p.grad.cpu().double().flatten() for p in model.parameters() if p.grad is not None]
    return output.detach().cpu().double(), torch.cat(gradients)


def check_against_the_cpu(model, inputs, dtype, use_npu_attention):
    model = model.to(dtype)
    with without_the_npu():
        expected = output_and_gradient(copy.deepcopy(model).double(), inputs)
    use_npu_attention(model.to("npu"))
    with NpuOperators() as seen:
        actual = output_and_gradient(model, inputs)
    # Half precision is rounded between some dozens of layers.
    bound = 1e-5 if dtype == torch.float32 else 8 * torch.finfo(dtype).eps
    for result, reference in zip(actual, expected, strict=True):
        assert (result - reference).norm() < bound * reference.norm()
    return set(seen.calls)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_flux_transformer(dtype):
    model = diffusers.FluxTransformer2DModel(
        in_channels=4,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=24,
        pooled_projection_dim=8,
        axes_dims_rope=(4, 4, 8),
    )
    inputs = {
        "hidden_states": torch.randn(2, 16, 4),
        "encoder_hidden_states": torch.randn(2, 5, 24),
        "pooled_projections": torch.randn(2, 8),
        "timestep": torch.tensor([1 / 512, 1 / 256]),
        "img_ids": torch.randint(4, (16, 3)),
        "txt_ids": torch.zeros(5, 3, dtype=torch.int64),
    }
    try:
        used = check_against_the_cpu(
            model, inputs, dtype, lambda model: model.set_attention_backend("_native_npu")
        )
    finally:
        model.set_attention_backend("native")  # It also sets a default for the process.
    assert used >= {"npu_fusion_attention", "npu_fusion_attention_grad"}


def test_sd3_transformer():
    model = diffusers.SD3Transformer2DModel(
        sample_size=8,
        in_channels=4,
        out_channels=4,
        num_layers=2,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=24,
        caption_projection_dim=32,
        pooled_projection_dim=8,
        qk_norm="rms_norm",
    )
    inputs = {
        "hidden_states": torch.randn(2, 4, 8, 8),
        "encoder_hidden_states": torch.randn(2, 5, 24),
        "pooled_projections": torch.randn(2, 8),
        "timestep": torch.tensor([3, 7]),
    }
    used = check_against_the_cpu(model, inputs, torch.float32, lambda model: None)
    assert used >= {"npu_rms_norm", "npu_rms_norm_backward"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_unet(dtype):
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(16, 32),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=24,
        attention_head_dim=2,
        norm_num_groups=4,
    )
    inputs = {
        "sample": torch.randn(2, 4, 8, 8),
        "timestep": torch.tensor([3, 7]),
        "encoder_hidden_states": torch.randn(2, 5, 24),
        "encoder_attention_mask": torch.tensor([[1, 1, 1, 0, 0], [1] * 5]),
    }
    # In float32, diffusers' npu processor gives PyTorch's attention a mask that it has inverted.
    half = dtype == torch.float16
    used = check_against_the_cpu(
        model, inputs, dtype, lambda model: model.set_use_npu_flash_attention(half)
    )
    assert used >= {"npu_geglu", "npu_geglu_grad"}
    assert ("npu_fusion_attention" in used) == half
