"""Each blocked layout against padding, reshaping and permuting in NumPy."""

import numpy as np
import pytest
import torch
import torch_npu
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_npu import Format

import foothill

WIDTHS = [torch.int8, torch.float16, torch.float32, torch.int64, torch.complex128]


def split(array, axis, block):
    """Pads an axis to whole blocks, and makes two axes of it."""
    padding = [(0, 0)] * array.ndim
    padding[axis] = (0, -array.shape[axis] % block)
    array = np.pad(array, padding)
    shape = array.shape
    return array.reshape(*shape[:axis], shape[axis] // block, block, *shape[axis + 1 :])


def reference(array, format, c0=None):
    if "NZ" in format.name:
        c0 = c0 or {50: 16, 51: 32, 52: 2, 53: 4, 54: 8}.get(format)
        c0 = c0 or (32 if array.itemsize == 1 else 16)
        rank = array.ndim
        return np.moveaxis(split(split(array, rank - 1, c0), rank - 2, 16), -2, -4)
    if array.ndim < 4:
        array = array.reshape((1, *array.shape, 1, 1, 1)[:4])
    if format == Format.NDHWC:
        return array.transpose(0, 2, 3, 4, 1)
    blocked = split(array, 1, 16)
    if format == Format.NC1HWC0:
        return blocked.transpose(0, 1, 3, 4, 2)
    if format == Format.NDC1HWC0:
        return blocked.transpose(0, 3, 1, 4, 5, 2)
    order = (2, 4, 5, 0, 1, 3) if format == Format.FRACTAL_Z else (4, 2, 5, 6, 0, 1, 3)
    tiles = split(blocked, 0, 16).transpose(order)
    return tiles.reshape(np.prod(tiles.shape[:-3]), *tiles.shape[-3:])


def random_bytes(shape, dtype):
    size = int(np.prod(shape)) * dtype.itemsize
    return torch.randint(1, 256, (size,), dtype=torch.uint8).view(dtype).view(shape)


def assert_layout(shape, dtype, format, c0=None):
    plain = random_bytes(shape, dtype)
    expected = reference(plain.numpy(), format, c0)
    physical = foothill.to_physical(plain, format, c0=c0)
    assert physical.shape == expected.shape
    assert physical.numpy().tobytes() == expected.tobytes()

    tensor = foothill.from_physical(physical, shape, format, c0=c0)
    assert (tensor.shape, torch_npu.get_npu_format(tensor)) == (plain.shape, format)
    assert tensor.cpu().numpy().tobytes() == plain.numpy().tobytes()
    assert torch_npu.get_storage_size(tensor) == expected.size
    assert tensor.untyped_storage().size() == expected.nbytes
    assert foothill.to_physical(tensor).cpu().numpy().tobytes() == expected.tobytes()


channels = st.integers(1, 50)
extents = st.integers(1, 9)
LAYOUTS = st.one_of(
    st.tuples(
        st.sampled_from([format for format in Format if "NZ" in format.name]),
        st.tuples(st.lists(st.integers(1, 3), max_size=2), channels, st.integers(1, 80)).map(
            lambda parts: (*parts[0], *parts[1:])
        ),
    ),
    st.tuples(
        st.sampled_from([Format.NC1HWC0, Format.FRACTAL_Z]),
        st.tuples(st.integers(1, 19), channels, extents, extents)
        | st.lists(channels, min_size=1, max_size=3).map(tuple),
    ),
    st.tuples(
        st.sampled_from([Format.NDC1HWC0, Format.FRACTAL_Z_3D, Format.NDHWC]),
        st.tuples(st.integers(1, 18), channels, st.integers(1, 3), extents, extents),
    ),
)


@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
@settings(max_examples=40)
@given(layout=LAYOUTS)
def test_ragged_sizes(isa, dtype, layout):
    assert_layout(layout[1], dtype, layout[0])


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
@pytest.mark.parametrize(
    ("format", "shape"),
    [
        (Format.NC1HWC0, (2, 19, 41, 50)),
        (Format.NC1HWC0, (1, 32, 1, 1025)),
        (Format.NC1HWC0, (0, 5, 2, 2)),
        (Format.FRACTAL_Z, (70, 100, 3, 3)),
        (Format.FRACTAL_Z, (70, 100, 1, 1)),
        (Format.FRACTAL_Z, (530, 35, 2, 2)),
        (Format.NC1HWC0, (9, 480, 7, 7)),
        (Format.NDHWC, (1, 70, 3, 29, 31)),
        (Format.FRACTAL_Z_3D, (3, 17, 5, 15, 15)),
        (Format.NDC1HWC0, (2, 17, 5, 15, 15)),
        (Format.NDHWC, (2, 35, 5, 15, 15)),
        (Format.FRACTAL_NZ, (2, 300, 301)),
        (Format.FRACTAL_NZ, (77, 1100)),
        (Format.FRACTAL_NZ, (4, 0)),
    ],
    ids=str,
)
def test_sizes_that_span_strips_and_threads(format, shape, dtype, threads):
    torch.set_num_threads(threads)
    assert_layout(shape, dtype, format)


@pytest.mark.parametrize("dtype", WIDTHS[:3], ids=str)
def test_every_length_of_a_short_plane(isa, dtype):
    torch.set_num_threads(3)
    for length in range(2, 35):
        assert_layout((38, 50 + 1200 // length, 1, length), dtype, Format.FRACTAL_Z)
        assert_layout((2, 44, 2, length), dtype, Format.NC1HWC0)
        assert_layout((2, 4 * length, 1, 3, length), dtype, Format.NDHWC)


@pytest.mark.parametrize("dtype", WIDTHS[:3], ids=str)
@pytest.mark.parametrize("filters", [15, 16, 17, 127, 129, 300, 531])
def test_odd_kernels_over_several_groups_of_filters(isa, dtype, filters):
    torch.set_num_threads(3)
    assert_layout((filters, 35, 3, 3), dtype, Format.FRACTAL_Z)
    assert_layout((filters, 16, 5, 5), dtype, Format.FRACTAL_Z)
    assert_layout((filters, 33, 3, 3, 3), dtype, Format.FRACTAL_Z_3D)
    assert_layout((filters, 32, 3, 1, 1), dtype, Format.FRACTAL_Z_3D)


@pytest.mark.parametrize("dtype", WIDTHS[:3], ids=str)
def test_short_planes_of_whole_blocks(isa, dtype):
    for length in [*range(1, 36), 49, 63, 64, 65, 196]:
        assert_layout((3, 112, 1, length), dtype, Format.NC1HWC0)


@pytest.mark.parametrize("dtype", WIDTHS[:3], ids=str)
def test_rows_a_power_of_two_apart(isa, dtype):
    torch.set_num_threads(3)
    assert_layout((2, 37, 64, 64), dtype, Format.NC1HWC0)
    assert_layout((1, 20, 2, 10, 1024), dtype, Format.NDC1HWC0)
    assert_layout((1, 16, 1024, 2, 2), dtype, Format.NDC1HWC0)
    assert_layout((1, 18, 4096, 1, 3), dtype, Format.NDHWC)
    for channels in (16, 17, 32, 75):
        assert_layout((2, channels, 3, 64, 64), dtype, Format.NDHWC)


@pytest.mark.parametrize(
    ("format", "shape"),
    [
        (Format.FRACTAL_Z, (500, 490, 3, 3)),
        (Format.NC1HWC0, (45, 1024, 7, 7)),
        (Format.NDHWC, (3, 70, 11, 31, 31)),
        (Format.NDHWC, (2, 70, 4, 64, 64)),
    ],
    ids=str,
)
def test_tensors_that_outgrow_the_cache(format, shape):
    assert_layout(shape, torch.float32, format)


def test_custom_block_length():
    assert_layout((15, 17), torch.int32, Format.FRACTAL_NZ, c0=8)


@pytest.mark.parametrize(
    ("shape", "dtype", "format", "options", "physical"),
    [
        ((15, 17), torch.float16, 29, {}, (2, 1, 16, 16)),
        ((15, 33), torch.int8, 29, {}, (2, 1, 16, 32)),
        ((15, 17), torch.int32, 29, {}, (2, 1, 16, 16)),
        ((15, 17), torch.int32, 29, {"customize_dtype": torch.int32}, (3, 1, 16, 8)),
        ((2, 3, 4, 5), torch.float32, 3, {}, (2, 1, 4, 5, 16)),
        ((64, 3, 7, 7), torch.float16, 4, {}, (49, 4, 16, 16)),
    ],
)
def test_documented_sizes(shape, dtype, format, options, physical):
    tensor = torch_npu.npu_format_cast(torch.ones(shape, dtype=dtype).npu(), format, **options)
    assert foothill.to_physical(tensor).shape == physical
    assert foothill.to_physical(tensor[1:]).cpu().sum(dtype=torch.int64) == tensor.numel()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: foothill.to_physical(torch.ones(2, 2)), "a format is needed"),
        (lambda: foothill.to_physical(torch.ones(2, 2), "NZ"), "unknown format 'NZ'"),
        (lambda: foothill.to_physical(torch.ones(2), 29), "FRACTAL_NZ needs rank 2 or more"),
        (lambda: foothill.to_physical(torch.ones(2, 2), 3, c0=8), "only for FRACTAL_NZ"),
        (lambda: foothill.from_physical(torch.ones(255), (2, 2), 29), r"data of \[1, 1, 16, 16\]"),
        (lambda: foothill.from_physical(torch.ones(256), (2, -2), 29), "must not be negative"),
        (lambda: foothill.from_physical(torch.ones(256), (2**40, 2**40), 29), "overflow"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_bytes_have_no_gradient(device):
    weight = torch.randn(20, 3, 2, 2, device=device).mT.requires_grad_()
    physical = foothill.to_physical(weight, Format.FRACTAL_Z)
    assert not physical.requires_grad
    restored = foothill.from_physical(physical.requires_grad_(), weight.shape, Format.FRACTAL_Z)
    assert not restored.requires_grad
    assert restored.cpu().equal(weight.cpu())
    assert not foothill.to_physical(restored.requires_grad_()).requires_grad
