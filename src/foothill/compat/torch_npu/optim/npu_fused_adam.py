from foothill.optim.adam import NpuFusedAdam
