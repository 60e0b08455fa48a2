from foothill.optim.adam import NpuFusedAdamW
