from foothill.optim.classic import NpuFusedRMSprop
