from foothill.optim.classic import NpuFusedSGD
