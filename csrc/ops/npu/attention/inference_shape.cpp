#include "ops/npu/attention/inference_shape.h"

#include <optional>

namespace foothill::ops::attention {
namespace {

// The second version can relabel tensors as dtypes that PyTorch lacks.
void check_own_dtype(const Call& call, std::string_view tensor, std::optional<int64_t> label,
                     at::ScalarType dtype) {
  if (!label || *label == static_cast<int64_t>(dtype)) return;
  runtime::not_implemented(c10::str("the argument ", tensor, "_dtype of ", call.op(),
                                    ", other than ", dtype_name(dtype)));
}

void check_own_dtype(const Call& call, const Argument& tensor, std::optional<int64_t> label) {
  if (!label) return;
  if (tensor.defined()) return check_own_dtype(call, tensor.name, label, tensor.scalar_type());
  runtime::not_implemented(c10::str("the argument ", tensor.name, "_dtype of ", call.op()));
}

}  // namespace

InferenceShape::InferenceShape(const Call& call, const args::Inference& a)
    : name(a.input_layout),
      input(name.substr(0, name.find('_'))),
      output(name.substr(name.find('_') + 1)),
      paged(a.block_table.defined()),
      has_rope(a.query_rope.defined()),
      has_log_sum_exp(a.softmax_lse_flag),
      cache(!paged ? input : Layout(a.value.dim() == 3 ? "BSH" : "BNSD")),
      dtype(a.quant_scale2.defined() ? at::kChar : a.query.scalar_type()) {
  if (a.query.scalar_type() == at::kChar) {
    runtime::not_implemented(c10::str("an int8 query of ", call.op()));
  }
  if (a.value.scalar_type() == at::kInt) {
    runtime::not_implemented(c10::str("an int4 key and value, packed in int32, of ", call.op()));
  }
  if (paged && a.value.dim() == 5) {
    runtime::not_implemented(c10::str("a five-dimensional key and value of ", call.op()));
  }
  const int64_t heads = a.num_heads;
  const int64_t key_heads = a.num_key_value_heads == 0 ? heads : a.num_key_value_heads;
  call.check(heads > 0, kOpsValue, "the number of query heads must be positive, but got ", heads);
  call.check(key_heads > 0 && heads % key_heads == 0, kOpsParam, "num_key_value_heads (", key_heads,
             ") must divide the number of query heads (", heads, ")");
  q = input.extent(call, a.query, heads);
  v = cache.extent(call, a.value, key_heads);

  check_own_dtype(call, a.query, a.query_dtype);
  check_own_dtype(call, a.key, a.key_dtype);
  check_own_dtype(call, a.value, a.value_dtype);
  check_own_dtype(call, a.query_rope, a.query_rope_dtype);
  check_own_dtype(call, a.key_rope, a.key_rope_dtype);
  check_own_dtype(call, "out", a.out_dtype, dtype);
}

c10::SymDimVector InferenceShape::output_sizes() const {
  return output.sizes({q.batch, q.heads, q.rows, v.features});
}

c10::SymDimVector InferenceShape::log_sizes() const {
  if (!has_log_sum_exp) return {0};
  return log_layout().sizes({q.batch, q.heads, q.rows, 1});
}

}  // namespace foothill::ops::attention
