#include "ops/framework/cache/steps.h"

#include <vector>

#include "kernels/norm/row_norm.h"
#include "ops/framework/rows.h"
#include "ops/framework/scales.h"

namespace foothill::ops::cache {

Tensor rms_normed(const Call& call, const Tensor& x, const Tensor& gamma, double epsilon,
                  double factor) {
  Tensor y = call.empty_like(x);
  if (y.numel() == 0) return y;
  const kernels::RowShape shape = row_shape(x, x.dim() - 1);
  const RowView rows(x, x.dim() - 1);
  std::vector<float> weights = floats_of(gamma, shape.length);
  for (float& weight : weights) weight *= static_cast<float>(factor);
  std::vector<float> rstd(shape.rows);
  kernels::row_norm({.shape = shape, .x = rows.rows(), .addend = {}, .gamma = weights.data()},
                    nullptr, epsilon, {.y = write(y), .sum = {}, .rstd = rstd.data()},
                    torch_threads());
  return y;
}

void Storage::check(const Call& call, const Argument& cache, at::ScalarType plain,
                    const c10::SymInt& heads, const c10::SymInt& head_size) const {
  if (!scale.defined()) {
    call.check(encoding == encoding_of(plain) && cache.scalar_type() == plain, kOpsType, "without ",
               scale.name, ", ", cache.name, " must be ", dtype_name(plain), ", but is ",
               encoding.name());
    call.check(!offset.defined(), kOpsParam, offset.name, " needs ", scale.name);
    return;
  }
  call.check(encoding == kInt8 || encoding.is_float8(), kOpsType, "with ", scale.name, ", ",
             cache.name, " must be int8 or an 8-bit float, but is ", encoding.name());
  require_encoding(call, encoding);
  const c10::SymInt count = scale.sym_numel();
  call.check(count == head_size || count == heads * head_size || count == 1, kOpsParam, scale.name,
             " must have a value for each of the ", head_size, " channels, but got shape ",
             scale.sym_sizes());
  call.check(!offset.defined() || offset.sym_numel() == count, kOpsParam, offset.name,
             " must have as many values as ", scale.name, ", which has ", count);
}

Tensor Storage::encode(const Call& call, const Tensor& values) const {
  if (!scale.defined()) return values.to(encoding.storage);
  Tensor codes = call.empty(values.sizes(), encoding.storage);
  if (codes.numel() == 0) return codes;
  const Tensor x = values.contiguous();
  const int64_t channels = scale.numel();
  const std::vector<float> scales = floats_of(scale, channels);
  const std::vector<float> offsets = floats_of(offset, channels);
  kernels::quantize(read(x), {scales.data(), data_or_null(offsets), channels}, scaling,
                    write_codes(codes, encoding), x.numel(), torch_threads(), rounding);
  return codes;
}

}  // namespace foothill::ops::cache
