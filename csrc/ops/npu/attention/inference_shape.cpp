#include "ops/npu/attention/inference_shape.h"

#include <optional>

#include "ops/framework/buffers.h"

namespace foothill::ops::attention {
namespace {

constexpr int64_t kMostFeatures = int64_t{1} << 40;  // Unpacking so many cannot overflow.

bool is_float_or_code(const Encoding& encoding) {
  if (!encoding.code) return is_kernel_float(encoding.storage);
  return !encoding.is(Code::kUInt8) && !encoding.is(Code::kInt32);
}

Encoding encoding_of_query(const Call& call, const args::Inference& a) {
  const Encoding encoding = encoding_in(call, a.query, "query_dtype", a.query_dtype);
  const bool fits = encoding.code ? encoding == kInt8 || encoding.is_float8()
                                  : encoding.storage == a.query.scalar_type();
  call.check(fits, kOpsType, "query must hold floats of its own dtype, int8 or float8, but got ",
             encoding.name());
  require_encoding(call, encoding);
  return encoding;
}

Encoding encoding_of_result(const Call& call, const args::Inference& a, const Encoding& query) {
  const bool quantises = a.quant_scale2.defined();
  const Encoding usual =
      quantises     ? kInt8
      : !query.code ? query
                    : encoding_of(a.query_rope.defined() ? a.query_rope.scalar_type() : at::kHalf);
  const Encoding result = a.out_dtype ? encoding_named(call, "out_dtype", *a.out_dtype) : usual;
  const bool fits = quantises    ? result == kInt8 || result.is_float8()
                    : query.code ? is_kernel_float(result.storage)
                                 : result == usual;
  call.check(fits, kOpsType, "the output cannot be ", result.name(), " with a query in ",
             query.name(), quantises ? " and " : " and no ", a.quant_scale2.name);
  require_encoding(call, result);
  return result;
}

}  // namespace

Encoding encoding_of_cache(const Call& call, const Argument& tensor, std::string_view label_name,
                           std::optional<int64_t> label) {
  Encoding encoding = encoding_in(call, tensor, label_name, label);
  if (encoding.is(Code::kInt32)) encoding = kPackedInt4;
  call.check(is_float_or_code(encoding) && (encoding.code || encoding.storage == tensor.dtype()),
             kOpsType, tensor.name,
             " must hold floats of its own dtype, int8, int4, float8 or float4, but got ",
             encoding.name());
  return encoding;
}

InferenceShape::InferenceShape(const Call& call, const args::Inference& a)
    : name(a.input_layout),
      input(name.substr(0, name.find('_'))),
      output(name.substr(name.find('_') + 1)),
      paged(a.block_table.defined()),
      fractal(paged && a.value.dim() == 5),
      has_rope(a.query_rope.defined()),
      has_log_sum_exp(a.softmax_lse_flag),
      cache(!paged ? input : Layout(a.value.dim() == 3 ? "BSH" : "BNSD")),
      query(encoding_of_query(call, a)),
      value(encoding_of_cache(call, a.value, "value_dtype", a.value_dtype)),
      result(encoding_of_result(call, a, query)) {
  const int64_t heads = a.num_heads;
  const int64_t key_heads = a.num_key_value_heads == 0 ? heads : a.num_key_value_heads;
  call.check(heads > 0, kOpsValue, "the number of query heads must be positive, but got ", heads);
  call.check(key_heads > 0 && heads % key_heads == 0, kOpsParam, "num_key_value_heads (", key_heads,
             ") must divide the number of query heads (", heads, ")");
  q = input.extent(call, a.query, heads);
  v = cache_extent(call, a.value, key_heads, value);
}

Extent InferenceShape::cache_extent(const Call& call, const Argument& tensor, int64_t heads,
                                    const Encoding& encoding) const {
  const int64_t packing = encoding.values_per_element();
  if (!fractal) {
    Extent extent = cache.extent(call, tensor, heads);
    call.check(extent.features < kMostFeatures, kOpsParam, "the head size of ", tensor.name,
               " is too large in shape ", tensor.sym_sizes());
    extent.features *= packing;
    return extent;
  }
  const bool has_rank = tensor.dim() == 5;
  const int64_t strips = has_rank ? concrete(tensor.sym_size(2)) : 0;
  const int64_t width = has_rank ? concrete(tensor.sym_size(4)) : 0;
  call.check(strips > 0 && width > 0 && width < kMostFeatures / strips &&
                 width * packing % kernels::kMaxLanes == 0 && tensor.sym_size(1) == heads,
             kOpsParam, tensor.name, " must have shape [blocks, ", heads,
             ", head size / width, block_size, width], where width holds a multiple of 16 values, ",
             "but got ", tensor.sym_sizes());
  return {tensor.sym_size(0), heads, tensor.sym_size(3), strips * width * packing};
}

c10::SymDimVector InferenceShape::output_sizes() const {
  return output.sizes({q.batch, q.heads, q.rows, v.features});
}

c10::SymDimVector InferenceShape::log_sizes() const {
  if (!has_log_sum_exp) return {0};
  return log_layout().sizes({q.batch, q.heads, q.rows, 1});
}

}  // namespace foothill::ops::attention
