"""The `CompilerConfig` of torchair and of npugraph_ex. Every option is checked when it is set.

Source: Ascend/torchair, the `configs` folders.
"""

import dataclasses
import difflib
import os
from collections.abc import Callable, Mapping
from typing import Any, ClassVar


@dataclasses.dataclass(frozen=True)
class Kind:
    default: Any
    allowed: str  # Completes "must be ...".
    accepts: Callable[[Any], bool]
    error: type[Exception] = ValueError


def _one_of(default: Any, *others: Any) -> Kind:
    values = default, *others
    return Kind(default, f"one of {list(values)}", lambda value: value in values)


def _at_least(least: int, default: int | None) -> Kind:
    return Kind(default, f"an int from {least}", lambda it: isinstance(it, int) and it >= least)


def _optional(kind: Any) -> Kind:
    name = f"a {kind.__name__.lower()} or None"
    return Kind(None, name, lambda it: it is None or isinstance(it, kind), TypeError)


_OFF, _ON = _one_of(False, True), _one_of(True, False)
_ANY = Kind(None, "anything", lambda value: True)
_FOLDER = Kind("./", "a folder", lambda it: it and os.path.isdir(it), FileNotFoundError)
_FILE = Kind(None, "a file", lambda it: it is None or os.path.isfile(it), FileNotFoundError)
_STAGE = _one_of("optimized", "original")
_PASSES = {f"post_grad_custom_{when}_pass": _optional(Callable) for when in ("pre", "post")}


def _group(prefix: str, off: str = "", on: str = "", **others: Kind) -> dict[str, Kind]:
    kinds = dict.fromkeys(off.split(), _OFF) | dict.fromkeys(on.split(), _ON) | others
    return {prefix + name: kind for name, kind in kinds.items()}


_NPUGRAPH_EX = _PASSES | _group(
    "",
    off="force_eager force_recapture clone_output disable_static_kernel_compile_cache "
    "static_kernel_compile frozen_parameter dump_tensor_data super_kernel_optimize deadlock_check",
    on="reuse_graph_pool_in_same_fx clone_input remove_noop_ops remove_cat_ops inplace_pass "
    "input_inplace_pass pattern_fusion_pass",
    mode=_one_of("npugraph_ex"),
    use_graph_pool=_optional(tuple),
    capture_limit=_at_least(1, 64),
    capture_error_mode=_one_of("global", "thread_local", "relaxed"),
    data_dump_stage=_STAGE,
    data_dump_dir=_FOLDER,
    super_kernel_optimize_options=_optional(dict),
    super_kernel_debug_options=_optional(dict),
    _vllm_aclnn_static_kernel_sym_index=_at_least(0, 0),
    _vllm_aclnn_static_kernel_sym_range=_optional(list),
)

_TORCHAIR = {
    "mode": _one_of("max-autotune", "reduce-overhead", "npugraph_ex"),
    **_PASSES,
    "aclgraph_config.use_custom_pool": _optional(tuple),
    "fusion_config.fusion_switch_file": _FILE,
    "inference_config.dynamic_gears_merge_policy": _one_of("zip", "product"),
    **_group("aoe_config.", aoe_mode=_one_of(None, "2"), work_path=_FOLDER, aoe_config_file=_FILE),
    **_group("debug.", off="run_eagerly deadlock_check"),
    **_group("debug.graph_dump.", type=_one_of(None, "txt", "pbtxt", "py"), path=_ANY),
    **_group("debug.data_dump.", type=_one_of(None, "npy"), path=_ANY, filter=_ANY),
    **_group("debug.fx_summary.", on="skip_compile", type=_one_of(None, "csv"), path=_ANY),
    **_group(
        "debug.aclgraph.",
        off="disable_reinplace_inplaceable_ops_pass disable_reinplace_input_mutated_ops_pass "
        "disable_mempool_reuse_in_same_fx enable_output_clone",
        on="clone_input remove_cat_ops",
        static_capture_size_limit=_at_least(1, 64),
    ),
    **_group(
        "dump_config.",
        off="enable_dump quant_dumpable",
        dump_path=_FOLDER,
        dump_mode=_one_of("all", "input", "output"),
        dump_step=_optional(str),
        dump_layer=_optional(str),
        dump_data=_one_of("tensor", "stats"),
        dump_config_path=_FILE,
        data_dump_stage=_STAGE,
    ),
    **_group(
        "experimental_config.",
        off="cc_parallel_enable memory_efficiency frozen_parameter npu_fx_pass enable_ref_data "
        "aot_config_enable_joint_graph tiling_schedule_optimize",
        on="keep_inference_input_mutations enable_view_optimize remove_noop_ops "
        "pattern_fusion_pass",
        static_model_ops_lower_limit=_at_least(-1, None),
        jit_compile=_one_of("auto"),
        aot_config_output_loss_index=_ANY,
        topology_sorting_strategy=_one_of("DFS", "BFS", "RDFS", "StableRDFS"),
    ),
    **_group(
        "experimental_config.aclgraph.",
        off="_aclnn_static_shape_kernel _super_kernel_optimize",
        _aclnn_static_shape_kernel_build_dir=_optional(str),
        _aclnn_static_shape_kernel_sym_value_range=_optional(list),
        _aclnn_static_shape_kernel_sym_index=_at_least(0, 0),
        _super_kernel_optimize_options=_optional(dict),
        _super_kernel_debug_options=_optional(dict),
    ),
    **_group("export.", off="export_mode", export_path_dir=_FOLDER),
    **_group("export.", export_name=_ANY, weight_name=_ANY, inputs_name=_ANY),
    **_group(
        "export.experimental.",
        off="enable_record_nn_module_stack auto_atc_config_generated enable_lite_export",
    ),
    **_group(
        "ge_config.",
        off="enable_single_stream",
        oo_level=_one_of("O3", "O1"),
        oo_constant_folding=_one_of(None, True, False),
        oo_dead_code_elimination=_one_of(None, True, False),
        export_compile_stat=_one_of("2", "0", "1"),
        aicore_num=_ANY,
        optimization_switch=_ANY,
    ),
}

# The options of npugraph_ex that Foothill acts on, as torchair names them.
_IN_TORCHAIR = {
    "force_eager": "debug.run_eagerly",
    "clone_input": "debug.aclgraph.clone_input",
    "clone_output": "debug.aclgraph.enable_output_clone",
    "capture_limit": "debug.aclgraph.static_capture_size_limit",
    "use_graph_pool": "aclgraph_config.use_custom_pool",
    **{name: name for name in _PASSES},
}


@dataclasses.dataclass(eq=False)
class Option:
    """What reading an option gives."""

    value: Any

    def __bool__(self) -> bool:
        return bool(self.value)

    def __eq__(self, other: object) -> bool:
        return bool(self.value == (other.value if isinstance(other, Option) else other))


class Config:
    """A whole configuration, or with a prefix one of its groups."""

    KINDS: ClassVar[Mapping[str, Kind]]
    _values: dict[str, Any]
    _prefix: str

    def __init__(self) -> None:
        vars(self).update(_values={name: it.default for name, it in self.KINDS.items()}, _prefix="")

    def __getattr__(self, name: str) -> Any:
        path = vars(self).get("_prefix", "") + name
        if path in self.KINDS:
            return Option(self._values[path])
        if not any(known.startswith(f"{path}.") for known in self.KINDS):
            raise AttributeError(self._unknown(path))
        group = object.__new__(type(self))
        vars(group).update(_values=self._values, _prefix=f"{path}.")
        return group

    def __setattr__(self, name: str, value: Any) -> None:
        path = self._prefix + name
        if (kind := self.KINDS.get(path)) is None:
            raise ValueError(self._unknown(path))
        value = value.value if isinstance(value, Option) else value
        if not kind.accepts(value):
            raise kind.error(f"CompilerConfig: {path} must be {kind.allowed}, but got {value!r}")
        self._values[path] = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and vars(self) == vars(other)

    def _unknown(self, path: str) -> str:
        near = difflib.get_close_matches(path, self.KINDS, 1)
        return f"Invalid option '{path}' of CompilerConfig" + "".join(
            f"; did you mean '{name}'?" for name in near
        )


class NpugraphExConfig(Config):
    KINDS = _NPUGRAPH_EX


class TorchairConfig(Config):
    KINDS = _TORCHAIR


def apply_keywords(config: Config, kwargs: Mapping[str, Any]) -> None:
    """For what `torch.compile` passes to a backend."""
    if kwargs.get("mode") not in (None, "default"):
        raise ValueError(f"Ascend's backends take no mode, but got {kwargs['mode']!r}")
    for name, value in (kwargs.get("options") or {}).items():
        setattr(config, name, value)


def as_npugraph_ex(config: Config) -> NpugraphExConfig:
    """A copy, since each graph may add options of its own."""
    copy = NpugraphExConfig()
    if isinstance(config, NpugraphExConfig):
        copy._values.update(config._values)
        return copy
    values = config._values
    copy._values.update({ours: values[theirs] for ours, theirs in _IN_TORCHAIR.items()})
    copy.reuse_graph_pool_in_same_fx = not values["debug.aclgraph.disable_mempool_reuse_in_same_fx"]
    return copy
