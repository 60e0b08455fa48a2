// The layouts and result sizes of the attention operators for inference, on meta tensors too.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "ops/npu/attention/layout.h"

namespace foothill::ops::attention {

enum class Family {
  kPrompt,    // npu_prompt_flash_attention
  kDecoding,  // npu_incre_flash_attention
  kFused,     // npu_fused_infer_attention_score and its v2, which do the work of both.
};

// Reads only what the `_infer_output` helpers have too.
struct InferenceShape {
  InferenceShape(const Call& call, Family family, const NamedArguments& in)
      : name(in.get<std::string>({"input_layout"})),
        input(name.substr(0, name.find('_'))),
        output(name.substr(name.find('_') + 1)),
        paged(given(in.tensor({"block_table"}))),
        has_rope(given(in.tensor({"query_rope"}))),
        has_log_sum_exp(in.get<bool>({"softmax_lse_flag", "return_softmax_lse"})),
        cache(!paged ? input : Layout(in.required("value").dim() == 3 ? "BSH" : "BNSD")) {
    const Tensor& query = in.required("query");
    const Tensor& value = in.required("value");
    check_layout(call, family);
    if (query.scalar_type() == at::kChar) {
      runtime::not_implemented(c10::str("an int8 query of ", call.op()));
    }
    if (paged && value.dim() == 5) {
      runtime::not_implemented(c10::str("a five-dimensional key and value of ", call.op()));
    }
    call.check_dtype("query", query, {at::kFloat, at::kHalf, at::kBFloat16});
    call.refuse_unless(query.scalar_type() != at::kFloat, kOpsType,
                       "query must be float16 or bfloat16, but got float32");
    dtype = given(in.tensor({"quant_scale2", "quant_scale_out"})) ? at::kChar : query.scalar_type();

    const auto heads = in.get<int64_t>({"num_heads", "num_query_heads"});
    auto key_heads = in.get<int64_t>({"num_key_value_heads"});
    if (key_heads == 0) key_heads = heads;
    call.check(heads > 0, kOpsParam, "the number of query heads must be positive, but got ", heads);
    call.check(key_heads > 0 && heads % key_heads == 0, kOpsParam, "num_key_value_heads (",
               key_heads, ") must divide the number of query heads (", heads, ")");
    q = input.extent(call, "query", query, heads);
    v = cache.extent(call, "value", value, key_heads);

    // The second version can relabel tensors as dtypes that PyTorch lacks.
    for (const std::string_view tensor : {"query", "key", "value", "query_rope", "key_rope"}) {
      const Tensor* found = in.tensor({tensor}).tensor;
      if (found != nullptr) check_own_dtype(in, std::string(tensor), found->scalar_type());
    }
    check_own_dtype(in, "out", dtype);
  }

  c10::SymDimVector output_sizes() const {
    return output.sizes({q.batch, q.heads, q.rows, v.features});
  }
  Layout log_layout() const { return Layout(input.packed() ? "TND" : "BNSD"); }
  c10::SymDimVector log_sizes() const {
    if (!has_log_sum_exp) return {0};
    return log_layout().sizes({q.batch, q.heads, q.rows, 1});
  }
  bool is_decoding(Family family) const {
    return family != Family::kPrompt && !input.packed() && q.rows == 1;
  }
  bool is_plain() const { return name == input.name() && name != "NTD"; }
  bool needs_rope() const { return name == "NTD" || name.ends_with("_BNSD"); }

  const std::string name;
  const Layout input;
  const Layout output;
  const bool paged;
  const bool has_rope;
  const bool has_log_sum_exp;
  const Layout cache;  // If paged, its batch is the blocks.
  at::ScalarType dtype;
  Extent q;
  Extent v;

 private:
  void check_layout(const Call& call, Family family) const {
    // Each family has the first few.
    constexpr std::array<std::string_view, 13> kLayouts = {
        "BSH",       "BSND",    "BNSD",    "BNSD_BSND", "TND",      "BSH_NBSD", "BSND_NBSD",
        "BNSD_NBSD", "TND_NTD", "NTD_TND", "NTD",       "BSH_BNSD", "BSND_BNSD"};
    const c10::ArrayRef<std::string_view> known(kLayouts.data(), family == Family::kDecoding ? 3
                                                                 : family == Family::kPrompt
                                                                     ? 5
                                                                     : kLayouts.size());
    call.check(std::ranges::find(known, name) != known.end(), kOpsParam,
               "input_layout must be one of ", known, ", but got ", name);
  }

  static void check_own_dtype(const NamedArguments& in, const std::string& tensor,
                              at::ScalarType dtype) {
    const std::string argument = tensor + "_dtype";
    const auto own = static_cast<int64_t>(dtype);
    if (in.get<int64_t>({argument}, own) == own) return;
    runtime::not_implemented(
        c10::str("the argument ", argument, " of ", in.op(), ", other than ", dtype_name(dtype)));
  }
};

}  // namespace foothill::ops::attention
