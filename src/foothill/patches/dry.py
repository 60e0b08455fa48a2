"""The patches that `foothill run --dry` adds, and those that `--world` adds to them."""

from foothill.dry import checkpoints, ranks, steps
from foothill.patches.patch import Install, Wrap, members

_OBJECT_COLLECTIVES = (
    "all_gather_object broadcast_object_list gather_object recv_object_list scatter_object_list"
)

PATCHES = [
    Install(
        "counted_steps",
        "The run ends after a number of optimizer steps.",
        members("torch.optim.optimizer", "_global_optimizer_*_hooks"),
        steps.count,
    ),
    Wrap(
        "enrolled_optimizers",
        "Every optimizer must have had its steps by then.",
        ["torch.optim.optimizer:Optimizer.__init__"],
        steps.enrolling,
    ),
    Wrap(
        "saved_tensors",
        "Unknown values must not be saved, and these write to files from native code.",
        [
            "torch:save",
            "torch.serialization:save",
            "safetensors.torch:save_file",
            "safetensors.numpy:save_file",
        ],
        checkpoints.guarding(values=0, target=1),
    ),
    Wrap(
        "saved_arrays",
        "An array may have been computed from placeholders.",
        members("numpy", "save savetxt savez savez_compressed"),
        checkpoints.guarding(values=1, target=0, native=False),
    ),
    Wrap(
        "saved_models",
        "These write many files, or write from native code.",
        [
            "torch.distributed.checkpoint.state_dict_saver:_save_state_dict",
            "torch.export:save",
            "torch.jit:save",
            *members("torch.jit._script", "RecursiveScriptModule.save"),
        ],
        checkpoints.stopping,
    ),
    Wrap(
        "mapped_checkpoints",
        "PyTorch would read each storage before it moves it to the device.",
        ["torch:load", "torch.serialization:load"],
        checkpoints.mapping_the_file,
    ),
    Wrap(
        "distributed_checkpoints",
        "Their reader would do the same.",
        ["torch.distributed.checkpoint.filesystem:FileSystemReader.read_data"],
        checkpoints.skipping_large_items,
    ),
    Wrap(
        "weights_on_the_host",
        "A model at full size would not fit the host on its way to the device.",
        members(
            "torch.nn.init",
            "kaiming_normal_ kaiming_uniform_ normal_ orthogonal_ trunc_normal_ uniform_ "
            "xavier_normal_ xavier_uniform_",
        ),
        checkpoints.sparing_the_host,
    ),
    Wrap(
        "stopped_peers",
        "A rank that has been stopped is no fault of the program's.",
        ["sys:excepthook"],
        ranks.ending_with_the_peers,
    ),
]

ALONE = [
    Wrap(
        "private_store",
        "No other rank will come to the store.",
        ["torch.distributed.distributed_c10d:rendezvous"],
        ranks.in_a_private_store,
    ),
    Wrap(
        "unconnected_gloo",
        "Gloo would wait for its peers.",
        ["torch.distributed.distributed_c10d:ProcessGroupGloo"],
        ranks.without_peers,
    ),
    Wrap(
        "unmonitored_barrier",
        "Only Gloo has this barrier.",
        ["torch.distributed:monitored_barrier"],
        lambda stock: lambda *args, **kwargs: None,
    ),
    Wrap(
        "mirrored_objects",
        "What comes from an absent rank could not be unpickled.",
        [
            *members("torch.distributed", _OBJECT_COLLECTIVES),
            *members("torch.distributed.distributed_c10d", _OBJECT_COLLECTIVES),
        ],
        ranks.mirroring_objects,
    ),
    Wrap(
        "unplanned_loading",
        "Rank 0 would plan what each rank reads.",
        ["torch.distributed.checkpoint.state_dict_loader:_load_state_dict"],
        ranks.planning_alone,
    ),
]
