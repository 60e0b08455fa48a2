"""A valid call of each operator with a kernel of Foothill's: the tables' samples, and ATen's."""

from dataclasses import fields
from functools import partial

from samples import ALL, SAMPLES, ValidCall
from torch import float8_e4m3fn, float32, int32, uint8

from foothill.conformance.script import f, h, mask, positive, tensor

CALLS = list(SAMPLES)


def aten(operators, *args, **kwargs):
    traits = {
        field.name: kwargs.pop(field.name)
        for field in fields(ValidCall)[3:]
        if field.name in kwargs
    }
    for operator in operators.split():
        CALLS.append(ValidCall(f"aten::{operator}", args, kwargs, **traits))


# Products.
aten("_nnpack_spatial_convolution", f(1, 2, 4, 4), f(3, 2, 3, 3), f(3), [1, 1], like_cpu=False)
aten("mm", f(5, 7), f(7, 3))
aten("mm", h(19, 7), h(7, 33))
aten("mm.out", f(5, 7), f(7, 3), out=f(5, 3))
aten("mm.dtype", h(5, 7), h(7, 3), float32)
aten("mm.dtype_out", h(5, 7), h(7, 3), float32, out=f(5, 3))
aten("bmm", f(2, 5, 7), f(2, 7, 3), like_cpu=False)  # The card broadcasts the batch.
aten("bmm.out", h(2, 5, 7), h(2, 7, 3), out=h(2, 5, 3), like_cpu=False)
aten("bmm.dtype", h(2, 5, 7), h(2, 7, 3), float32)
aten("bmm.dtype_out", h(2, 5, 7), h(2, 7, 3), float32, out=f(2, 5, 3))
on_950 = partial(aten, chip="950", like_cpu=False)
rows, weights = f(5, 32, dtype=float8_e4m3fn), f(2, 32, 16, dtype=float8_e4m3fn)
ends = tensor([2, 5], int32)
on_950("_scaled_mm", rows, weights[0], positive(5), positive(16), out_dtype=float32)
recipes = [positive(5)], [1], [], [positive(16)], [1], []
on_950("_scaled_mm_v2", rows, weights[0], *recipes, None, float32)
on_950("_scaled_grouped_mm", rows, weights, positive(5), positive(2, 16), ends)
recipes = [positive(5)], [1], [], [positive(2, 16)], [1], []
on_950("_scaled_grouped_mm_v2", rows, weights, *recipes, ends)
for name, result, left, right in [
    ("addmm", (5, 3), (5, 7), (7, 3)),
    ("baddbmm", (2, 5, 3), (2, 5, 7), (2, 7, 3)),
    ("addbmm", (5, 3), (2, 5, 7), (2, 7, 3)),
    ("addmv", (5,), (5, 7), (7,)),
]:
    operands = h(*result), h(*left), h(*right)
    aten(f"{name} {name}_", *operands)
    aten(f"{name}.out", *operands, out=h(*result))
    if name in ("addmm", "baddbmm"):
        aten(f"{name}.dtype", *operands, float32)
        aten(f"{name}.dtype_out", *operands, float32, out=f(*result))

aten(
    "add.Tensor sub.Tensor mul.Tensor div.Tensor add_.Tensor sub_.Tensor mul_.Tensor div_.Tensor",
    f(5, 7),
    f(5, 7),
)
aten("neg neg_ silu silu_ zero_ argmax argmin", h(5, 17))
aten("pow.Tensor_Scalar pow_.Scalar fill_.Scalar", f(5, 7), 2)
aten("lerp.Scalar lerp_.Scalar", f(5, 7), f(7), 0.25)
aten("addcmul addcmul_ addcdiv addcdiv_", f(5, 7), f(5, 7), f(5, 1))
aten("sqrt sqrt_ rsqrt rsqrt_", positive(5, 7))
aten("silu_backward", h(5, 17), h(5, 17))
aten("gelu gelu_", h(5, 17), chip="950")
aten("gelu_backward", h(5, 17), h(5, 17), chip="950")
aten("renorm renorm_", f(3, 4), 0, 1, 2.0, like_cpu=False)  # The CPU has no p = 0.
aten("renorm.out", f(3, 4), 0, 1, 2.0, out=f(3, 4), like_cpu=False)
aten("sum.dim_IntList mean.dim", f(3, 5, 7), [1], True)
aten("cat", [f(5, 7), f(5, 3)], 1)
aten("index_select", f(5, 7), 0, tensor([4, 0, 4]))

# Classification and images.
aten("_softmax _log_softmax", f(3, 5, 7), 1, False)
aten("_softmax_backward_data _log_softmax_backward_data", f(5, 7), f(5, 7), 1, float32)
aten("nll_loss_forward", f(3, 5), tensor([4, 0, 2]), f(5), 1, -100)
aten("nll_loss_backward", f(3), f(3, 5), tensor([4, 0, 2]), f(5), 0, -100, f())
aten(
    "nll_loss_forward.output",
    f(3, 5),
    tensor([4, 0, 2]),
    None,
    1,
    -100,
    output=f(),
    total_weight=f(),
)
scores, labels = f(1, 5, 2, 2), tensor([[[4, 0], [2, 2]]])
aten("nll_loss2d_forward", scores, labels, f(5), 2, -100)
aten("nll_loss2d_forward.output", scores, labels, None, 1, -100, output=f(), total_weight=f())
aten("nll_loss2d_backward", f(), scores, labels, f(5), 2, -100, f())
aten("max_pool2d_with_indices", f(2, 3, 6, 9), [3, 2], [2, 2], [1, 0], [1, 1], True)
aten("upsample_nearest2d", h(2, 3, 4, 5), [7, 10])
aten("one_hot", tensor([2, 0, 1]), 3, like_cpu=False)

# Convolution and attention.
window = [1, 2], [1, 0], [1, 1], False, [0, 0]
for groups in (1, 4):
    image, filters = h(2, 4, 6, 9), h(8, 4 // groups, 3, 3)
    aten("convolution", image, filters, h(8), *window, groups)
    aten(
        "convolution_backward",
        h(2, 8, 6, 4),
        image,
        filters,
        [8],
        *window,
        groups,
        ALL,
        like_cpu=False,
    )
aten("_convolution", image, filters, h(8), *window, 4, False, False, False, False)
aten("_conv_depthwise2d", image, filters, [3, 3], h(8), *window[:3])
qkv = h(2, 3, 5, 8), h(2, 3, 7, 8), h(2, 3, 7, 8)
flash = "_scaled_dot_product_flash_attention_for_cpu"
aten(flash, *qkv, attn_mask=h(2, 3, 5, 7), like_cpu=False)
aten(
    f"{flash}_backward",
    h(2, 3, 5, 8),
    *qkv,
    h(2, 3, 5, 8),
    positive(2, 3, 5) + 2,
    0.0,
    True,
    like_cpu=False,
)

# Normalisation and variance.
batch_norm = partial(aten, like_cpu=False)
x, affine, running = h(3, 4, 5), (f(4), f(4)), (f(4), positive(4))
saved = {"save_mean": f(4), "save_invstd": f(4)}
for training in (True, False):
    batch_norm("native_batch_norm", x, *affine, *running, training, 0.1, 1e-5)
    batch_norm(
        "native_batch_norm_backward", h(3, 4, 5), x, f(4), *running, *running, training, 1e-5, ALL
    )
batch_norm("_native_batch_norm_legit", x, *affine, *running, True, 0.1, 1e-5)
batch_norm("_native_batch_norm_legit.no_stats", x, *affine, True, 0.1, 1e-5)
batch_norm(
    "native_batch_norm.out _native_batch_norm_legit.out",
    x,
    *affine,
    *running,
    True,
    0.1,
    1e-5,
    out=h(3, 4, 5),
    **saved,
)
batch_norm(
    "_native_batch_norm_legit.no_stats_out", x, *affine, True, 0.1, 1e-5, out=h(3, 4, 5), **saved
)
aten("batch_norm_stats", x, 1e-5)
aten(
    "batch_norm_gather_stats_with_counts",
    x,
    f(2, 4),
    positive(2, 4),
    *running,
    0.1,
    1e-5,
    positive(2) + 9,
)
aten("batch_norm_elemt", x, *affine, *running, 1e-5)
aten("batch_norm_elemt.out", x, *affine, *running, 1e-5, out=h(3, 4, 5))
aten("batch_norm_backward_reduce", h(3, 4, 5), x, *running, f(4), *ALL)
aten("batch_norm_backward_elemt", h(3, 4, 5), x, *running, f(4), f(4), f(4), tensor([9, 6], int32))
x, statistics = f(3, 4, 5), (f(3, 2), positive(3, 2))
aten("native_group_norm", x, *affine, 3, 4, 5, 2, 1e-5)
aten(
    "native_group_norm_backward", f(3, 4, 5), x, *statistics, f(4), 3, 4, 5, 2, ALL, like_cpu=False
)
aten("var.correction std.correction var_mean.correction std_mean.correction", x, [0, 2])
aten("var.correction_out std.correction_out", x, [1], correction=0, out=f(3, 5))

# Recurrent cells and dropout.
aten("_thnn_fused_lstm_cell", f(2, 12), f(2, 12), f(2, 3), f(12), f(12))
aten("_thnn_fused_gru_cell", f(2, 9), f(2, 9), f(2, 3), f(9), f(9))
aten("_thnn_fused_lstm_cell_backward_impl", f(2, 3), f(2, 3), f(2, 3), f(2, 3), f(2, 12), True)
aten("_thnn_fused_gru_cell_backward", f(2, 3), f(2, 15), True)
aten("_masked_scale", f(2, 3), mask(2, 3).to(uint8), 2.0)
aten("dropout native_dropout", f(2, 3), 0.5, True, results="shapes")

# Copies, casts and formats.
x = h(5, 18)
aten("copy_", f(5, 18), x)
aten("_to_copy", x, dtype=float32)
aten("clone contiguous", x)
