from foothill.profiler.options import schedule as Schedule
from torch.profiler import ProfilerAction
