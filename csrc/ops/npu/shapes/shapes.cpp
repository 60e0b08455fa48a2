// Contiguous copies of a whole tensor in another shape.
#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>

#include "ops/npu/shapes/operators.h"

namespace foothill::ops::shapes {
namespace {

Tensor copied(const Tensor& view) {
  return view.clone(at::MemoryFormat::Contiguous);
}

}  // namespace

Tensor transpose(const Call& /*call*/, const args::Transpose& a) {
  return copied(a.self.permute(a.perm));
}

Tensor confusion_transpose(const Call& /*call*/, const args::ConfusionTranspose& a) {
  return a.transpose_first ? copied(a.self.permute(a.perm)).view(a.shape)
                           : copied(a.self.reshape(a.shape).permute(a.perm));
}

Tensor broadcast(const Call& /*call*/, const args::Broadcast& a) {
  return copied(a.self.expand(a.size));
}

Tensor pad(const Call& call, const args::Pad& a) {
  c10::DimVector paddings(a.paddings.begin(), a.paddings.end());
  paddings.resize(2 * a.input.dim());
  call.check(std::ranges::all_of(paddings, [](int64_t amount) { return amount >= 0; }), kOpsValue,
             "paddings cannot be negative, but got ", at::IntArrayRef(paddings));
  c10::DimVector last_first;
  for (int64_t dim = a.input.dim() - 1; dim >= 0; --dim) {
    last_first.append({paddings[2 * dim], paddings[2 * dim + 1]});
  }
  return at::constant_pad_nd(a.input, last_first).contiguous();
}

}  // namespace foothill::ops::shapes
