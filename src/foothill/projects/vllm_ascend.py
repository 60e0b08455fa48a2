"""vLLM through its Ascend plugin: what to install, and what it expects of the machine."""

import importlib

from foothill.projects.sources import Source

SOURCES = [
    Source(
        "vllm-0.35.0.tar.gz",
        sha256="758a8282ddf63ef398bed8a94f4721f7030c97b87a9224ff3fae7039d83a538a",
        # Without cargo, the optional front end in Rust is skipped.
        environment={"VLLM_TARGET_DEVICE": "empty", "CARGO": "false", "RUSTC": "false"},
        requirements="requirements/common.txt",
    ),
    Source(
        "vllm_ascend-0.35.0rc1.tar.gz",
        sha256="d83ef6f6948033cbe43ea1ef6db078c6ef0a507b3cf662b541634b66416ac48e",
        environment={"SOC_VERSION": "ascend910b1", "COMPILE_CUSTOM_KERNELS": "0"},
        # Their licence allows them only on Huawei's processors.
        left_out=("csrc", "vllm_ascend/ops/packaged_attention.py"),
    ),
]
# Its own list has torch_npu, triton-ascend and other packages that need a card.
PACKAGES = """
    transformers==5.19.0 torchvision triton>=3.6 ml_dtypes decorator msgpack numba pandas scipy
    setuptools>=77 setuptools-rust setuptools-scm wheel
"""


def adapt() -> None:
    from foothill import _C, _gaps

    # Its build writes down one chip. This lets one installation serve whichever is emulated.
    hardware = importlib.import_module("vllm_ascend.device.hardware")
    built = importlib.import_module("vllm_ascend._build_info")
    vars(built)["__device_type__"] = hardware.device_type_from_runtime_soc(_C.soc_version()).name

    _gaps.add_package("fla_npu")  # Compiled kernels, which it imports for every model.
