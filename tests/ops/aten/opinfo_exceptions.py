"""Where the npu is not expected to give the CPU's answer, and why."""

from fnmatch import fnmatchcase

import torch

# Pattern of OpInfo names: (reason, the dtypes it concerns or None for all).
EXCEPTIONS = {
    "jiterator_*": ("it compiles CUDA source, and has no CPU form", None),
    "sparse.*": ("the card has no sparse products", None),
    "to_sparse": ("test_sparse.py compares sparse results", None),
    "native_batch_norm": ("the card's third result is the variance", None),
    "_native_batch_norm_legit": ("the card's third result is the variance", None),
    "native_layer_norm": ("the card's statistics are float32", {torch.bfloat16, torch.float16}),
    "double": ("the card converts to float32 instead", None),
    "float_power": ("it converts to float64, for which the card gives float32", None),
    "nn.functional.gelu": ("the card always uses the tanh form", None),
    "nn.functional.linear_cross_entropy.chunked*": (
        "PyTorch picks another accumulation policy on the CPU than on other devices",
        {torch.bfloat16, torch.float16},
    ),
}

# The same, for samples that only the deep sweep reaches.
_ROUNDING = "rounding alone leaves some samples no nearer to float64 than the CPU's; see tests/ops"
_RESIDUE = "a gradient that is exactly 0 comes out as one rounding error"
DEEP_EXCEPTIONS = {
    "arange": ("some samples name no device", None),
    "to": ("some samples convert to float64, for which the card gives float32", None),
    "cov": (_RESIDUE, {torch.float16}),
    "nn.functional.layer_norm": (_RESIDUE, {torch.bfloat16}),
    "nn.functional.instance_norm": (_ROUNDING, {torch.bfloat16, torch.float16}),
    "nn.functional.scaled_dot_product_attention": (_ROUNDING, None),
}

# Their contents are unspecified, so only shapes, strides, dtypes and devices are compared.
UNINITIALISED = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}

# The card's indices are int32.
INT32_INDICES = {"nn.functional.max_pool3d", "nn.functional.adaptive_max_pool3d"}

# Positional arguments that PyTorch wants on the CPU, wherever the input is.
STAYS_ON_CPU = {"tensor_split": 1}


def reason_to_skip(name, dtype, *, deep):
    for pattern, (reason, dtypes) in (EXCEPTIONS | (DEEP_EXCEPTIONS if deep else {})).items():
        if fnmatchcase(name, pattern) and (dtypes is None or dtype in dtypes):
            return reason
    return None
