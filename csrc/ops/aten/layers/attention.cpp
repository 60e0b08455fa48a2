// scaled_dot_product_attention. The card sends it to its flash attention kernel where it can, and
// otherwise to PyTorch's composition. Here that route only decides which calls are taken.
#include <ATen/Context.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <torch/library.h>

#include <limits>

#include "chips/rules/layers.h"
#include "ops/framework/aten_rule.h"
#include "ops/framework/buffers.h"
#include "runtime/machine.h"

namespace foothill::ops {
namespace {

constexpr chips::Capability kFusedSdpa{
    "scaled_dot_product_attention as one kernel",
    chips::kFromA2 | chips::k310B,
    {chips::Evidence::kSource, "ScaledDotProductAttentionKernelNpuOpApi.cpp"}};

bool card_fuses(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask) {
  if (!runtime::supports(kFusedSdpa) || !is_kernel_float(query.scalar_type()) ||
      (mask.defined() && mask.scalar_type() != at::kBool)) {
    return false;
  }
  const bool compatible = runtime::uses_compatible_impl();
  const at::Context& context = at::globalContext();
  if (compatible && context.userEnabledMathSDP() && !context.userEnabledFlashSDP()) return false;
  for (const Tensor* each : {&query, &key, &value}) {
    if (each->is_nested() || each->dim() != 4 || (compatible && each->sym_size(3) > 256) ||
        (query.scalar_type() == at::kFloat && each->sym_size(3) % 4 != 0)) {
      return false;
    }
  }
  const c10::SymInt heads = query.sym_size(1);
  const c10::SymInt key_heads = key.sym_size(1);
  return query.sym_size(3) <= 512 && heads <= 2048 && key_heads > 0 && key_heads <= heads &&
         heads % key_heads == 0;
}

void fused_sdpa_rule(std::string_view op, const AtenArguments& arguments) {
  const Tensor query = arguments.tensor("query");
  const Tensor key = arguments.tensor("key");
  const Tensor value = arguments.tensor("value");
  const Call call = arguments.call(op);
  if (!call.has_known_sizes() || !card_fuses(query, key, value, arguments.tensor("attn_mask"))) {
    return;
  }
  call.record(chips::rules::kSdpaKernelIsUndocumented);
  call.refuse_unless(key.size(0) == query.size(0) && value.size(0) == query.size(0),
                     chips::rules::kSdpaOneBatchSize, query.size(0), ", ", key.size(0), " and ",
                     value.size(0));
  call.refuse_unless(value.size(3) <= key.size(3), chips::rules::kSdpaValueHeadSize, value.size(3),
                     " for keys of ", key.size(3));
}

const dispatch::RuleFor kFusedSdpaRule{"scaled_dot_product_attention", aten_rule<fused_sdpa_rule>};

// Lenient mode goes on with both, and few of PyTorch's paths take both.
Tensor with_causal_triangle(const Tensor& mask, const Tensor& query, const Tensor& key) {
  const Tensor future =
      at::ones_symint({query.sym_size(-2), key.sym_size(-2)}, mask.options().dtype(at::kBool))
          .triu(1);
  const bool additive = mask.is_floating_point();
  return mask.masked_fill(future, additive ? -std::numeric_limits<double>::infinity() : 0);
}

Tensor sdpa(const Tensor& query, const Tensor& key, const Tensor& value,
            const OptionalTensor& attn_mask, double dropout_p, bool is_causal,
            std::optional<double> scale, bool enable_gqa) {
  if (query.is_nested() || key.is_nested() || value.is_nested()) {
    return at::native::scaled_dot_product_attention(query, key, value, attn_mask, dropout_p,
                                                    is_causal, scale, enable_gqa);
  }
  Tensor mask = or_undefined(attn_mask);
  if (is_causal && mask.defined()) mask = with_causal_triangle(mask, query, key);
  // The card's kernel groups heads unasked. Equal heads come first, to spare a tracer the guards.
  const bool grouped =
      enable_gqa || (query.dim() == 4 && key.dim() == 4 && query.sym_size(1) != key.sym_size(1) &&
                     card_fuses(query, key, value, mask));
  // The fused result is laid out as the query. Copying that, and not the result, leaves backward
  // one tensor fewer to keep.
  return at::native::scaled_dot_product_attention(
             query.contiguous(), key, value, mask.defined() ? OptionalTensor(mask) : std::nullopt,
             dropout_p, is_causal && !mask.defined(), scale, grouped)
      .contiguous();
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("scaled_dot_product_attention", TORCH_FN(sdpa));
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("scaled_dot_product_attention", TORCH_FN(sdpa));
}

}  // namespace foothill::ops
