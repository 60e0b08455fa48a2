"""What the attention operators for inference refuse, and what Foothill does not implement."""

import pytest
import torch
import torch_npu
from ops.npu.attention_support import on_meta
from support import findings, on_npu, use_chip

prompt = torch_npu.npu_prompt_flash_attention
decode = torch_npu.npu_incre_flash_attention
fused = torch_npu.npu_fused_infer_attention_score
fused_v2 = torch_npu.npu_fused_infer_attention_score_v2


def ones(*sizes, dtype=torch.float16):
    return torch.ones(sizes, dtype=dtype)


def flags(*sizes):
    return torch.zeros(sizes, dtype=torch.bool)


def cache(*sizes, **options):
    return dict.fromkeys(["key", "value"], ones(*sizes, **options))


def every(*sizes, **options):
    return cache(*sizes, **options) | {"query": ones(*sizes, **options)}


def table(*rows):
    return {"block_table": torch.tensor(rows, dtype=torch.int32)}


def rope(features, heads=2):
    tensors = {"query_rope": ones(2, heads, 1, 64), "key_rope": ones(2, heads, 1, 64)}
    return every(2, heads, 1, features) | tensors | {"num_heads": heads}


def run(op, changes, place=on_npu):
    heads = "num_query_heads" if op is fused_v2 else "num_heads"
    arguments = {"query": ones(2, 2, 1 if op is decode else 3, 16), **cache(2, 2, 5, 16)}
    result = op(**place(arguments | {heads: 2, "input_layout": "BNSD"} | changes))
    return result[0] if op in (fused, fused_v2) else result


STEP = {"query": ones(2, 2, 1, 16)}
BLOCKS = STEP | cache(4, 16, 32) | table([0, 1], [2, 3]) | {"block_size": 16}
PAGED = BLOCKS | {"actual_seq_lengths_kv": [20, 32]}
TND = every(6, 2, 128) | {"input_layout": "TND"}
TND |= {"actual_seq_lengths": [2, 6], "actual_seq_lengths_kv": [2, 6]}
PREFIX = dict.fromkeys(["key_shared_prefix", "value_shared_prefix"], ones(1, 2, 4, 16))
INT8 = cache(2, 2, 5, 16, dtype=torch.int8)
LONGER_LIST = {"actual_seq_lengths_kv": [9, 9, 0]}
PADDING = {"kv_padding_size": torch.tensor([1])}

BAD_INPUT = [
    (prompt, {"input_layout": "BSH_NBSD"}, "input_layout must be .* or TND, but got BSH_NBSD"),
    (decode, {"input_layout": "TND"}, "input_layout must be BSH, BSND or BNSD, but got TND"),
    (fused, {"input_layout": ""}, "input_layout must be BSH, "),
    (decode, {"query": ones(2, 2, 3, 16)}, "one token for each sequence, but got 3"),
    (fused, {"num_heads": 0}, "query heads must be positive"),
    (fused, {"num_heads": 1}, "query must have 1 heads"),
    (fused, {"num_key_value_heads": 3}, r"num_key_value_heads \(3\) must divide"),
    (fused, {"key": ones(2, 2, 4, 16)}, r"key must have shape \[2, 2, 5, 16\]"),
    (fused, {"value": ones(1, 2, 5, 16)}, r"value must have shape \[2, 2, 5, 16\]"),
    (fused, STEP | {"sparse_mode": 5}, "sparse_mode must be from 0 to 4, but got 5"),
    (prompt, {"atten_mask": ones(3, 5)}, "atten_mask must be bool, int8 or uint8"),
    (prompt, {"atten_mask": flags(3, 4)}, "atten_mask must cover 5 keys"),
    (prompt, {"atten_mask": flags(2, 1, 1, 5)}, "atten_mask must have shape"),
    (fused, {"atten_mask": flags(2, 2, 3, 5)}, "atten_mask must have shape"),
    (decode, {"atten_mask": flags(3, 5)}, "atten_mask must have shape"),
    (fused, {"pse_shift": ones(2, 2, 2, 5)}, "pse_shift must have shape"),
    (fused, PREFIX | {"pse_shift": ones(2, 2, 3, 5)}, "pse_shift must cover 9 keys"),
    (prompt, {"actual_seq_lengths": [4]}, "actual_seq_lengths must be from 0 to 3, but has 4"),
    (decode, {"actual_seq_lengths": [5, 6]}, "must be from 0 to 5, but has 6"),
    (fused_v2, {"actual_seq_kvlen": [5, -1]}, "actual_seq_kvlen must be from 0 to 5"),
    (fused_v2, {"actual_seq_kvlen": [5, 5, -1]}, "actual_seq_kvlen must not be negative"),
    (fused_v2, STEP | {"actual_seq_qlen": [1, -1]}, "actual_seq_qlen must not be negative"),
    (fused, every(3, 2, 5, 16) | {"actual_seq_lengths": [1, 1]}, "one for each of 3"),
    (fused, TND | {"actual_seq_lengths_kv": None}, "must be given and equally long"),
    (fused, TND | {"actual_seq_lengths": [2, 7]}, "must end within the 6 tokens"),
    (fused, TND | {"actual_seq_lengths_kv": [4, 2]}, "2 follows 4"),
    (decode, BLOCKS, "block_table needs actual_seq_lengths"),
    (fused, PAGED | table([0], [2]), "need 2 blocks, but block_table has 1"),
    (fused, PAGED | table([0, 1]), "a row for each of 2 sequences"),
    (fused, PAGED | {"block_table": ones(2, 2, dtype=torch.int64)}, "must be int32"),
    (fused, PAGED | {"block_size": 32}, "block_size must be the 16 tokens"),
    (fused, PAGED | PADDING, "cannot be used with block_table"),
    (fused, PAGED | PREFIX, "cannot be used with block_table"),
    (fused, PREFIX | {"value_shared_prefix": None}, "needs both"),
    (fused, PREFIX | {"actual_shared_prefix_len": [5]}, "one value from 0 to 4"),
    (fused, rope(128) | {"key_rope": None}, "must be given together"),
    (fused, rope(128) | {"key_rope": ones(2, 2, 2, 64)}, "key_rope must have shape"),
    (prompt, INT8, "an int8 key needs an int8 query"),
    (decode, INT8, "needs a scale, such as antiquant_scale"),
    (fused, INT8, "needs a scale, such as key_antiquant_scale"),
    (fused_v2, INT8, "needs a scale, such as dequant_scale_key"),
    (decode, {"antiquant_scale": ones(2)}, "key must be int8"),
    (decode, INT8 | {"antiquant_scale": ones(2, 16)}, "16 for each of 2 heads"),
    (fused, INT8 | {"antiquant_scale": ones(2), "key_antiquant_scale": ones(1)}, "cannot be"),
    (prompt, every(2, 2, 3, 16, dtype=torch.int8), "a quantised query needs deq_scale1"),
    (decode, {"quant_scale1": torch.ones(1)}, "quant_scale1 needs an int8 query"),
    (fused_v2, {"dequant_scale_query": torch.ones(1)}, "needs a quantised query"),
    (fused_v2, {"out_dtype": torch.bfloat16}, "output cannot be bfloat16"),
    (fused, cache(2, 2, 5, 16, dtype=torch.uint8), "float4, but got uint8"),
    (fused, INT8 | {"antiquant_scale": ones(2, 2, 4), "antiquant_mode": 1}, r"\[2, 2, 5\]"),
    (fused, INT8 | {"key_antiquant_scale": ones(2), "key_antiquant_mode": 4}, "needs block_table"),
    (fused, PAGED | cache(4, 2, 2, 16, 8), "a multiple of 16 values"),
    (fused, {"sparse_mode": 9, "atten_mask": flags(2, 3, 5)}, r"shape \[2, 3, 3\]"),
    (fused, {"quant_offset2": torch.ones(1)}, "quant_offset2 needs quant_scale2"),
    (fused_v2, {"quant_offset_out": torch.ones(1)}, "quant_offset_out needs quant_scale_out"),
    (fused, {"quant_scale2": torch.ones(3)}, "must have 1 or 32 values"),
    (fused_v2, {"learnable_sink": ones(3)}, r"learnable_sink must have shape \[2\]"),
]
BAD_VALUES = [
    (fused, PAGED | table([0, 1], [2, 4]), r"block_table\[1, 1\] must be one of the cache's 4"),
    (fused, PAGED | table([-1, 1], [2, 3]), r"block_table\[0, 0\] .* but is -1"),
]
CARD_LIMITS = [
    (prompt, every(2, 2, 3, 16, dtype=torch.float32), "float16 or bfloat16, but got float32"),
    (fused, cache(2, 2, 5, 16, dtype=torch.bfloat16), "dtype of query, but got key"),
    (prompt, {"sparse_mode": 2}, "None in sparse_mode 2"),
    (fused, {"sparse_mode": 3, "atten_mask": flags(3, 5)}, r"must have shape \[2048, 2048\]"),
    (fused, {"atten_mask": flags(2, 3, 5)}, r"\[B or 1, 1, Sq, Skv\]"),
    (prompt, {"atten_mask": flags(3, 5), "pre_tokens": -1}, "must not be empty"),
    (prompt, {"value": ones(2, 2, 5, 8)}, "value must have the head size of key"),
    (prompt, every(1, 2, 1, 513), "513 features"),
    (prompt, every(129, 2, 1, 8), "129 sequences"),
    (fused, every(1, 257, 1, 1) | {"num_heads": 257}, "257 query heads"),
    (
        fused,
        cache(1, 1, 1, 1) | {"query": ones(1, 65, 1, 1), "num_heads": 65, "num_key_value_heads": 1},
        "65 for each key head",
    ),
    (decode, cache(1, 2, 262145, 1) | {"query": ones(1, 2, 1, 1)}, "262145 tokens"),
    (decode, {"actual_seq_lengths": [1, 1, 1]}, "but got 3 for 2"),
    (decode, every(2, 2, 1, 8) | {"pse_shift": ones(1, 2, 1, 1)}, "multiple of 16"),
    (decode, INT8 | {"antiquant_scale": ones(2, 32)}, r"but got \[2, 32\] in layout BNSD"),
    (fused, PAGED | {"query": ones(2, 2, 3, 16)}, "128 for prompts.* got 16"),
    (fused, PAGED | cache(4, 24, 32) | {"block_size": 24}, "must be a multiple of 16"),
    (fused, PAGED | cache(4, 528, 32) | {"block_size": 528}, "block_size may be at most 512"),
    (
        fused,
        PAGED | cache(4, 2, 16, 16) | {"query": ones(2, 1, 32), "input_layout": "BSH"},
        r"must have shape \[blocks, block_size, H\]",
    ),
    (
        fused,
        BLOCKS | {"actual_seq_lengths_kv": [20], "atten_mask": flags(2, 20)},
        "for 32 keys",
    ),
    (fused, TND | every(6, 2, 80), "but got 80 and 80"),
    (fused, STEP | {"input_layout": "BNSD_BSND"}, "needs more than one query"),
    (fused, rope(64), "query one of 128 or 512"),
    (fused, rope(512), "need one key head"),
    (fused, rope(512, 1) | {"sparse_mode": 1}, "sparse_mode 0, 3 or 4, but got 1, 1 and 1"),
    (fused, {"inner_precise": 4}, "inner_precise must be from 0 to 3"),
]


@pytest.mark.parametrize(("op", "changes", "message"), BAD_INPUT + BAD_VALUES)
def test_bad_input_fails_even_in_lenient_mode(op, changes, message):
    use_chip("A2", lenient=True)
    with pytest.raises(RuntimeError, match=f"{op.__name__}: .*{message}"):
        run(op, changes)


@pytest.mark.parametrize(("op", "changes", "message"), CARD_LIMITS)
def test_the_cards_limits_are_refused_unless_lenient(op, changes, message):
    with pytest.raises(RuntimeError, match=f"{op.__name__}: .*{message}"):
        run(op, changes)
    use_chip("A2", lenient=True)
    assert run(op, changes).isfinite().all()


@pytest.mark.parametrize(("op", "changes", "message"), BAD_INPUT + CARD_LIMITS)
def test_meta_tensors_meet_the_same_checks(op, changes, message):
    with pytest.raises(RuntimeError, match=f"{op.__name__}: .*{message}"):
        run(op, changes, on_meta)


@pytest.mark.parametrize(
    ("op", "changes", "message"),
    [
        (fused, {}, "does not support npu_fused_infer_attention_score"),
        (prompt, every(2, 2, 3, 16, dtype=torch.bfloat16), "bfloat16"),
        (prompt, {"pre_tokens": 3}, "pre_tokens"),
        (prompt, {"actual_seq_lengths": [2]}, "with lengths"),
        (prompt, every(129, 2, 1, 16), "129 sequences"),
        (decode, every(257, 2, 1, 16), "257 sequences"),
        (decode, {"pse_shift": ones(1, 2, 1, 5)}, "pse_shift"),
    ],
)
def test_the_310p_has_only_plain_prompts_and_decoding(op, changes, message):
    changes = on_npu(changes)
    use_chip("310P")
    assert run(prompt, {}).eq(1).all()
    assert run(decode, {}).eq(1).all()
    with pytest.raises(RuntimeError, match=f"{op.__name__}: .*{message}"):
        run(op, changes)


@pytest.mark.parametrize(
    ("chip", "changes"),
    [
        ("A2", TND | every(6, 2, 64)),
        ("A2", TND | every(2, 6, 128) | {"input_layout": "NTD"}),
        ("A2", TND | cache(4, 16, 256) | table([0], [1]) | {"block_size": 16} | LONGER_LIST),
        ("A2", {"atten_mask": flags(3, 5), "input_layout": "BNSD_BSND"}),
        ("A2", {"atten_mask": flags(16, 16)}),
        ("A2", INT8 | STEP | {"antiquant_scale": ones(2, 32)}),
        ("950", STEP | {"input_layout": "BNSD_BSND"}),
        ("950", TND | every(6, 2, 80)),
    ],
)
def test_these_are_no_finding(chip, changes):
    use_chip(chip)
    with findings() as found:
        output = run(fused, changes)
    assert not found
    assert output.eq(1).all()


def test_the_fused_operator_takes_private_formats():
    torch.npu.config.allow_internal_format = True
    key = torch_npu.npu_format_cast(ones(2, 2, 5, 16).npu(), torch_npu.Format.FRACTAL_NZ)
    assert run(fused, {"key": key}).eq(1).all()


INT8_QUERY = every(2, 2, 3, 16, dtype=torch.int8)
ONE_SCALE = dict.fromkeys(["dequant_scale_key", "dequant_scale_value"], torch.ones(1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quant_scale_p": torch.ones(1)}, "quant_scale_p"),
        (INT8 | ONE_SCALE | {"key_quant_mode": 7}, "scale mode 7 for key"),
        (
            INT8_QUERY | ONE_SCALE | {"dequant_scale_query": torch.ones(1), "query_quant_mode": 7},
            "query_quant_mode 7",
        ),
    ],
)
def test_modes_whose_meaning_is_unpublished_are_gaps(changes, message):
    use_chip("950")
    with pytest.raises(NotImplementedError, match=f"{message} of .*unpublished"):
        run(fused_v2, changes)


def test_a_dtype_argument_may_name_the_tensors_own():
    assert run(fused_v2, {"query_dtype": torch.float16, "out_dtype": torch.float16}).eq(1).all()
