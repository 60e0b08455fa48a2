from foothill.optim.base import NpuFusedOptimizerBase
