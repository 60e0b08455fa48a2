from torch.utils.dlpack import from_dlpack as _from_dlpack
from torch.utils.dlpack import to_dlpack as _to_dlpack
