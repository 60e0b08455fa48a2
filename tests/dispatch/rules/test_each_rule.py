"""What every rule of csrc/chips/rules/ promises, tried on its two examples."""

import builtins
import contextlib

import pytest
import torch
import torch.distributed as dist
from operator_table.entry import CHIPS
from rule_table.rule import read_rules
from support import findings, in_fork, use_chip
from torch._subclasses import FakeTensorMode

from foothill import _C
from foothill.conformance.script import run_code

RULES = list(read_rules())


def over(rules):
    return pytest.mark.parametrize("rule", rules, ids=lambda rule: f"{rule.table}-{rule.name}")


def become(chip, generation, *, lenient):
    use_chip(chip, lenient=lenient)
    if generation and chip != "950":
        torch.npu.set_compile_mode(jit_compile=generation == "aclop")


def attempt(rule, code):
    with contextlib.ExitStack() as stack:
        if rule.needs == "group":
            dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
            stack.callback(dist.destroy_process_group)
        run_code(code)


def findings_of(rule, code, *, may_fail=False):
    with findings() as found, contextlib.suppress(*[Exception] * may_fail):
        attempt(rule, code)
    return [it for it in found if it.detail.startswith(rule.says) and it.reference == rule.source]


def isolated(rule, body):
    in_fork(body) if rule.needs == "process" else body()


@over(RULES)
def test_it_is_met_on_its_chips_alone(rule):
    def check(chip):
        become(chip, rule.generation, lenient=True)
        met = findings_of(rule, rule.breaks, may_fail=rule.fatal or chip not in rule.met_on)
        expected = {(rule.finding, rule.evidence)} if chip in rule.met_on else set()
        assert {(it.kind.value, it.evidence) for it in met} == expected, chip
        assert not findings_of(rule, rule.keeps, may_fail=chip not in rule.met_on), chip

    for chip in CHIPS:
        isolated(rule, lambda chip=chip: check(chip))


@over([rule for rule in RULES if rule.generation and set(rule.met_on) - {"950"}])
def test_the_other_generation_lacks_it(rule):
    become(rule.met_on[0], {"aclop": "aclnn", "aclnn": "aclop"}[rule.generation], lenient=True)
    assert not findings_of(rule, rule.breaks, may_fail=True)


def chip_that_keeps(rule):
    """One of its chips on which no other rule refuses the examples."""
    for chip in sorted(rule.met_on, key=lambda chip: chip != "A2"):
        become(chip, rule.generation, lenient=False)
        try:
            attempt(rule, rule.keeps)
            return chip
        except RuntimeError as error:
            last = error
    raise last


@over(RULES)
def test_only_a_refusal_raises(rule):
    def check():
        chip_that_keeps(rule)
        if rule.finding != "refusal":
            attempt(rule, rule.breaks)
            return
        with pytest.raises(getattr(builtins, rule.raises)) as caught:
            attempt(rule, rule.breaks)
        code = rule.code if rule.code != "none" else ""
        for part in (rule.says, f"Evidence: {rule.evidence} ({rule.source})", code):
            assert part in str(caught.value)

    isolated(rule, check)


@over([r for r in RULES if r.when and r.finding == "refusal" and "format" not in r.when + r.breaks])
def test_fake_tensors_meet_it(rule):
    chip_that_keeps(rule)
    with FakeTensorMode(allow_non_fake_inputs=True), pytest.raises(Exception) as caught:
        attempt(rule, rule.breaks)
    assert rule.says in str(caught.value)


def is_launched(schema):
    if not torch._C._dispatch_has_kernel(f"{schema.name}.{schema.overload_name}".rstrip(".")):
        return False
    return schema.name.startswith(("npu::", "atb::")) or (
        _C.route_of(schema.name, schema.overload_name) == _C.Route.REHEARSED
    )


@over([rule for rule in RULES if rule.when])
def test_it_names_launched_operators_and_their_arguments(rule):
    arguments = {"arguments"}
    for operator in rule.operators:
        name, _, overload = operator.partition(".")
        schemas = [
            schema
            for namespace in ("aten", "npu", "atb")
            for form in ([name] if overload else [name, f"{name}_"])
            for schema in torch._C._jit_get_schemas_for_operator(f"{namespace}::{form}")
            if overload in ("", schema.overload_name or "default")
        ]
        assert any(map(is_launched, schemas)), operator
        arguments |= {argument.name for schema in schemas for argument in schema.arguments}
    assert set(rule.operands) <= arguments
