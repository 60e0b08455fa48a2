"""Switching Foothill on.

Libraries change behaviour as soon as they can find `torch_npu`. So that package lives in `compat/`
and its metadata in `metadata/`, which join `sys.path` only on request. PyTorch then finds the entry
point there and loads the device, as it does for the real package.

`foothill.pth` imports this at interpreter start-up when FOOTHILL_CHIP is set: keep it light.
"""

import importlib.util
import os
import sys

DEFAULT_CHIP = "Ascend910B1"
_PACKAGE = os.path.dirname(os.path.abspath(__file__))
_COMPAT = os.path.join(_PACKAGE, "compat")
_TOOLKIT = os.path.join(_PACKAGE, "machine", "ascend")


def is_enabled() -> bool:
    """Whether `import torch_npu` gives Foothill's in this process."""
    return _COMPAT in sys.path


def enable(
    chip: str | None = None,
    *,
    devices: int | None = None,
    memory: int | str | None = None,
    lenient: bool | None = None,
    isa: str | None = None,
) -> None:
    """Gives this process, and those it starts, the `npu` device and `torch_npu`.

    An argument that is left out keeps the value of its FOOTHILL_* environment variable.

    Args:
        chip: A SoC name such as "Ascend910B4", or a family: A2, A3, 910A, 310P, 310B or 950.
        devices: How many devices there are.
        memory: Each device's capacity, in bytes or as text such as "1GiB".
        lenient: Whether to warn and go on where the card would refuse.
        isa: The best instruction set that the kernels may use, such as "avx2".

    Raises:
        ValueError: If a setting is malformed.
        RuntimeError: If the device is already loaded with other settings, or the real
            `torch_npu` is.
    """
    _refuse_to_replace_real_package()
    requested = {
        "FOOTHILL_CHIP": (os.environ.get("FOOTHILL_CHIP") or DEFAULT_CHIP)
        if chip is None
        else chip,
        "FOOTHILL_DEVICES": devices,
        "FOOTHILL_MEMORY": memory,
        "FOOTHILL_LENIENT": lenient,
        "FOOTHILL_ISA": isa,
    }
    _change_settings({name: str(value) for name, value in requested.items() if value is not None})
    expose()
    if "torch" in sys.modules:
        autoload()


def split_list(text: str) -> list[str]:
    """The items between commas, which a Chinese keyboard types at full width."""
    items = text.replace("\N{FULLWIDTH COMMA}", ",").split(",")
    return [" ".join(item.split()) for item in items if item.strip()]


def chips_named(lists: list[str]) -> list[str]:
    """The distinct SoC names in lists such as "A2, 310P". With no list, those of FOOTHILL_CHIP."""
    from foothill import _chips

    lists = lists or [os.environ.get("FOOTHILL_CHIP", "").strip() or DEFAULT_CHIP]
    names = [name for text in lists for name in split_list(text) or [text]]
    return list(dict.fromkeys(_chips.find_chip(name).name for name in names))


def expose() -> None:
    """Puts `torch_npu` and `npu-smi` on the paths, ahead of real ones."""
    if is_enabled():
        return
    sys.path[:0] = [_COMPAT, os.path.join(built_files(), "metadata")]
    os.environ["FOOTHILL_PYTHON"] = sys.executable  # For npu-smi.
    os.environ["ASCEND_HOME_PATH"] = os.environ.get("ASCEND_HOME_PATH") or _TOOLKIT
    programs, tools = os.get_exec_path(), os.path.join(_TOOLKIT, "bin")
    if tools not in programs:
        os.environ["PATH"] = os.pathsep.join([tools, *programs])
    if os.environ.get("FOOTHILL_DRY_FOLDER"):
        from foothill.dry import files

        files.guard()


def built_files() -> str:
    """The folder of what CMake made. In an editable install it is not that of the sources."""
    spec = importlib.util.find_spec("foothill._chips")
    if spec is None or spec.origin is None:
        raise ImportError("Foothill's native modules are not built. Run `pip install .` first.")
    return os.path.dirname(os.path.realpath(spec.origin))


def autoload() -> None:
    """PyTorch's entry point. It does nothing if `import torch_npu` is what is importing PyTorch."""
    importlib.import_module("torch_npu")


def _refuse_to_replace_real_package() -> None:
    loaded = sys.modules.get("torch_npu")
    if loaded is not None and not str(getattr(loaded, "__file__", "")).startswith(_COMPAT):
        raise RuntimeError(
            f"Foothill cannot start: another torch_npu is already imported ({loaded!r}). "
            "Switch Foothill on before `import torch`, or set FOOTHILL_CHIP."
        )


def _effective_settings() -> dict[str, object]:
    from foothill import _chips

    settings = _chips.read_settings()
    return {
        "chip": settings.chip.name,
        "devices": _chips.visible_devices(),
        "memory": settings.memory,
        "lenient": settings.lenient,
        "isa": settings.isa.lower(),
    }


def _change_settings(variables: dict[str, str]) -> None:
    """Sets all of the environment variables, or raises and sets none."""
    if not variables["FOOTHILL_CHIP"].strip():
        raise ValueError("chip must not be empty; `foothill info` lists the choices")
    in_force = _effective_settings() if "torch_npu" in sys.modules else None
    before = {name: os.environ.get(name) for name in variables}
    try:
        os.environ.update(variables)
        wanted = _effective_settings()
        if in_force not in (None, wanted):
            raise RuntimeError(
                f"The npu device is already loaded with {in_force}, and cannot become {wanted}. "
                "Call foothill.enable() before `import torch`, or start another process."
            )
    except (ValueError, RuntimeError):
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        raise
