"""The vendor's runtime. Only the chip's name works; the rest is in `gap_names.txt`."""

import torch_npu as _torch_npu

from foothill._C import chip_name as get_soc_name
