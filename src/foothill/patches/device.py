"""The patches that come with the device, in the order of their application."""

import functools

import torch
from torch.utils import backend_registration

from foothill import _operators, distributed, npu
from foothill.compile import checked_graph, inductor, user_kernels
from foothill.compile.ascend import backends, steps
from foothill.distributed import grad_scaler, rendezvous
from foothill.formats import modules, storage
from foothill.patches import (
    byte_mask_dropout,
    collectives,
    data_parallel,
    exchange,
    fake_tensors,
    flex_attention,
    pinned,
    process,
    tensors,
    traced_strides,
)
from foothill.patches.patch import Install, Wrap, members
from foothill.utils import graph_output

PATCHES = [
    Install(
        "device_name",
        "PyTorch's spare device type is called `npu`.",
        [
            "torch.utils.backend_registration:_privateuse1_backend_name",
            "torch._C._autograd:DeviceType.*",
            "torch._C._profiler:ProfilerActivity.*",
        ],
        functools.partial(backend_registration.rename_privateuse1_backend, "npu"),
    ),
    Install(
        "device_module",
        "PyTorch and programs find the device's functions in `torch.npu`.",
        ["torch:npu"],
        functools.partial(torch._register_device_module, "npu", npu),
    ),
    Install(
        "npu_methods",
        "PyTorch's own generator gives tensors, modules and storages `npu()` and `is_npu`.",
        [
            "torch:Tensor.*npu",
            "torch.nn:Module.npu",
            "torch.nn.utils.rnn:PackedSequence.*npu",
            "torch.storage:_StorageBase.*npu",
            "torch.storage:TypedStorage.*npu",
        ],
        functools.partial(
            backend_registration.generate_methods_for_privateuse1_backend, for_storage=True
        ),
    ),
    Wrap(
        "lazy_modules",
        "An uninitialised parameter refuses every method that is not on PyTorch's list.",
        ["torch.nn.parameter:UninitializedTensorMixin._allowed_methods"],
        tensors.allowing("npu"),
    ),
    Wrap(
        "autograd_engine",
        "A thread for each device would bring a second OpenMP team, and would not survive a fork.",
        ["torch.autograd:Variable._execution_engine"],
        lambda stock: process.CallingThreadEngine(),
    ),
    Wrap(
        "exception_trailer",
        "With the real package, an uncaught exception that has no Ascend code ends in ERR99999.",
        ["sys:excepthook"],
        process.marking_uncoded_exceptions,
    ),
    Wrap(
        "printing",
        "PyTorch's formatter computes in float64, which would meet the chip's rules.",
        ["torch._tensor_str:_tensor_str"],
        tensors.printing_from_the_cpu,
    ),
    # Operators.
    Install(
        "operator_calls",
        "Plain calls skip PyTorch's slow binding, `out=` may be a list, and a gap says so.",
        [*members("torch:ops", "npu atb foothill _dir"), "torch.jit._builtins:_builtin_table"],
        _operators.collect,
    ),
    Install(
        "moved_operators",
        "With the real package, `torch.npu_x` exists only to say that it has moved.",
        ["torch:npu_*"],
        _operators.add_to_torch,
    ),
    Install(
        "byte_mask_dropout",
        "The real package adds this dropout to `torch.nn`.",
        ["torch.nn:DropoutWithByteMask", "torch.nn.functional:dropout_with_byte_mask"],
        byte_mask_dropout.install,
    ),
    Install(
        "flex_attention",
        "PyTorch refuses it on a device that it does not know, and has no autocast rule there.",
        ["torch.nn.attention.flex_attention:_validate_device"],
        flex_attention.install,
    ),
    Install(
        "graph_output",
        "Operators that print or save give no result, so a compiler would drop them.",
        [
            "torch.fx.node:_side_effectful_functions",
            *members("torch.library", "_defs _impls"),
            "torch:ops.foothill_runtime",
        ],
        graph_output.define_operators,
    ),
    Install(
        "data_parallel",
        "PyTorch has these copies between devices only for CUDA. The real package adds them too.",
        members("torch._C", data_parallel.NAMES),
        data_parallel.install,
    ),
    # Races on pinned memory.
    Wrap(
        "pinned_tolist",
        "It reads the tensor without calling an operator.",
        ["torch:Tensor.tolist"],
        lambda stock: pinned.noting_the_read("tolist", stock),
    ),
    Wrap(
        "pinned_numpy",
        "NumPy's reads and writes call no operator.",
        ["torch:Tensor.numpy"],
        pinned.giving_watched_arrays,
    ),
    Wrap(
        "pinned_conversion",
        "NumPy's functions read a tensor through this, into an array that cannot be watched.",
        ["torch:Tensor.__array__"],
        lambda stock: pinned.noting_the_read("numpy", stock),
    ),
    # Storage formats.
    Install(
        "module_formats",
        "Moving a module to the card re-formats its weights, as the options ask.",
        members("torch.nn:Module", "cast_weight npu to"),
        modules.install,
    ),
    Wrap(
        "storage_without_padding",
        "A private format's padding belongs in no host copy, and is in no file.",
        members("torch:UntypedStorage", "cpu _set_from_file"),
        storage.without_padding,
    ),
    Wrap(
        "pickle_without_padding",
        "A file must open in plain PyTorch, which knows nothing of padding, and hold every value.",
        ["torch:Tensor._reduce_ex_internal"],
        storage.saving_no_padding,
    ),
    Wrap(
        "storage_clone",
        "A deep copy keeps its format.",
        ["torch:UntypedStorage.clone"],
        storage.keeping_format,
    ),
    Wrap(
        "freed_deep_copy",
        "PyTorch would fill out the copy of a freed tensor with uninitialised memory.",
        ["torch:Tensor.__deepcopy__", "torch.nn:Parameter.__deepcopy__"],
        storage.copying_as_freed,
    ),
    Install(
        "old_checkpoints",
        "Files of early torch_npu releases name a function that `weights_only` must trust.",
        ["torch._weights_only_unpickler:_marked_safe_globals_set"],
        storage.trust_old_checkpoints,
    ),
    # Other processes and libraries.
    Wrap(
        "loader_workers",
        "The real package starts the device before it starts workers, so no forked one can use it.",
        ["torch.utils.data.dataloader:_MultiProcessingDataLoaderIter.__init__"],
        process.starting_the_device,
    ),
    Install(
        "sending_storages",
        "PyTorch can send only the CPU's and CUDA's storages, and would send a freed tensor.",
        ["multiprocessing.reduction:ForkingPickler._extra_reducers"],
        exchange.register_reducer,
    ),
    Wrap(
        "shared_memory",
        "PyTorch's `share_memory_` leaves a device's storage private, and says nothing.",
        ["torch:UntypedStorage.share_memory_"],
        exchange.sharing_npu_memory,
    ),
    Wrap(
        "dlpack_device",
        "PyTorch looks for the device type under the name that it had before it became `npu`.",
        ["torch:Tensor.__dlpack_device__"],
        exchange.knowing_the_npu,
    ),
    Wrap(
        "dlpack_export",
        "PyTorch would export a tensor whose storage was freed, and the receiver would crash.",
        [
            *members("torch._C", "_to_dlpack _to_dlpack_versioned"),
            "torch:to_dlpack",
            "torch.utils.dlpack:to_dlpack",
        ],
        exchange.refusing_freed_tensors,
    ),
    # torch.distributed.
    Install(
        "hccl_backend",
        "Programs ask for the backend by name, and look for its class in `torch.distributed`.",
        [
            *members("torch.distributed", "Backend.* ProcessGroupHCCL is_hccl_available"),
            "torch.distributed:reinit_process_group",
            "torch.distributed.distributed_c10d:is_hccl_available",
        ],
        distributed.register,
    ),
    Wrap(
        "default_backend",
        "PyTorch leaves a group no usable default backend unless `hccl` was asked for alone.",
        ["torch.distributed.distributed_c10d:_new_process_group_helper"],
        distributed._with_hccl_as_default,
    ),
    Wrap(
        "fresh_store",
        "torchrun's store still holds the addresses of the groups before a restart.",
        ["torch.distributed.distributed_c10d:_new_process_group_helper"],
        rendezvous.with_a_fresh_store,
    ),
    Wrap(
        "interruptible_store",
        "A store that waits for its peers ignores Ctrl-C, and a very long timeout overflows.",
        ["torch.distributed.distributed_c10d:rendezvous"],
        rendezvous.opening_stores_interruptibly,
    ),
    Wrap(
        "gather_arguments",
        "The real package replaces these two with functions that lack `group_dst`.",
        members("torch.distributed", "gather gather_object"),
        collectives.without_group_dst,
    ),
    Wrap(
        "all_gather_gradient",
        "PyTorch differentiates this collective only on the backends that it knows.",
        ["torch.distributed.nn.functional:_AllGatherBase.backward"],
        collectives.scattering_over_hccl,
    ),
    Wrap(
        "sharded_scaler",
        "FSDP's scaler defaults to CUDA and so switches itself off. The real package replaces it.",
        ["torch.distributed.fsdp.sharded_grad_scaler:ShardedGradScaler.__init__"],
        grad_scaler.scaling_on_the_npu,
    ),
    Wrap(
        "sharded_scaler_overflow",
        "On a chip that saturates, gradients that FSDP has offloaded cannot show their overflow.",
        ["torch.distributed.fsdp.sharded_grad_scaler:ShardedGradScaler._unscale_grads_"],
        grad_scaler.heeding_the_overflow_flag,
    ),
    Wrap(
        "synchronize",
        "Synchronising a card also completes the asynchronous collectives on it.",
        ["torch._C:_accelerator_synchronizeDevice"],
        distributed._after_communication,
    ),
    Install(
        "dtensor_random",
        "DTensor skips ahead in a Philox stream, and the npu's generator cannot.",
        ["torch.distributed.tensor._random:OffsetBasedRNGTracker._distribute_region"],
        distributed._register_random_regions,
    ),
    Install(
        "dtensor_operators",
        "DTensor must be told how each operator may be sharded.",
        ["torch.distributed.tensor:DTensor._op_dispatcher"],
        distributed._register_shardings,
    ),
    # Tracing and torch.compile.
    Wrap(
        "fake_tensors",
        "Fake tensors reach no npu kernel, so they would meet none of ATen's rules and strides.",
        ["torch._subclasses.fake_tensor:FakeTensorMode.dispatch"],
        fake_tensors.dispatching_by_the_rules,
    ),
    Wrap(
        "traced_calls",
        "A traced graph must compute as the card does, and a decomposition's steps have no rules.",
        ["torch.fx.experimental.proxy_tensor:proxy_call"],
        fake_tensors.tracing_by_the_rules,
    ),
    Wrap(
        "traced_writes",
        "The functional form of an in-place call would make a permuted tensor contiguous.",
        ["torch._subclasses.functional_tensor:FunctionalTensorMode.__torch_dispatch__"],
        traced_strides.writing_through_contiguous_copies,
    ),
    Wrap(
        "traced_index_fill",
        "It restores the input's strides by an in-place copy, which no functional graph may hold.",
        ["torch._refs:_index_fill"],
        traced_strides.filling_a_contiguous_copy,
        versions=(None, (2, 12)),
    ),
    Wrap(
        "quiet_compilers",
        "The calls that a compiler makes while it traces are not the program's.",
        [
            "torch._dynamo.convert_frame:_compile",
            "torch.export.exported_program:_decompose_exported_program",
        ],
        checked_graph.muted,
    ),
    Wrap(
        "checked_graphs",
        "Compiled code must meet the chip's rules, and reach the report at the program's lines.",
        ["torch._dynamo.output_graph:OutputGraph.call_user_compiler"],
        checked_graph.checking_graphs,
    ),
    Install(
        "dynamo_interface",
        "Dynamo needs an interface for each device that it traces.",
        ["torch._dynamo.device_interface:device_interfaces"],
        inductor.register_interface,
    ),
    Install(
        "random_operators",
        "The compiler merges equal calls, unless a list that it has says that they are random.",
        ["torch._functorch.compile_utils:rand_ops"],
        inductor.register_random_operators,
    ),
    Install(
        "compile_backends",
        "Programs ask for Ascend's backends by name.",
        members("torch._dynamo.backends.registry", "_BACKEND* _COMPILER_FNS"),
        backends.register,
    ),
    Install(
        "graph_steps",
        "The real package adds this for the backend `npugraphs`.",
        ["torch.compiler:npugraph_mark_step_begin"],
        lambda: setattr(torch.compiler, "npugraph_mark_step_begin", steps.mark_step_begin),
    ),
    Install(
        "inductor",
        "The CPU's code generator serves the npu, without the passes that assume a GPU.",
        [
            *members("torch._inductor.graph:GraphLowering", "codegen decide_layout_opt run"),
            *members("torch._inductor.codegen.common", "get_current_backend device_* custom_*"),
        ],
        inductor.register_code_generator,
    ),
    Wrap(
        "inductor_options",
        "The real package gives Inductor one more option.",
        ["torch:_TorchCompileInductorWrapper.apply_options"],
        inductor.without_ascends_choice,
    ),
    Wrap(
        "inductor_eager_graphs",
        "A graph is left as it is where the chip saturates, or Inductor would compile Triton.",
        ["torch._inductor.compile_fx:compile_fx"],
        inductor.unless_it_must_stay_eager,
    ),
    Wrap(
        "traced_triton",
        "Without a GPU, Dynamo would trace into a Triton kernel instead of recording its launch.",
        ["torch._dynamo.variables.builder:VariableBuilder._wrap"],
        user_kernels.seen_by_dynamo,
    ),
    Wrap(
        "triton_writes",
        "PyTorch compiles a Triton kernel to learn which tensors it writes.",
        ["torch._higher_order_ops.triton_kernel_wrap:get_mutated_tensors"],
        user_kernels.with_known_writes,
    ),
    Wrap(
        "compiler_caches",
        "Cached code is right only for the chip and the build of Foothill that it was made with.",
        ["torch._inductor.codecache:FxGraphHashDetails.__init__"],
        inductor.keyed_by_machine,
    ),
]
