// Attention for inference: npu_prompt_flash_attention, npu_incre_flash_attention, and both versions
// of npu_fused_infer_attention_score with their helpers. None has a backward.
#include <ATen/MemoryOverlap.h>

#include <optional>

#include "chips/fused_capabilities.h"
#include "ops/npu/attention/inference_call.h"
#include "runtime/torch_versions.h"

namespace foothill::ops::attention {
namespace {

using c10::OperatorHandle;
using c10::Stack;

// The arguments named in these two functions are acted on. Any other is not implemented.
void reject_others(const NamedArguments& in) {
  in.accept({"scale", "scale_value", "softmax_scale", "sparse_mode", "pre_tokens", "next_tokens",
             "actual_seq_lengths", "actual_seq_lengths_kv", "actual_seq_qlen", "actual_seq_kvlen",
             "actual_shared_prefix_len", "block_size"});
  // The card does not use the first, and the others bear only on how it computes.
  in.accept({"padding_mask", "inner_precise", "workspace"});
  in.reject_unread();
}

Call start(Family family, const NamedArguments& in) {
  Call call(in.op(), {in.tensor({"query"}),
                      in.tensor({"key"}),
                      in.tensor({"value"}),
                      in.tensor({"query_rope"}),
                      in.tensor({"key_rope"}),
                      in.tensor({"key_shared_prefix"}),
                      in.tensor({"value_shared_prefix"}),
                      in.tensor({"atten_mask"}),
                      in.tensor({"pse_shift"}),
                      in.tensor({"learnable_sink"}),
                      in.tensor({"block_table"}),
                      in.tensor({"query_padding_size"}),
                      in.tensor({"kv_padding_size"}),
                      in.tensor({"antiquant_scale"}),
                      in.tensor({"antiquant_offset"}),
                      in.tensor({"key_antiquant_scale", "dequant_scale_key"}),
                      in.tensor({"key_antiquant_offset", "dequant_offset_key"}),
                      in.tensor({"value_antiquant_scale", "dequant_scale_value"}),
                      in.tensor({"value_antiquant_offset", "dequant_offset_value"}),
                      in.tensor({"quant_scale2", "quant_scale_out"}),
                      in.tensor({"quant_offset2", "quant_offset_out"})});
  call.require(family == Family::kFused ? chips::kFusedInferAttention : chips::kFlashAttention);
  call.require_arithmetic(in.required("query").scalar_type());
  call.choose(Kernels::kAclnnOnly);
  return call;
}

// The checks of any of the operators. Those of lengths, masks and tables wait for real tensors.
struct Inference {
  Inference(Family family, const OperatorHandle& op, Stack& stack)
      : in(op, stack), call(start(family, in)), shape(call, family, in) {
    reject_others(in);
    if (!call.device().is_meta()) real.emplace(call, family, in, shape);
  }

  const NamedArguments in;
  const Call call;
  const InferenceShape shape;
  std::optional<InferenceCall> real;
};

template <Family kFamily>
void attend(const OperatorHandle& op, Stack* stack) {
  const Inference inference(kFamily, op, *stack);
  const auto& [in, call, shape, real] = inference;
  const Tensor output = call.empty(shape.output_sizes(), shape.dtype);
  const Tensor logs =
      kFamily == Family::kFused ? call.empty(shape.log_sizes(), at::kFloat) : Tensor();
  if (real) real->run(output, logs);
  stack->emplace_back(output);
  if (logs.defined()) stack->emplace_back(logs);
}

// Unless it is asked for, softmax_lse is left as it is: servers pass a placeholder of any dtype.
void attend_out(const OperatorHandle& op, Stack* stack) {
  const Inference inference(Family::kFused, op, *stack);
  const auto& [in, call, shape, real] = inference;
  Tensor output = in.required("attention_out");
  Tensor logs = in.required("softmax_lse");
  if (real) {
    const auto out = [&](std::string_view name, Tensor& tensor, c10::SymIntArrayRef sizes,
                         at::ScalarType dtype) {
      return Out(inference.call, name, tensor, C10_AS_INTARRAYREF_SLOW(sizes), dtype);
    };
    Out first = out("attention_out", output, shape.output_sizes(), shape.dtype);
    std::optional<Out> second;
    if (shape.has_log_sum_exp) {
      second.emplace(out("softmax_lse", logs, shape.log_sizes(), at::kFloat));
      at::assert_no_overlap(output, logs);
    }
    real->run(first.dense(), second ? second->dense() : Tensor());
    first.commit();
    if (second) second->commit();
  }
  torch::jit::push(*stack, output, logs);
}

// The kernel needs none.
void workspace(const OperatorHandle& op, Stack* stack) {
  const Inference inference(Family::kFused, op, *stack);
  stack->emplace_back(inference.call.empty({0}, at::kByte));
}

void uninitialised_results(const OperatorHandle& op, Stack* stack) {
  const NamedArguments in(op, *stack);
  const Call call = start(Family::kFused, in);
  const InferenceShape shape(call, Family::kFused, in);
  torch::jit::push(*stack, call.empty(shape.output_sizes(), shape.dtype),
                   call.empty(shape.log_sizes(), at::kFloat));
}

void define_fused(torch::Library& m, const std::string& name, std::string_view arguments,
                  std::string_view shape_arguments) {
  const std::string out = name + ".out";
  define_boxed<attend<Family::kFused>>(m, name, arguments, "(Tensor, Tensor)");
  define_boxed<attend_out>(
      m, out,
      c10::str(arguments,
               ", Tensor? workspace=None, Tensor(a!) attention_out, Tensor(b!) softmax_lse"),
      "(Tensor(a!), Tensor(b!))", torch::autograd::autogradNotImplementedFallback(),
      runtime::tags_of_out_form());
  m.impl(out.c_str(), c10::DispatchKey::ADInplaceOrView,
         torch::autograd::autogradNotImplementedInplaceOrViewFallback());
  define_boxed<workspace>(m, "_" + name + "_get_max_workspace", arguments, "Tensor");
  define_boxed<uninitialised_results>(m, "_" + name + "_infer_output", shape_arguments,
                                      "(Tensor, Tensor)");
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(npu, m) {
  define_boxed<attend<Family::kPrompt>>(
      m, "npu_prompt_flash_attention",
      "Tensor query, Tensor key, Tensor value, *, Tensor? padding_mask=None, "
      "Tensor? atten_mask=None, Tensor? pse_shift=None, int[]? actual_seq_lengths=None, "
      "Tensor? deq_scale1=None, Tensor? quant_scale1=None, Tensor? deq_scale2=None, "
      "Tensor? quant_scale2=None, Tensor? quant_offset2=None, int num_heads=1, "
      "float scale_value=1.0, int pre_tokens=2147483647, int next_tokens=0, "
      "str input_layout=\"BSH\", int num_key_value_heads=0, int[]? actual_seq_lengths_kv=None, "
      "int sparse_mode=0",
      "Tensor");
  define_boxed<attend<Family::kDecoding>>(
      m, "npu_incre_flash_attention",
      "Tensor query, Tensor key, Tensor value, *, Tensor? padding_mask=None, "
      "Tensor? atten_mask=None, Tensor? pse_shift=None, SymInt[]? actual_seq_lengths=None, "
      "Tensor? antiquant_scale=None, Tensor? antiquant_offset=None, Tensor? block_table=None, "
      "Tensor? dequant_scale1=None, Tensor? quant_scale1=None, Tensor? dequant_scale2=None, "
      "Tensor? quant_scale2=None, Tensor? quant_offset2=None, Tensor? kv_padding_size=None, "
      "int num_heads=1, float scale_value=1.0, str input_layout=\"BSH\", "
      "int num_key_value_heads=0, int block_size=0, int inner_precise=1",
      "Tensor");
  define_fused(
      m, "npu_fused_infer_attention_score",
      "Tensor query, Tensor key, Tensor value, *, Tensor? pse_shift=None, "
      "Tensor? atten_mask=None, SymInt[]? actual_seq_lengths=None, "
      "SymInt[]? actual_seq_lengths_kv=None, Tensor? dequant_scale1=None, "
      "Tensor? quant_scale1=None, Tensor? dequant_scale2=None, Tensor? quant_scale2=None, "
      "Tensor? quant_offset2=None, Tensor? antiquant_scale=None, Tensor? antiquant_offset=None, "
      "Tensor? key_antiquant_scale=None, Tensor? key_antiquant_offset=None, "
      "Tensor? value_antiquant_scale=None, Tensor? value_antiquant_offset=None, "
      "Tensor? block_table=None, Tensor? query_padding_size=None, Tensor? kv_padding_size=None, "
      "Tensor? key_shared_prefix=None, Tensor? value_shared_prefix=None, "
      "SymInt[]? actual_shared_prefix_len=None, Tensor? query_rope=None, Tensor? key_rope=None, "
      "Tensor? key_rope_antiquant_scale=None, int num_heads=1, float scale=1.0, "
      "int pre_tokens=2147483647, int next_tokens=2147483647, str input_layout=\"BSH\", "
      "int num_key_value_heads=0, int sparse_mode=0, int inner_precise=0, int block_size=0, "
      "int antiquant_mode=0, int key_antiquant_mode=0, int value_antiquant_mode=0, "
      "bool softmax_lse_flag=False",
      "Tensor query, Tensor value, *, str input_layout=\"BSH\", Tensor? quant_scale2=None, "
      "Tensor? block_table=None, int num_heads=1, int num_key_value_heads=0, "
      "bool softmax_lse_flag=False, Tensor? query_rope=None");
  define_fused(
      m, "npu_fused_infer_attention_score_v2",
      "Tensor query, Tensor key, Tensor value, *, Tensor? query_rope=None, "
      "Tensor? key_rope=None, Tensor? pse_shift=None, Tensor? atten_mask=None, "
      "SymInt[]? actual_seq_qlen=None, SymInt[]? actual_seq_kvlen=None, "
      "Tensor? block_table=None, Tensor? dequant_scale_query=None, "
      "Tensor? dequant_scale_key=None, Tensor? dequant_offset_key=None, "
      "Tensor? dequant_scale_value=None, Tensor? dequant_offset_value=None, "
      "Tensor? dequant_scale_key_rope=None, Tensor? quant_scale_out=None, "
      "Tensor? quant_offset_out=None, Tensor? quant_scale_p=None, Tensor? learnable_sink=None, "
      "int num_query_heads=1, int num_key_value_heads=0, float softmax_scale=1.0, "
      "int pre_tokens=2147483647, int next_tokens=2147483647, str input_layout=\"BSH\", "
      "int sparse_mode=0, int block_size=0, int query_quant_mode=0, int key_quant_mode=0, "
      "int value_quant_mode=0, int inner_precise=0, bool return_softmax_lse=False, "
      "int? query_dtype=None, int? key_dtype=None, int? value_dtype=None, "
      "int? query_rope_dtype=None, int? key_rope_dtype=None, int? key_shared_prefix_dtype=None, "
      "int? value_shared_prefix_dtype=None, int? dequant_scale_query_dtype=None, "
      "int? dequant_scale_key_dtype=None, int? dequant_scale_value_dtype=None, "
      "int? dequant_scale_key_rope_dtype=None, int? out_dtype=None",
      "Tensor query, Tensor value, *, int? query_dtype=None, int? value_dtype=None, "
      "str input_layout=\"BSH\", Tensor? quant_scale_out=None, Tensor? block_table=None, "
      "int num_query_heads=1, int num_key_value_heads=0, bool return_softmax_lse=False, "
      "Tensor? query_rope=None, int? out_dtype=None");
}

}  // namespace foothill::ops::attention
