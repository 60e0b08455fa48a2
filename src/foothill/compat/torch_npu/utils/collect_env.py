from foothill.npu.utils import get_cann_version
