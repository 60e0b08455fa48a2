from typing import Any

import torch
from torch.distributed import ProcessGroup

from foothill.optim.base import Parameters


class _DistributedMuon(torch.optim.Muon):
    """PyTorch's Muon. A sharded weight's own mesh does the communication of `process_group`."""

    def __init__(
        self,
        params: Parameters,
        *args: Any,
        process_group: ProcessGroup | None = None,
        **options: Any,
    ) -> None:
        super().__init__(params, *args, **options)
