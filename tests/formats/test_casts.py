"""Which format a tensor gets, and which operators take it, chip by chip."""

import copy

import pytest
import torch
import torch_npu
from support import launches, use_chip
from torch import nn
from torch.testing import assert_close
from torch_npu import Format, get_npu_format, npu_format_cast

NZ = Format.FRACTAL_NZ


def ones(*shape, format=None, dtype=torch.float16):
    tensor = torch.ones(shape, dtype=dtype).npu()
    return tensor if format is None else npu_format_cast(tensor, format)


def test_new_tensors_go_by_rank_and_views_keep_the_label():
    names = [str(get_npu_format(ones(*[2] * rank).abs())) for rank in range(7)]
    assert names == ["ND", "ND", "ND", "ND", "NCHW", "NCDHW", "ND"]
    assert get_npu_format(ones(16).view(2, 2, 2, 2)) is Format.ND
    assert get_npu_format(torch.abs(ones(2, 2, 2, 2), out=ones(0))) is Format.NCHW


@pytest.mark.parametrize(
    ("shape", "asked", "granted"),
    [
        ((8,), 29, 2),
        ((2, 2, 2, 2), 30, 0),
        ((2, 2), 30, 2),
        ((2, 2, 2), 0, 2),
        ((), 3, 2),
        ((1,), 50, 2),
        ((2, 2, 2, 2), 2, 0),
        ((2, 2, 2, 2, 2), 2, 2),
        ((8,), 3, 3),
        ((8, 8), 29, 29),
    ],
)
def test_requested_formats_are_corrected(shape, asked, granted):
    tensor = torch_npu.empty_with_format(shape, device="npu:1", acl_format=asked)
    assert (get_npu_format(tensor), tensor.shape, tensor.device.index) == (granted, shape, 1)


@pytest.mark.parametrize(
    ("chip", "allowed"),
    [("910A", True), ("310P", True), ("310B", True), ("A2", False), ("A3", False), ("950", False)],
)
def test_internal_formats_default(chip, allowed):
    use_chip(chip)
    make = torch.ops.npu.unsafe_empty_with_format
    assert get_npu_format(make((4, 4), device="npu", acl_format=NZ)) == (NZ if allowed else 2)
    assert get_npu_format(make((4, 4), device="npu", acl_format=NZ, keep_format=True)) == NZ
    assert get_npu_format(ones(4, 4, format=NZ)) == NZ
    torch.npu.config.allow_internal_format = True
    assert get_npu_format(make((4, 4), acl_format=NZ)) == (2 if chip == "950" else NZ)


def test_base_to_base_relabels_the_original():
    tensor = ones(2, 3, 4, 5)
    view = tensor[0]
    assert npu_format_cast(tensor, Format.ND) is tensor
    assert get_npu_format(view) is Format.ND
    blocked = ones(4, 4, format=NZ)
    assert npu_format_cast(blocked, blocked) is blocked


def test_older_route_converts_the_whole_storage():
    use_chip("910A")
    matrix = torch.arange(12.0).view(3, 4).npu()
    for view in (matrix.t()[1:], matrix.view(-1)):
        cast = npu_format_cast(view, NZ)
        assert get_npu_format(cast) == NZ
        assert (cast.stride(), cast.storage_offset()) == (view.stride(), view.storage_offset())
        assert cast.tolist() == view.tolist()
    assert get_npu_format(ones(12, format=NZ)) is Format.ND
    assert get_npu_format(npu_format_cast(ones(2, 2, 2, 2, format=3), 4)) == 4
    with pytest.raises(RuntimeError, match="another family"):
        npu_format_cast(ones(2, 2, 2, 2, format=3), NZ)
    with pytest.raises(RuntimeError, match=r"(?s)customize_dtype.*ERR00007"):
        npu_format_cast(matrix, NZ, customize_dtype=3)


def test_a2_falls_back_for_what_its_newer_kernel_lacks():
    lacking = [(ones(2, 2, 2, 2), NZ), (ones(4, 4), 3), (ones(4, 8).t(), NZ)]
    assert [get_npu_format(npu_format_cast(*pair)) for pair in lacking] == [0, 2, 2]
    torch.npu.config.allow_internal_format = True
    assert [get_npu_format(npu_format_cast(*pair)) for pair in lacking] == [NZ, 3, NZ]


def test_950_has_no_fallback():
    use_chip("950")
    weight = ones(16, 32, format=Format.FRACTAL_NZ_C0_32)
    assert get_npu_format(weight) == NZ
    assert_close((ones(8, 16) @ weight).cpu(), torch.full((8, 32), 16.0).half())
    assert copy.deepcopy(weight).tolist() == weight.cpu().tolist()
    for call, code in [
        (lambda: npu_format_cast(weight.t(), 2), "ERR01007"),
        (lambda: ones(2, 2, 2, 2, format=3), "ERR00100"),
        (lambda: weight.copy_(ones(16, 32)), "ERR01007"),
        (lambda: weight.clone(), "ERR00007"),
        (lambda: weight.abs(), "ERR00007"),
        (lambda: weight.var(), "ERR00007"),
        (lambda: weight @ ones(32, 4), "ERR01001"),
        (lambda: torch_npu.npu_bmmV2(ones(2, 2), ones(2, 2), []), "ERR00007"),
    ]:
        with pytest.raises(RuntimeError, match=code):
            call()


@pytest.mark.parametrize("chip", ["A2", "950"])
@pytest.mark.parametrize(
    ("name", "block"), [("int32", 8), ("float32", 8), ("float16", 16), ("int8", 32)]
)
def test_ascends_dtype_numbers_choose_the_block_as_pytorchs_do(chip, name, block):
    use_chip(chip)
    for owner in (torch, torch_npu):
        cast = npu_format_cast(ones(16, 4), NZ, customize_dtype=getattr(owner, name))
        assert torch_npu.get_storage_size(cast) == 16 * block
    with pytest.raises(RuntimeError, match="customize_dtype must be a numeric dtype, but got 269"):
        npu_format_cast(ones(16, 4), NZ, customize_dtype=torch_npu.string)


def test_packed_four_bit_data():
    use_chip("950")
    packed = ones(16, 32, dtype=torch.uint8)
    cast = npu_format_cast(packed, NZ, input_dtype=296)
    assert (get_npu_format(cast), torch_npu.get_storage_size(cast)) == (50, 512)
    with pytest.raises(RuntimeError, match="ERR00007"):
        npu_format_cast(packed, NZ, customize_dtype=torch.float16, input_dtype=296)


@pytest.mark.parametrize("cast", [npu_format_cast, torch_npu.npu_format_cast_])
@pytest.mark.parametrize(
    ("shape", "format", "message"),
    [
        ((4, 4), 99, r"unknown format 99.*FRACTAL_NZ \(29\)"),
        ((4, 4), Format.HWCN, "unknown format 16"),
        ((4, 4), Format.UNDEFINED, "unknown format -1"),
        ((4, 4), Format.NDC1HWC0, r"NDC1HWC0 needs rank 5, but the shape is \[4, 4\]"),
        ((2, 2, 2, 2, 2), Format.NC1HWC0, "NC1HWC0 needs rank 4 or less"),
    ],
)
def test_impossible_cast_leaves_the_tensor_as_it_was(cast, shape, format, message):
    torch.npu.config.allow_internal_format = True
    tensor = torch.randn(shape, device="npu")
    before = tensor.tolist(), get_npu_format(tensor), tensor.data_ptr()
    with pytest.raises(RuntimeError, match=message):
        cast(tensor, format)
    assert (tensor.tolist(), get_npu_format(tensor), tensor.data_ptr()) == before


def test_cpu_tensors_are_refused():
    for call in (get_npu_format, torch_npu.get_storage_size, lambda x: npu_format_cast(x, 2)):
        with pytest.raises(RuntimeError, match="on cpu, not npu"):
            call(torch.ones(2, 2))
    with pytest.raises(RuntimeError, match="device must be an npu"):
        torch_npu.empty_with_format((2, 2), device="cpu")


def test_in_place_forms():
    tensor = ones(4, 4)
    view = tensor[0]
    assert torch_npu.npu_format_cast_(tensor, NZ) is tensor
    assert (get_npu_format(tensor), get_npu_format(view)) == (NZ, Format.ND)
    torch_npu.npu_format_cast_(tensor, ones(4, 4) * 3)
    assert (get_npu_format(tensor), tensor.sum().item(), view.sum().item()) == (NZ, 48, 4)


def test_a_cast_copies_in_one_launch():
    tensor = ones(4, 4)
    with launches() as launched:
        torch_npu.npu_format_cast_(tensor, NZ)
        copy.deepcopy(tensor)
    assert [launch.name for launch in launched if launch.reads and launch.name != "set"] == [
        "npu_format_cast",
        "clone_storage",
    ]


def test_the_model_of_a_format_may_be_on_another_device():
    model = torch_npu.empty_with_format([4, 4], device="npu:1", acl_format=NZ)
    cast = npu_format_cast(ones(4, 4), model)
    assert (get_npu_format(cast), cast.device.index) == (NZ, 0)


def test_gradient_is_the_identity_also_when_compiled():
    def function(x):
        return (npu_format_cast(x, NZ) * x).sum()

    x = torch.randn(3, 5, device="npu", requires_grad=True)
    for run in (function, torch.compile(function, backend="aot_eager", fullgraph=True)):
        assert_close(torch.autograd.grad(run(x), x)[0], 2 * x)


def test_copies_clones_and_resizing():
    use_chip("910A")
    tensor = ones(3, 5, format=NZ)
    kept = [tensor.clone(), torch.empty_like(tensor), tensor.abs(), tensor[1:]]
    kept += [copy.deepcopy(tensor), copy.deepcopy(nn.Parameter(tensor)), tensor.copy_(ones(5))]
    assert [get_npu_format(each) for each in kept] == [NZ] * len(kept)
    plain = [tensor.t().contiguous(), tensor[1:].clone(), ones(3, 5).copy_(tensor), tensor.sum(0)]
    plain.append(tensor.float())
    assert [get_npu_format(each) for each in plain] == [Format.ND] * len(plain)
    assert tensor.untyped_storage().cpu().size() == 30
    assert repr(tensor) == repr(ones(3, 5))
    tensor.resize_(15)
    assert (get_npu_format(tensor), tensor.untyped_storage().size()) == (Format.ND, 30)
    assert tensor.tolist() == [1] * 15


def test_view_that_the_card_would_copy_still_writes_through():
    tensor = ones(1, 2, 3, 4, format=Format.NC1HWC0)
    tensor.unsqueeze(0).zero_()
    assert tensor.count_nonzero() == 0
    with pytest.raises(RuntimeError, match="ERR00007"):
        tensor.unsqueeze_(0)


def test_private_argument_picks_the_older_kernel():
    bfloat16 = ones(4, 4, dtype=torch.bfloat16)
    assert bfloat16.var() == 0
    with pytest.raises(RuntimeError, match=r"(?s)aclop.*ERR01002"):
        npu_format_cast(bfloat16, NZ).var()
    with pytest.raises(RuntimeError, match=r"(?s)NC1HWC0.*ERR00007"):
        torch_npu.npu_group_norm_swish(ones(2, 4, 2, 2, format=3), 2, ones(4), ones(4))


def test_batch_norm_in_nc1hwc0_with_plain_parameters():
    torch.npu.config.allow_internal_format = True
    x, grad, weight = torch.randn(2, 5, 3, 3), torch.randn(2, 5, 3, 3), torch.randn(5)

    def both_ways(x, grad, weight):
        y, mean, saved = torch.native_batch_norm(x, weight, weight, None, None, True, 0.1, 1e-5)
        return (
            y,
            mean,
            *torch.ops.aten.native_batch_norm_backward(
                grad, x, weight, None, None, mean, saved, True, 1e-5, [True] * 3
            ),
        )

    actual = both_ways(npu_format_cast(x.npu(), 3), npu_format_cast(grad.npu(), 3), weight.npu())
    assert [get_npu_format(each) for each in actual] == [3, 2, 3, 2, 2]
    assert_close(actual, both_ways(x, grad, weight), check_device=False)

    torch.npu.set_compile_mode(jit_compile=True)
    with pytest.raises(RuntimeError, match=r"(?s)NHWC.*ERR01002"):
        both_ways(npu_format_cast(x.npu(), Format.NHWC), grad.npu(), weight.npu())


@pytest.mark.parametrize("shape", [(4, 4), (2, 4, 4)])
def test_float16_products_stay_in_nz_when_asked(shape):
    x = ones(*shape)
    torch.npu.set_option({"MM_BMM_ND_ENABLE": "disable"})
    assert get_npu_format(x @ x) is Format.ND
    torch.npu.set_compile_mode(jit_compile=True)
    product = torch.mm if len(shape) == 2 else torch.bmm
    assert get_npu_format(product(x, x)) == NZ
    assert get_npu_format(product(x.float(), x.float())) is Format.ND
    assert product(x, x).unique().tolist() == [4]


def test_modules_reformat_their_weights():
    def formats():
        model = nn.Sequential(
            nn.Conv2d(4, 4, 3), nn.Conv2d(4, 4, 3, groups=2), nn.BatchNorm2d(4), nn.Linear(2, 2)
        )
        model.append(nn.Conv3d(2, 2, 2)).append(nn.LazyConv3d(2, 2))
        weights = [layer.weight for layer in model[:5]]
        values = [weight.tolist() for weight in weights]
        model.to("npu")
        assert [weight.tolist() for weight in weights] == values
        return [get_npu_format(weight) for weight in weights]

    assert formats() == [0, 0, 2, 2, 30]
    torch.npu.set_mm_bmm_format_nd(False)
    assert formats() == [0, 0, 2, NZ, 30]
    use_chip("310P")
    torch.npu.set_mm_bmm_format_nd(True)
    assert formats() == [4, 0, 3, 2, 33]


def test_training_with_blocked_weights_follows_the_cpu():
    use_chip("910A")
    model = nn.Sequential(nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.ReLU(), nn.MaxPool2d(2))
    twin, x = copy.deepcopy(model).npu(), torch.randn(2, 3, 8, 8)
    for each, images in ((model, x), (twin, x.npu())):
        optimizer = torch.optim.SGD(each.parameters(), lr=0.1, momentum=0.9)
        for _ in range(2):
            optimizer.zero_grad()
            each(images).square().mean().backward()
            optimizer.step()
    assert_close(twin.state_dict(), model.state_dict(), check_device=False)
    assert get_npu_format(twin[0].weight.grad) is Format.FRACTAL_Z
    assert get_npu_format(twin.half()(x.half().npu())) is Format.NC1HWC0


@pytest.mark.parametrize(
    ("left", "right", "sizes"),
    [
        ((2, 3, 4), (2, 4, 5), []),
        ((2, 1, 3, 4), (6, 4, 5), []),
        ((4,), (2, 4, 5), []),
        ((2, 3, 4), (4,), []),
        ((4,), (4,), []),
        ((2, 3, 4), (2, 4, 5), [3, 5]),
        ((2, 6, 3, 4), (6, 4, 5), [2, 1, 3, 5]),
    ],
)
def test_bmm_v2_and_its_gradients(left, right, sizes):
    a, b = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in (left, right))
    expected = (a @ b).sum_to_size(sizes) if sizes else a @ b
    expected = expected.reshape(1, 1) if expected.dim() == 0 else expected
    grad = torch.randn_like(expected)
    expected = [each.float() for each in (expected, *torch.autograd.grad(expected, (a, b), grad))]

    a, b, grad = (each.detach().float().npu().requires_grad_() for each in (a, b, grad))
    result = torch_npu.npu_bmmV2(a, b, sizes)
    assert_close([result, *torch.autograd.grad(result, (a, b), grad)], expected, check_device=False)
    explicit = [
        torch_npu.npu_bmm_v2_mat1_backward(grad, a, b, left),
        torch_npu.npu_bmm_v2_mat2_backward(grad, a, b, right),
    ]
    assert_close(explicit, expected[1:], check_device=False)


def test_bmm_v2_dtypes():
    half, integers = ones(2, 3, 3), ones(2, 3, 3, dtype=torch.int32)
    assert get_npu_format(torch_npu.npu_bmmV2(half, half, [])) == NZ
    assert_close(torch_npu.npu_bmmV2(integers, integers, [3, 3]), integers[0] * 6)
    with pytest.raises(RuntimeError, match=r"(?s)int8.*ERR01002"):
        torch_npu.npu_bmmV2(integers.char(), integers.char(), [])
    # The last two multiply to the product's 18 elements, by their signs or modulo 2**64.
    for sizes in ([2, 3, 1], [-2, -9], [10, (2**65 + 18) // 10]):
        with pytest.raises(RuntimeError, match="output_sizes must be"):
            torch_npu.npu_bmmV2(half, half, sizes)
