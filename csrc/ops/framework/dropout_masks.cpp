#include "ops/framework/dropout_masks.h"

#include "ops/framework/tensors.h"

namespace foothill::ops {

void check_probability(const Call& call, std::string_view name, double probability) {
  call.check(probability >= 0 && probability <= 1, kOpsValue, name,
             " is a probability, so it has to be between 0 and 1, but got ", probability);
}

Tensor draw_kept(const Call& call, at::IntArrayRef sizes, double keep) {
  const Tensor flags = call.empty(sizes, at::kBool);
  return keep == 1 ? flags.fill_(true) : flags.bernoulli_(keep);
}

Tensor apply_dropout(const Call& call, const Tensor& x, const Tensor& flags, double keep) {
  const Tensor factors = call.empty(x.sizes(), at::kFloat).copy_(flags);
  return rounded_like(factors.mul_(keep == 0 ? 0 : 1 / keep).mul_(x), x);
}

void check_byte_mask(const Call& call, const Argument& mask, const Tensor& x) {
  call.check_dtype(mask, {at::kByte});
  call.check(mask.sym_numel() >= x.sym_numel(), kOpsParam, mask.name,
             " must have a byte for each of ", x.sym_numel(), " elements, but has ",
             mask.sym_numel());
}

Tensor read_byte_mask(const Tensor& mask, const Tensor& x) {
  return mask.flatten().slice(0, 0, x.numel()).ne(0).view(x.sizes());
}

}  // namespace foothill::ops
