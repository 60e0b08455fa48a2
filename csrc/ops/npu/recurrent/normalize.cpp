// Normalisation of padded sequences, composed from ATen in float32.
#include <ATen/TensorOperators.h>
#include <ATen/ops/std_mean.h>

#include "ops/framework/indices.h"
#include "ops/npu/recurrent/operators.h"

namespace foothill::ops::recurrent {

Tensor normalize_batch(const Call& call, const args::NormalizeBatch& a) {
  call.check(a.self.dim() == 3, kOpsParam, "self must be [N, C, T], but got shape ",
             a.self.sym_sizes());
  call.check_shape(a.seq_len, {a.self.sym_size(0)});
  Tensor result = call.empty_like(a.self);
  if (call.is_meta() || result.numel() == 0) return result;

  const Indices lengths = read_indices(call, a.seq_len, 1, a.self.size(2));
  const Indices axes = a.normalize_type == 0 ? Indices{1} : Indices{0, 1};
  for (int64_t i = 0; i < std::ssize(lengths); ++i) {
    const Tensor x = a.self[i].to(at::kFloat);
    const auto [deviation, mean] = at::std_mean(x.narrow(1, 0, lengths[i]), at::IntArrayRef(axes),
                                                /*unbiased=*/true, /*keepdim=*/true);
    result[i].copy_((x - mean) / (deviation + 1e-5));
  }
  return result;
}

}  // namespace foothill::ops::recurrent
