// Contiguous copies of a whole tensor in another shape.
#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>
#include <numeric>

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

// Its transpose_first is the opposite of the forward call's.
Tensor confusion_transpose_backward(const Call& call, const args::ConfusionTransposeBackward& a) {
  const auto undone = [&](const Tensor& x) {
    c10::DimVector axes(a.perm.size());
    std::iota(axes.begin(), axes.end(), 0);
    call.check(std::ssize(axes) == x.dim(), kOpsParam, "perm must have ", x.dim(),
               " entries, but got ", at::IntArrayRef(a.perm));
    return copied(x.movedim(axes, a.perm));
  };
  if (a.transpose_first) return undone(a.grad).view_symint(a.shape);
  const Tensor permuted = call.empty(a.shape, a.grad.scalar_type()).permute(a.perm);
  return undone(a.grad.reshape_symint(permuted.sym_sizes()));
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

Tensor stride_add(const Call& call, const args::StrideAdd& a) {
  constexpr int64_t kBlock = 16;  // The channels in one step along C1 of NC1HWC0.
  call.check(a.self.dim() >= 2 && a.other.dim() == a.self.dim(), kOpsParam,
             "self and other must be [N, C, ...], but have shapes ", a.self.sym_sizes(), " and ",
             a.other.sym_sizes());
  c10::SymDimVector sizes(a.self.sym_sizes());
  sizes[1] = a.other.sym_size(1);
  call.check_like(a.other, sizes, a.self.scalar_type());
  const auto blocks_of = [&](const Argument& x, const at::Scalar& offset) {
    const c10::SymInt blocks = (x.sym_size(1) + (kBlock - 1)) / kBlock;
    call.check(offset.isIntegral(false) && a.c1_len.isIntegral(false) && offset.toLong() >= 0 &&
                   a.c1_len.toLong() >= 0 && blocks - offset.toLong() >= a.c1_len.toLong(),
               kOpsValue, x.name, " has ", blocks, " blocks of 16 channels, but ", a.c1_len,
               " are wanted from block ", offset, " on");
    return x.slice(1, kBlock * offset.toLong(), kBlock * (offset.toLong() + a.c1_len.toLong()));
  };
  const Tensor terms[] = {blocks_of(a.self, a.offset1), blocks_of(a.other, a.offset2)};
  sizes[1] = kBlock * a.c1_len.toLong();
  Tensor sum = a.self.new_zeros_symint(sizes);
  for (const Tensor& term : terms) sum.narrow_symint(1, 0, term.sym_size(1)).add_(term);
  return sum;
}

}  // namespace foothill::ops::shapes
