from foothill.formats.storage import _rebuild_npu_tensor
