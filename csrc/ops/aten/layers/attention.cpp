// scaled_dot_product_attention. The card sends it to its flash attention kernel where it can, and
// otherwise to PyTorch's composition. Here that route only decides which calls are taken, and what
// memory they are counted as.
#include <ATen/Context.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <torch/csrc/autograd/function.h>
#include <torch/library.h>

#include <algorithm>
#include <limits>

#include "chips/rules/layers.h"
#include "ops/framework/aten_rule.h"
#include "ops/framework/buffers.h"
#include "runtime/machine.h"
#include "runtime/memory/one_kernel.h"
#include "runtime/plain_tensor.h"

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

struct AttentionCall {
  const Tensor& query;
  const Tensor& key;
  const Tensor& value;
  const Tensor& mask;
  const Tensor& result;
  bool drops;
  bool is_causal;

  size_t rows() const { return result.numel() / result.size(-1); }
  size_t scores() const { return rows() * key.size(-2); }
  size_t operand_bytes() const { return query.nbytes() + key.nbytes() + value.nbytes(); }
};

// The fused kernel inverts a mask, in full unless it has one of a few shapes. For is_causal it
// makes a triangle of one fixed size.
size_t bytes_of_fused_mask(const AttentionCall& call) {
  const Tensor& mask = call.mask;
  if (!mask.defined()) return call.is_causal ? 2048 * 2048 : 0;
  const bool is_matrix =
      mask.dim() >= 2 && mask.size(-2) == call.query.size(2) && mask.size(-1) == call.key.size(2);
  const bool fits = mask.dim() == 2 ||
                    (mask.dim() == 4 && (mask.size(0) == call.query.size(0) || mask.size(1) == 1));
  return is_matrix && fits ? mask.numel() : call.scores();
}

// Beyond the operands, where the CPU's kernel holds on to those itself.
runtime::memory::OneKernel::CardsUse cards_use(const AttentionCall& call) {
  const auto& [query, key, value, mask, result, drops, is_causal] = call;
  const auto& node = result.grad_fn();
  const bool holds_operands = node == nullptr || node->name().find("Flash") != std::string::npos;
  const size_t dropout_bits = drops ? call.scores() / 8 : 0;
  if (card_fuses(query, key, value, mask)) {
    // Each row's maximum and sum are eight floats each.
    const size_t own = 64 * call.rows() + bytes_of_fused_mask(call) + dropout_bits;
    if (!holds_operands) return {own + call.operand_bytes() + result.nbytes()};
    const bool holds_a_copy = node != nullptr && !query.is_contiguous() && !query.is_alias_of(key);
    return {own + (holds_a_copy ? query.nbytes() : 0)};
  }
  // The composition works in float32, on keys and values that it repeats for every head.
  const size_t width = std::max<size_t>(query.itemsize(), 4);
  const size_t repeated = call.scores() / query.size(-2) * (key.size(-1) + value.size(-1));
  const size_t operands = width * (query.numel() + repeated);
  const size_t held = node != nullptr && holds_operands
                          ? call.operand_bytes() - (query.is_contiguous() ? 0 : query.nbytes())
                          : 0;
  return {.kept = operands - std::min(held, operands) + width * call.scores() * (drops ? 2 : 1) +
                  dropout_bits,
          .passing = width * call.scores()};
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
  const auto attend = [&] {
    return at::native::scaled_dot_product_attention(
               query.contiguous(), key, value, mask.defined() ? OptionalTensor(mask) : std::nullopt,
               dropout_p, is_causal && !mask.defined(), scale, grouped)
        .contiguous();
  };
  using runtime::is_plain;
  if (!is_plain(query) || !is_plain(key) || !is_plain(value) || !is_plain(mask)) return attend();
  runtime::memory::OneKernel memory;
  Tensor result = attend();
  if (result.numel() != 0) {
    memory.stand_for(result,
                     cards_use({query, key, value, mask, result, dropout_p > 0, is_causal}));
  }
  memory.count_results();
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("scaled_dot_product_attention", TORCH_FN(sdpa));
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("scaled_dot_product_attention", TORCH_FN(sdpa));
}

}  // namespace foothill::ops
