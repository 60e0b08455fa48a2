from foothill.optim.combining import (
    get_part_combined_tensor,
    is_combined_tensor_valid,
    npu_combine_tensors,
)
