from foothill.profiler.options import supported_activities
from foothill.profiler.results import analyse, tensorboard_trace_handler
from foothill.profiler.session import _KinetoProfile, profile
