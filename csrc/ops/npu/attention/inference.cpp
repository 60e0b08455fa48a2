// Attention for inference: npu_prompt_flash_attention, npu_incre_flash_attention, and both versions
// of npu_fused_infer_attention_score with their helpers. None has a backward.
#include <optional>

#include "ops/framework/out.h"
#include "ops/npu/attention/inference_call.h"
#include "ops/npu/attention/operators.h"

namespace foothill::ops::attention {
namespace {

Tensor flash_attention(const Call& call, Family family, const args::Inference& a) {
  InferenceCall inference(call, family, a);
  Tensor output = call.empty(inference.shape().output_sizes(), inference.shape().dtype);
  if (!call.is_meta()) inference.run(output, Tensor());
  return output;
}

TwoTensors empty_results(const Call& call, const InferenceShape& shape) {
  return {call.empty(shape.output_sizes(), shape.dtype), call.empty(shape.log_sizes(), at::kFloat)};
}

void resize_meta_out(const Call& call, const Argument& out, c10::SymIntArrayRef sizes,
                     at::ScalarType dtype) {
  call.check_dtype(out, {dtype});
  if (out.sym_sizes() != sizes) out.resize__symint(sizes);
}

}  // namespace

Tensor prompt_flash_attention(const Call& call, const args::Inference& a) {
  return flash_attention(call, Family::kPrompt, a);
}

Tensor incre_flash_attention(const Call& call, const args::Inference& a) {
  return flash_attention(call, Family::kDecoding, a);
}

TwoTensors fused_infer_attention_score(const Call& call, const args::Inference& a) {
  InferenceCall inference(call, Family::kFused, a);
  TwoTensors results = empty_results(call, inference.shape());
  if (!call.is_meta()) inference.run(std::get<0>(results), std::get<1>(results));
  return results;
}

// Unless it is asked for, softmax_lse is left as it is: servers pass a placeholder of any dtype.
void fused_infer_attention_score_out(const Call& call, const args::Inference& a) {
  InferenceCall inference(call, Family::kFused, a);
  const InferenceShape& shape = inference.shape();
  const c10::SymDimVector output_sizes = shape.output_sizes();
  const c10::SymDimVector log_sizes = shape.log_sizes();
  if (call.is_meta()) {
    resize_meta_out(call, a.attention_out, output_sizes, shape.dtype);
    if (shape.has_log_sum_exp) resize_meta_out(call, a.softmax_lse, log_sizes, at::kFloat);
    return;
  }
  Tensor output_target = a.attention_out;
  Tensor log_target = a.softmax_lse;
  Out output(call, a.attention_out.name, output_target, C10_AS_INTARRAYREF_SLOW(output_sizes),
             shape.dtype);
  std::optional<Out> logs;
  if (shape.has_log_sum_exp) {
    logs.emplace(call, a.softmax_lse.name, log_target, C10_AS_INTARRAYREF_SLOW(log_sizes),
                 at::kFloat);
  }
  inference.run(output.dense(), logs ? logs->dense() : Tensor());
  output.commit();
  if (logs) logs->commit();
}

// The kernel needs none, so this only checks the call.
Tensor fused_infer_attention_score_get_max_workspace(const Call& call, const args::Inference& a) {
  const InferenceCall checked(call, Family::kFused, a);
  return call.empty({0}, at::kByte);
}

TwoTensors fused_infer_attention_score_infer_output(const Call& call, const args::Inference& a) {
  return empty_results(call, InferenceShape(call, a));
}

}  // namespace foothill::ops::attention
