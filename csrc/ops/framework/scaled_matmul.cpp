#include "ops/framework/scaled_matmul.h"

#include <ATen/ExpandUtils.h>

#include <algorithm>
#include <utility>

#include "kernels/qgemm/matmul.h"
#include "ops/framework/bounds.h"

namespace foothill::ops {
namespace {

c10::SymIntArrayRef batch_sizes(const Tensor& matrices, int64_t trailing = 2) {
  return matrices.sym_sizes().slice(0, matrices.dim() - trailing);
}

// Also checks that both are matrices, which everything after it relies on.
bool is_packed_along_m(const Call& call, const ScaledOperand& x1, const ScaledOperand& x2) {
  product_batch(call, x1.codes, x2.codes);
  const Tensor& codes = x1.codes;
  return x1.encoding.bits() == 4 && codes.sym_stride(-2) == 1 && codes.sym_stride(-1) != 1;
}

}  // namespace

Encoding weight_encoding(const Call& call, const Argument& weight, std::string_view number_name,
                         std::optional<int64_t> number) {
  constexpr Encoding kPackedFloat4{at::kFloat, Code::kE2M1};
  const bool packs_float4 = weight.scalar_type() == at::kFloat &&
                            (!number || encoding_named(call, number_name, *number).is(Code::kE2M1));
  const Encoding encoding =
      packs_float4 ? kPackedFloat4 : encoding_in(call, weight, number_name, number);
  if (!packs_float4 && !encoding.is(Code::kInt4)) {
    return operand_encoding(call, weight, number_name, number);
  }
  require_encoding(call, encoding);
  return encoding;
}

c10::SymDimVector product_batch(const Call& call, const Argument& x1, const Argument& x2) {
  check_least_rank(call, x1, 2);
  check_least_rank(call, x2, 2);
  for (int64_t axis = -3; axis >= -std::min(x1.dim(), x2.dim()); --axis) {
    call.check(
        x1.sym_size(axis) == x2.sym_size(axis) || x1.sym_size(axis) == 1 || x2.sym_size(axis) == 1,
        kOpsParam, "the batches of ", x1.name, " and ", x2.name, ", ", batch_sizes(x1), " and ",
        batch_sizes(x2), ", do not broadcast");
  }
  return at::infer_size_symdimvector(batch_sizes(x1), batch_sizes(x2));
}

int64_t broadcast_index(const Tensor& matrices, const Tensor& result, int64_t index) {
  int64_t own = 0;
  for (int64_t axis = -3, step = 1; axis >= -matrices.dim(); step *= matrices.size(axis--)) {
    own += index % result.size(axis) % matrices.size(axis) * step;
    index /= result.size(axis);
  }
  return own;
}

ScaledMatmul::ScaledMatmul(const Call& call, ScaledOperand x1, ScaledOperand x2,
                           at::IntArrayRef group_sizes)
    : call_(call),
      x1_(std::move(x1)),
      x2_(std::move(x2)),
      packed_along_m_(is_packed_along_m(call, x1_, x2_)),
      k_(x1_.codes.sym_size(-1) * (packed_along_m_ ? 1 : x1_.encoding.values_per_element())),
      weight_(call, x2_.codes, x2_.encoding, k_),
      sizes_(product_batch(call, x1_.codes, x2_.codes)) {
  const auto is_size = [](int64_t size) { return size >= 0 && size <= INT32_MAX; };
  call.check(
      group_sizes.empty() || (group_sizes.size() == 3 && std::ranges::all_of(group_sizes, is_size)),
      kOpsParam, "group_sizes must be three sizes from 0 to 2^31 - 1, but got ", group_sizes);
  const auto group = [&](size_t index) { return group_sizes.empty() ? 0 : group_sizes[index]; };
  const c10::SymInt m =
      x1_.codes.sym_size(-2) * (packed_along_m_ ? x1_.encoding.values_per_element() : 1);
  sizes_.append({m, weight_.n()});
  left_ = check_scale(x1_, -1, m, group(0), group(2));
  right_ = check_scale(x2_, -2, weight_.n(), group(1), group(2));
}

ScaledMatmul::Sharing ScaledMatmul::check_scale(const ScaledOperand& x, int64_t k_axis,
                                                const c10::SymInt& outer, int64_t group_outer,
                                                int64_t group_k) const {
  const Argument& scale = x.scale;
  Sharing all{outer.max(1), k_.max(1)};
  if (!scale.defined()) return all;
  if (!x.microscaled) call_.check_dtype(scale, {at::kFloat, at::kHalf, at::kBFloat16, at::kLong});
  if (scale.dim() < 2 && !x.microscaled) {
    if (scale.dim() == 1 && scale.sym_size(0) == 1) return all;
    call_.check_shape(scale, {outer});
    return {1, all.depth};
  }

  // The MX scales of a single matrix may also come with their pairs flattened.
  const int64_t trailing = x.microscaled && scale.dim() != 2 ? 3 : 2;
  call_.check(scale.dim() >= trailing, kOpsParam, scale.name,
              " must have 3 or more dimensions to hold MX scales, but has shape ",
              scale.sym_sizes());
  const auto infer = [&](int64_t given, const c10::SymInt& size, int64_t axis) -> c10::SymInt {
    if (given != 0) return given;
    if (x.microscaled) return axis == k_axis ? kMxBlock : 1;
    return (size / scale.sym_size(axis).max(1)).max(1);
  };
  Sharing sharing{infer(group_outer, outer, -3 - k_axis), infer(group_k, k_, k_axis)};
  const c10::SymInt rows = (outer + sharing.outer - 1) / sharing.outer;
  c10::SymInt depths = (k_ + sharing.depth - 1) / sharing.depth;
  if (x.microscaled) depths = (depths + 1) / 2 * (trailing == 2 ? 2 : 1);

  c10::SymDimVector shape(batch_sizes(x.codes, scale.dim() == trailing ? x.codes.dim() : 2));
  shape.append({k_axis == -1 ? rows : depths, k_axis == -1 ? depths : rows});
  if (trailing == 3) shape.push_back(2);
  call_.check_shape(scale, shape);
  return sharing;
}

// Float32, with an axis for the blocks of rows and one for those of columns.
Tensor ScaledMatmul::scales_of(const ScaledOperand& x, int64_t k_axis) const {
  if (!x.scale.defined()) return call_.empty({1, 1}, at::kFloat).fill_(1);
  Tensor values = scale_values(call_, x.scale);
  if (values.dim() == 1) return values.unsqueeze(k_axis);
  return x.microscaled && values.dim() > 2 ? unpaired(values, k_axis) : values;
}

Tensor ScaledMatmul::scaled_left() const {
  const Tensor values = packed_along_m_
                            ? decoded(call_, x1_.codes.mT(), x1_.encoding).mT().contiguous()
                            : decoded(call_, x1_.codes, x1_.encoding);
  const Tensor by_row = spread(scales_of(x1_, -1), -2, left_.outer.expect_int(), values.size(-2));
  return values.mul_(spread(by_row, -1, left_.depth.expect_int(), k_));
}

Tensor ScaledMatmul::product() const {
  Tensor y = call_.empty(sizes_, at::kFloat);
  if (call_.is_meta() || y.numel() == 0) return y;
  if (k_ == 0) return y.zero_();
  const Tensor left = scaled_left();
  const int64_t n = y.size(-1);
  const int64_t k = left.size(-1);
  const Tensor scales = spread(scales_of(x2_, -2), -1, right_.outer.expect_int(), n).contiguous();
  const auto packed = weight_.packed(QuantizedWeight::Use::kWeightOnly);
  // With one weight, the batches are just more rows.
  const int64_t m = x2_.codes.dim() == 2 ? y.numel() / n : y.size(-2);
  for (int64_t batch = 0; batch < y.numel() / (m * n); ++batch) {
    kernels::weight_only_matmul(
        {.m = m,
         .k = k,
         .n = n,
         .x = {read(left) + broadcast_index(left, y, batch) * m * k, k},
         .packed_weight = packed->matrix(broadcast_index(x2_.codes, y, batch)),
         .code = x2_.encoding.quantized_code(),
         .group_size = std::min(right_.depth.expect_int(), k),
         .scale = read(scales) + broadcast_index(scales, y, batch) * scales.size(-2) * n,
         .offset = {},
         .bias = {},
         .output = write(y) + batch * m * n},
        torch_threads());
  }
  return y;
}

}  // namespace foothill::ops
