from foothill.optim.adam import NpuFusedLamb
