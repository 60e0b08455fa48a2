"""Whatever is done to a formatted tensor and to a plain CPU twin, they never differ."""

import copy
import io

import torch
import torch_npu
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from support import use_chip

sizes = st.integers(1, 40)
small = st.integers(-3, 3)
VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.t(),
    "rows": lambda x: x[len(x) // 2 :],
    "every other column": lambda x: x[:, ::2],
    "data": lambda x: x.data,
}
views = st.sampled_from(sorted(VIEWS)).map(VIEWS.get)
WRITES = {
    "fill": lambda x, n: x.fill_(n),
    "add": lambda x, n: x.add_(n).clamp_(-8, 8),
    "index": lambda x, n: x.__setitem__((0, -1), n),
    "copy": lambda x, n: x.copy_(torch.arange(x.size(1)) % 4 + n),
    "out": lambda x, n: torch.neg(torch.full_like(x, n), out=x),
    "product": lambda x, n: x.addmm_(
        x.new_ones(len(x), 1), x.new_ones(1, x.size(1)), beta=0, alpha=n
    ),
    "storage": lambda x, n: x.untyped_storage().fill_(0),
}


class Twins(RuleBasedStateMachine):
    """Values stay small integers, so that every product is exact in float16 too."""

    @initialize(
        chip=st.sampled_from(["A2", "910A"]),
        dtype=st.sampled_from([torch.float32, torch.float16]),
        shape=st.tuples(sizes, sizes),
    )
    def create(self, chip, dtype, shape):
        use_chip(chip)
        torch.npu.config.allow_internal_format = True
        self.twin = torch.randint(-3, 4, shape).to(dtype)
        self.tensor = torch_npu.npu_format_cast(self.twin.npu(), 29)

    def apply(self, function):
        self.tensor, self.twin = function(self.tensor), function(self.twin)

    @rule(view=views)
    def become_a_view(self, view):
        self.apply(view)

    @rule(view=views, name=st.sampled_from(sorted(WRITES)), number=small)
    def write(self, view, name, number):
        for each in (self.tensor, self.twin):
            WRITES[name](view(each), number)

    @rule(format=st.sampled_from([2, 3, 4, 29, 29, 29, 51]), in_place=st.booleans())
    def cast(self, format, in_place):
        cast = torch_npu.npu_format_cast_ if in_place else torch_npu.npu_format_cast
        self.tensor = cast(torch_npu.npu_format_cast(self.tensor, 2), format)

    @rule(copier=st.sampled_from([torch.clone, copy.deepcopy, torch._lazy_clone]))
    def become_a_copy(self, copier):
        self.apply(copier)

    @rule(view=views, rows=st.sampled_from([1, 7]))
    def multiply(self, view, rows):
        if 1 in view(self.twin).shape:  # A2 refuses so narrow a weight in FRACTAL_NZ.
            return
        left = torch.randint(-2, 3, (rows, len(view(self.twin)))).to(self.twin.dtype)
        assert (left.npu() @ view(self.tensor)).cpu().equal(left @ view(self.twin))

    @rule(zipped=st.booleans())
    def save_and_load(self, zipped):
        file = io.BytesIO()
        torch.save(self.tensor, file, _use_new_zipfile_serialization=zipped)
        file.seek(0)
        format, self.tensor = torch_npu.get_npu_format(self.tensor), torch.load(file)
        assert torch_npu.get_npu_format(self.tensor) == format

    @invariant()
    def equal_also_through_the_packed_image(self):
        assert self.tensor.cpu().equal(self.twin)
        self.multiply(VIEWS["whole"], 7)


TestTwins = Twins.TestCase
TestTwins.settings = settings(max_examples=60, stateful_step_count=25)
