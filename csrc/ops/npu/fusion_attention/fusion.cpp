// npu_fusion_attention, the attention of training, and its gradient.
//
// Their schemas cannot carry every dropout pattern from one to the other. The gradient has no
// dropout_mask, and a compiled graph would freeze an integer seed. Those two cases go to twins in
// the foothill namespace, which have the missing arguments and run the same functions.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randint.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <algorithm>
#include <limits>
#include <mutex>

#include "ops/framework/buffers.h"
#include "ops/npu/fusion_attention/fusion_call.h"
#include "ops/npu/fusion_attention/operators.h"
#include "runtime/device/generator.h"

namespace foothill::ops::fusion_attention {
namespace {

constexpr int64_t kSeeds = int64_t{1} << 62;  // 0 is not one: it asks for a seed to be drawn.

int64_t draw_seed(c10::Device device) {
  at::Generator generator = runtime::cpu_generator_of(runtime::default_generator(device.index()));
  const std::scoped_lock lock(generator.mutex());
  return 1 + static_cast<int64_t>(generator.get<at::CPUGeneratorImpl>()->random64() % kSeeds);
}

int64_t given_seed(const Call& call, const args::FusionAttention& a) {
  return a.seed_tensor.defined() && !call.is_meta() ? a.seed_tensor.item<int64_t>() : a.seed;
}

bool is_being_traced() {
  using c10::impl::TorchDispatchModeKey;
  using c10::impl::TorchDispatchModeTLS;
  return TorchDispatchModeTLS::get_mode(TorchDispatchModeKey::PROXY) ||
         TorchDispatchModeTLS::get_mode(TorchDispatchModeKey::FUNCTIONAL);
}

Stack call_twin(const Next& next, const Tensor& seed) {
  Stack arguments = next.arguments.vec();
  if (seed.defined()) arguments.emplace_back(seed);
  return call_operator("foothill::npu_fusion_attention", std::move(arguments));
}

void check_saved(const Call& call, const args::FusionAttention& a, const FusionCall& f) {
  for (const Argument* saved : {&a.attention_in, &a.softmax_max, &a.softmax_sum}) {
    call.check(saved->defined(), kOpsParam, saved->name, " must be given");
  }
  for (const Argument* like_output : {&a.dy, &a.attention_in}) {
    call.check_shape(*like_output, f.output_sizes());
    refuse_unless_like_query(call, *like_output, a.query);
  }
  call.check_shape(a.softmax_max, f.statistics_sizes());
  call.check_shape(a.softmax_sum, f.statistics_sizes());
  if (a.softmax_in.defined() && a.softmax_in.sym_numel() != 0) {
    runtime::not_implemented("a softmax_in of npu_fusion_attention_grad that is not empty");
  }
  // On meta tensors the forward draws no seed.
  if (a.keep_prob == 1 || call.is_meta()) return;
  call.check(given_seed(call, a) != 0 || a.dropout_mask.defined(), kOpsValue,
             "with keep_prob below 1, seed must be the one that npu_fusion_attention drew or was "
             "given, but got 0");
  call.check(a.numels == 0 || f.scores == a.numels, kOpsValue, "numels must be the ", f.scores,
             " that npu_fusion_attention returned, but got ", a.numels);
}

}  // namespace

Stack fusion_attention_front(const Call& call, const args::FusionAttention& a, const Next& next) {
  const bool traced = is_being_traced();
  Stack results;
  if (a.dropout_mask.defined()) {
    const bool differentiated = std::ranges::any_of(call.inputs(), needs_gradient);
    results = differentiated ? call_twin(next, Tensor()) : next.proceed();
  } else if (traced && a.keep_prob < 1 && a.seed == 0) {
    results = call_twin(next, at::randint(1, kSeeds, {1}, a.query.options().dtype(at::kLong)));
  } else {
    results = next.proceed();
  }
  // A front returns straight to the tracer, so here the count of scores can be symbolic.
  if (const size_t rows = a.input_layout.find_first_of("Ss");
      traced && rows != std::string_view::npos) {
    results.back() = results[1].toTensor().sym_numel() / FusionCall::kCopies *
                     a.key.sym_size(static_cast<int64_t>(rows));
  }
  return results;
}

std::tuple<Tensor, Tensor, Tensor, Tensor, int64_t, int64_t, int64_t> fusion_attention(
    const Call& call, const args::FusionAttention& a) {
  FusionCall f(call, a);
  const at::ScalarType dtype = a.query.scalar_type();
  const bool drops = a.keep_prob < 1;
  int64_t seed = drops ? given_seed(call, a) : 0;

  const Tensor output = f.allocate(f.output_sizes(), dtype);
  const Tensor largest = f.allocate(f.statistics_sizes(), at::kFloat);
  const Tensor sum = f.allocate(f.statistics_sizes(), at::kFloat);
  if (!call.is_meta()) {
    if (drops && seed == 0 && !a.dropout_mask.defined()) seed = draw_seed(call.device());
    // A row without keys gets a finite maximum, so that merging it with another gives no NaN.
    const auto save = [&f, largest = largest.mutable_data_ptr<float>(),
                       sum = sum.mutable_data_ptr<float>()](const kernels::Row& row,
                                                            kernels::RowSoftmax softmax) {
      const int64_t at = f.statistic(row);
      std::fill_n(largest + at, FusionCall::kCopies,
                  std::max(softmax.largest, std::numeric_limits<float>::lowest()));
      std::fill_n(sum + at, FusionCall::kCopies, softmax.sum);
    };
    kernels::attend(f.describe(seed), f.layout.write_heads(output, f.v.features), save,
                    torch_threads());
  }
  const int64_t offset = drops ? a.offset : 0;
  // The schema's int would fix every symbolic size at its present value, so that count is left 0.
  const int64_t numels = f.scores.maybe_as_int().value_or(0);
  return {output, largest, sum, call.empty({0}, dtype), seed, offset, numels};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> fusion_attention_grad(
    const Call& call, const args::FusionAttention& a) {
  FusionCall f(call, a);
  check_saved(call, a, f);

  const auto like = [&](const Tensor& input) {
    return f.allocate(input.sym_sizes(), input.scalar_type());
  };
  const auto sums_for = [&](const Tensor& input) {
    return input.defined() ? call.empty(input.sym_sizes(), at::kFloat)
                           : call.empty({0}, at::kFloat);
  };
  const Tensor grad_query = like(a.query);
  const Tensor grad_key = like(a.key);
  const Tensor grad_value = like(a.value);
  const Tensor grad_pse = sums_for(a.pse);
  const Tensor grad_sink = sums_for(a.sink);
  if (!call.is_meta()) {
    const Tensor largest = a.softmax_max.contiguous();
    const Tensor sum = a.softmax_sum.contiguous();
    const auto saved = [&f, largest = largest.const_data_ptr<float>(),
                        sum = sum.const_data_ptr<float>()](const kernels::Row& row) {
      const int64_t at = f.statistic(row);
      return kernels::RowSoftmax{largest[at], sum[at]};
    };
    kernels::AttentionGradients gradients{f.layout.read_heads(a.attention_in, f.v.features),
                                          saved,
                                          f.layout.read_heads(a.dy, f.v.features),
                                          f.layout.write_heads(grad_query, f.q.features),
                                          f.layout.write_heads(grad_key, f.k.features),
                                          f.layout.write_heads(grad_value, f.v.features)};
    if (a.pse.defined()) gradients.grad_bias = Layout("BNSD").write_heads(grad_pse.zero_(), 0);
    if (a.sink.defined()) gradients.grad_sinks = grad_sink.mutable_data_ptr<float>();
    kernels::attend_backward(f.describe(given_seed(call, a)), gradients, torch_threads());
  }
  return {grad_query, grad_key, grad_value,
          a.pse.defined() ? grad_pse.to(a.pse.scalar_type()) : Tensor(), grad_sink};
}

}  // namespace foothill::ops::fusion_attention
