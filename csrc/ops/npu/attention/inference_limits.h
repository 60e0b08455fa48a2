// The card's limits on attention for inference. Foothill's kernel has none of them.
#pragma once

#include "kernels/attention/attention.h"
#include "ops/npu/attention/inference_shape.h"

namespace foothill::ops::attention {

// Of `attention`, it reads only sizes and sequences.
void check_inference_limits(const Call& call, Family family, const args::Inference& a,
                            const InferenceShape& shape, const kernels::Attention& attention);

}  // namespace foothill::ops::attention
