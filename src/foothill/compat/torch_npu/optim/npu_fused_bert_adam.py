from foothill.optim.adam import NpuFusedBertAdam
