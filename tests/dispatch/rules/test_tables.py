import torch

from foothill import _chips


def test_the_tables_name_real_operators():
    names = [name for name, *_ in _chips.card_operators()]
    known = {name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names()}
    known |= {name.partition(".")[0] for name in known}
    assert [name for name in names if name not in known and f"{name}_" not in known] == []
