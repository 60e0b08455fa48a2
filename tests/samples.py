"""Valid calls: the samples in the tables of operators.

Axes that must agree have one size, and others differ, so that they can be changed together.
"""

from dataclasses import dataclass

from operator_table.table import Table

from foothill.conformance.script import random, read_arguments

GROUP = "<the name of a group of one rank>"
TABLE = Table()
# Only their out forms take any call, as on the card.
ONLY_WITH_OUT = {"npu::npu_apply_adam", "npu::npu_apply_adam_w", "npu::npu_bert_apply_adam"}


@dataclass
class ValidCall:
    operator: str
    args: tuple
    kwargs: dict
    chip: str = "A2"
    lenient: bool = False  # The card would refuse it.
    writes: tuple[str, ...] = ()  # Beyond what the schema says.
    results: str = "values"  # Or "shapes", where the values are unspecified or random.
    like_cpu: bool = True  # False where PyTorch's kernel differs, or crashes on bad input.
    differentiable: bool = True


ALL = [True, True, True]


def _read(entry, sample):
    args, kwargs = read_arguments(sample.call, GROUP)
    traits = str(sample.chip), sample.lenient, tuple(entry.writes), sample.results
    return ValidCall(entry.name, args, kwargs, *traits, differentiable=sample.differentiable)


SAMPLES = [_read(entry, sample) for entry in TABLE for sample in entry.sample]
random.manual_seed(0)
