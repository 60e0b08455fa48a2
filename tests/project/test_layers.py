"""The check that scripts/lint makes of the direction of includes."""

import pytest
from check_layers import faults_of


@pytest.mark.parametrize(
    ("path", "included", "fault"),
    [
        ("dispatch/a.cpp", '"chips/chip.h"', None),
        ("ops/npu/norm/a.cpp", '"ops/npu/norm/operators.h"', None),
        ("runtime/a.cpp", '"dispatch/launch.h"', "runtime may not include"),
        ("dispatch/a.cpp", '"kernels/common/isa.h"', "dispatch may not include"),
        ("ops/aten/norms/a.cpp", '"ops/npu/norm/operators.h"', "ops/aten may not include"),
        ("ops/npu/loss/a.cpp", '"ops/npu/norm/operators.h"', "what families share"),
        ("kernels/gemm/a.cpp", "<ATen/ATen.h>", "without PyTorch"),
        ("runtime/a.cpp", "<pybind11/stl.h>", "only bindings"),
        ("runtime/a.cpp", '"../ops/framework/call.h"', "not a path from csrc/"),
        ("ops/loose.cpp", "<vector>", "belongs in the folder"),
    ],
)
def test_an_include(path, included, fault):
    found = list(faults_of(path, f"#include {included}\n"))
    assert [fault in text for text in found] == [True] * (fault is not None)
