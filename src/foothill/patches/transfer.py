"""The patches of `transfer_to_npu`, which point a CUDA program at the npu."""

from foothill.patches.patch import Install, Wrap, members
from foothill.patches.tensors import allowing
from foothill.transfer import cuda_module, distributed, tensors, tools
from foothill.transfer.arguments import redirected, redirected_type

PATCHES = [
    Install(
        "factories",
        "A CUDA device among the arguments means the npu.",
        [*members("torch", tensors.FUNCTIONS), *members("torch.fft", "fftfreq rfftfreq")],
        tensors.redirect_factories,
    ),
    Wrap(
        "device_arguments",
        "The same holds for methods and contexts.",
        [
            *members("torch:Tensor", "to pin_memory new_empty new_empty_strided"),
            *members("torch:Tensor", "new_full new_ones new_tensor new_zeros"),
            *members("torch.nn:Module", "to to_empty"),
            "torch:autocast.__init__",
            "torch.utils._device:DeviceContext.__init__",
        ],
        redirected,
    ),
    Wrap(
        "lazy_to",
        "An uninitialised parameter knows `Tensor.to` by identity, and that has just changed.",
        ["torch.nn.parameter:UninitializedTensorMixin._allowed_methods"],
        allowing("to"),
    ),
    Wrap(
        "built_in_types",
        "Their constructors take a device and cannot be changed, so subclasses stand in.",
        members("torch", "Event Generator"),
        redirected_type,
    ),
    Install(
        "storages",
        "Storages are made on the npu, and checkpoints from a GPU load there.",
        ["torch:UntypedStorage.__new__", "torch.serialization:_package_registry"],
        tensors.redirect_storages,
    ),
    Install(
        "cuda_methods",
        "`cuda()` and `is_cuda` stand for `npu()` and `is_npu`.",
        ["torch:Tensor.*cuda", "torch.nn:Module.cuda", "torch:TypedStorage.is_cuda"],
        tensors.alias_cuda_methods,
    ),
    Install(
        "cuda_module",
        "`torch.cuda` takes on the names of `torch.npu`.",
        [
            "torch.cuda:*",
            "torch.cuda.random:*",
            "torch.cuda.amp:*",
            "torch.cuda.amp.autocast_mode:*",
            "torch.cuda.amp.grad_scaler:*",
            "torch.cuda.amp.common:amp_definitely_not_available",
        ],
        cuda_module.adopt_npu_names,
    ),
    Install(
        "nccl",
        "`nccl` means `hccl`.",
        [
            *members("torch.distributed", distributed.NCCL_FUNCTIONS),
            *members("torch.distributed.distributed_c10d", distributed.NCCL_FUNCTIONS),
            *members("torch.distributed", "ProcessGroupNCCL Backend.default_device_backend_map"),
        ],
        distributed.replace_nccl,
    ),
    Wrap(
        "parallel_wrappers",
        "Groups, meshes and the parallel wrappers take CUDA devices.",
        [
            *members("torch.distributed", "ProcessGroup._get_backend init_device_mesh"),
            *members("torch.distributed.device_mesh", "DeviceMesh.__init__ init_device_mesh"),
            *members("torch.distributed.pipelining", "PipelineStage.__init__ build_stage"),
            "torch.distributed.fsdp:FullyShardedDataParallel.__init__",
            "torch.nn.parallel:DistributedDataParallel.__init__",
        ],
        redirected,
    ),
    Install(
        "profiler",
        "`torch.profiler` stands for `torch_npu.profiler`.",
        members(
            "torch.profiler", "profile schedule tensorboard_trace_handler ProfilerActivity.CUDA"
        ),
        tools.replace_profiler,
    ),
    Wrap(
        "torchscript",
        "TorchScript cannot compile the wrapped factories.",
        members("torch.jit", "script script_method"),
        lambda stock: tools.unchanged,
    ),
    Wrap(
        "no_triton",
        "With `torch.cuda` available, the compiler would choose Triton.",
        ["torch.utils._triton:has_triton"],
        lambda stock: lambda: False,
    ),
    Wrap(
        "gpu_type",
        "Inductor asks which kind of GPU there is.",
        ["torch._inductor.utils:get_gpu_type"],
        lambda stock: lambda: "npu",
    ),
    Wrap(
        "extension_headers",
        "An extension that asks for CUDA's headers must not need CUDA's toolkit.",
        ["torch.utils.cpp_extension:include_paths"],
        redirected,
    ),
]
