from foothill.utils.host import reset_thread_affinity as _reset_thread_affinity
from foothill.utils.host import set_thread_affinity as _set_thread_affinity
