"""The generator takes a good table of operators, and says what is wrong with a bad one."""

import pytest
import yaml
from operator_table import cpp
from operator_table.table import Table, TableError

GOOD = {"schema": "npu_f(Tensor x, int n=1) -> Tensor", "doc": "F.", "source": "None."}
OUT = "npu_f.out(Tensor x, {}*, Tensor(a!) out) -> Tensor(a!)"


def generate(folder, text):
    (folder / "made_up").mkdir()
    (folder / "made_up" / "operators.yaml").write_text(text)
    entries = list(Table(folder))
    return cpp.header("made_up", entries), cpp.source("made_up", entries)


def test_the_generator_takes_a_good_table(tmp_path):
    form = {"schema": OUT.format("int n=1, "), "form_of": "npu_f"}
    header, source = generate(tmp_path, yaml.dump([GOOD | {"backward": "linear"}, form]))
    assert "Tensor f(const Call& call, const args::F& a);" in header
    assert all(name in source for name in ("npu::npu_f.out(", "foothill::npu_f_gradient("))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dtype": {"x": "floats"}}, "unknown key 'dtype'; choose from .*dtypes"),
        ({"dtypes": {"y": "floats"}}, "npu_f has no argument 'y'; it has x, n"),
        ({"dtypes": {"x": "float33"}}, "unknown dtype 'float33'"),
        ({"dtypes": {"n": "floats"}}, "dtypes takes tensors, but n is int"),
        ({"dtypes": ["x"]}, "dtypes must be a mapping"),
        ({"choices": {"x": [1]}}, "choices takes ints and strings, but x is Tensor"),
        ({"writes": ["n"]}, "writes takes tensors, but n is int"),
        ({"tuning_only": "n"}, "tuning_only must be a list"),
        ({"moves": "no"}, "moves must be true or false"),
        ({"chips": ["A4"]}, "unknown chip 'A4'"),
        ({"generations": ["acl"]}, "unknown generation 'acl'"),
        ({"limits": {"x": {"ranks": 2}}}, "unknown limit 'ranks'"),
        ({"limits": {"x": {"rank": {"most": 2}}}}, "unknown key 'most'"),
        ({"limits": {"x": {"value": 2}}}, "a limit on value takes ints and bools, but x is Tensor"),
        ({"limits": {"n": {"rank": 2}}}, "a limit on rank takes tensors, but n is int"),
        ({"doc": ""}, "it needs a doc"),
        ({"schema": "npu_f(Tensor x) Tensor"}, "cannot read the schema"),
        ({"schema": "npu_f(Storage x) -> Tensor"}, "x has the type Storage, which has no C"),
        ({"backward": "automatic"}, "backward must be autograd, linear, or one"),
        ({"backward": "linear", "writes": ["x"]}, "cannot serve writes"),
        ({"backward": {"x": "npu_g(grad)"}}, "no table has npu::npu_g"),
        ({"backward": {"x": "npu_f(grad1)"}}, "there is no grad1"),
        ({"backward": {"x": "npu_f()"}}, "the call of npu_f lacks x"),
        ({"backward": {"x": "npu_f(grad)"}, "composite": True}, "a composite takes no backward"),
        ({"form_of": "npu_f"}, "must have a function"),
    ],
)
def test_a_bad_entry_stops_the_generator(tmp_path, keys, message):
    with pytest.raises(TableError, match=f"made_up/operators.yaml: (npu::)?npu_f: .*{message}"):
        generate(tmp_path, yaml.dump([GOOD | keys]))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (GOOD, "it is listed twice"),
        (
            {"schema": OUT.format(""), "form_of": "npu_f"},
            "its arguments must be those of npu::npu_f",
        ),
        (
            {"schema": OUT.format("int n=1, "), "form_of": "npu_f", "chips": ["A2"]},
            "a form shares the checks of npu_f, so it takes no chips",
        ),
        (
            GOOD | {"schema": "npu_g(int x) -> Tensor", "arguments": "F"},
            "x is both Argument and int",
        ),
    ],
)
def test_entries_that_disagree_stop_the_generator(tmp_path, second, message):
    with pytest.raises(TableError, match=f"made_up/operators.yaml: .*{message}"):
        generate(tmp_path, yaml.dump([GOOD, second]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- doc: ]", "line 1"),
        ("doc: F.", "list of entries"),
        ("- doc: F.\n  doc: G.", "doc .* twice"),
    ],
)
def test_bad_yaml_stops_the_generator(tmp_path, text, message):
    with pytest.raises(TableError, match=f"(?s)made_up/operators.yaml: .*{message}"):
        generate(tmp_path, text)
