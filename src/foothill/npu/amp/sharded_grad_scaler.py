"""FSDP's own scaler serves the npu. It is slow to import, so that waits for its name."""


def __getattr__(name: str) -> type:
    if name != "_ShardedGradScaler":
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    return ShardedGradScaler
