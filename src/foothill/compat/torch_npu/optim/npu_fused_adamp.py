from foothill.optim.adam import NpuFusedAdamP
