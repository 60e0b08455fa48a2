import pytest
import torch
from support import findings

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DTYPES = [torch.qint8, torch.quint8, torch.qint32]


def assert_like_the_cpus(actual, expected):
    assert actual.is_npu and (actual.dtype, actual.qscheme()) == (
        expected.dtype,
        expected.qscheme(),
    )
    assert torch.equal(actual.int_repr().cpu(), expected.int_repr())
    assert torch.equal(actual.dequantize().cpu(), expected.dequantize())


@pytest.mark.parametrize("dtype", DTYPES)
def test_per_tensor(dtype):
    x = torch.randn(5, 7).T * 20
    with findings() as found:
        actual = torch.quantize_per_tensor(x.npu(), 0.125, 10, dtype)
    expected = torch.quantize_per_tensor(x, 0.125, 10, dtype)
    assert_like_the_cpus(actual, expected)
    assert_like_the_cpus(actual.flip(0), expected.flip(0))
    assert (actual.q_scale(), actual.q_zero_point()) == (0.125, 10) and not found
    assert "scale=0.125" in repr(actual)


@pytest.mark.parametrize("dtype", DTYPES)
def test_per_channel(dtype):
    x, scales, zeros = torch.randn(2, 3, 4) * 20, 2.0 ** -torch.arange(3), torch.arange(3) * 7
    actual = torch.quantize_per_channel(x.npu(), scales.npu(), zeros.npu(), 1, dtype)
    assert_like_the_cpus(actual, torch.quantize_per_channel(x, scales, zeros, 1, dtype))
    assert actual.q_per_channel_scales().tolist() == scales.tolist()
    assert actual.q_per_channel_zero_points().tolist() == zeros.tolist()
    assert actual.q_per_channel_axis() == 1


def test_a_graph_quantises_afresh():
    x, graph = torch.zeros(4, device="npu"), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        y = torch.quantize_per_tensor(x, 0.5, 0, torch.qint8).dequantize()
    x.fill_(1.6)
    graph.replay()
    assert y.tolist() == [1.5] * 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: torch.quantize_per_tensor(x, 1, 200, torch.qint8), "from -128 to 127"),
        (lambda x: torch.quantize_per_tensor(x, 1, 0, torch.int8), "qint8, quint8 or qint32"),
        (lambda x: torch.quantize_per_tensor(x.half(), 1, 0, torch.qint8), "float32"),
        (lambda x: torch.quantize_per_channel(x, x, x.int(), 1, torch.qint8), "axis 1"),
        (lambda x: torch.quantize_per_channel(x, x[1:], x.int(), 0, torch.qint8), "scales must"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(RuntimeError, match=f"^quantize_per_.*{message}"):
        call(torch.ones(3, device="npu"))
