from foothill.optim.classic import NpuFusedRMSpropTF
