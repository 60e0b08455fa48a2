from foothill.optim.classic import NpuFusedAdadelta
