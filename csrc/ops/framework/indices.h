// Tensors of indices, as the host reads and checks them.
#pragma once

#include <vector>

#include "ops/framework/call.h"

namespace foothill::ops {

using Indices = std::vector<int64_t>;

// The tensor is int32 or int64.
Indices read_indices(const Tensor& tensor);

// The same, and bad input unless each is from `least` to `most`.
Indices read_indices(const Call& call, const Argument& tensor, int64_t least, int64_t most);

// The positions of the keys in rising order, equal keys keeping theirs.
Indices stable_order(const Indices& keys);

}  // namespace foothill::ops
