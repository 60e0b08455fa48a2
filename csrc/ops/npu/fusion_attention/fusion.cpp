// npu_fusion_attention, the attention of training, and its gradient, in their three versions.
//
// The first two cannot carry every dropout pattern to their gradient. That has no dropout_mask, and
// a compiled graph would freeze an integer seed. Those cases go to twins in the foothill namespace,
// which have the missing arguments and run the same functions.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/randint.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <algorithm>
#include <limits>
#include <mutex>
#include <string>

#include "ops/framework/buffers.h"
#include "ops/framework/out.h"
#include "ops/npu/fusion_attention/fusion_call.h"
#include "ops/npu/fusion_attention/operators.h"
#include "runtime/device/generator.h"

namespace foothill::ops::fusion_attention {
namespace {

constexpr int64_t kSeeds = int64_t{1} << 62;  // 0 is not one: it asks for a seed to be drawn.

struct Seed {
  int64_t seed = 0;
  int64_t offset = 0;
};

// As on the card, the seed is the generator's, and the offset is 0 until something has been drawn.
// So after manual_seed(s), _npu_dropout_gen_mask with seed s and offset 0 gives the same pattern.
Seed draw_seed(c10::Device device) {
  at::Generator generator = runtime::cpu_generator_of(runtime::default_generator(device.index()));
  const std::scoped_lock lock(generator.mutex());
  const uint64_t seed = generator.current_seed();
  const uint64_t drawn = generator.get<at::CPUGeneratorImpl>()->random64();
  const uint64_t offset = (drawn ^ at::CPUGeneratorImpl(seed).random64()) % kSeeds;
  return {seed == 0 ? kSeeds : static_cast<int64_t>(seed), static_cast<int64_t>(offset)};
}

Seed given_seed(const Call& call, const args::FusionAttention& a) {
  const auto value = [&](const Argument& tensor, int64_t otherwise) {
    if (!tensor.defined()) return otherwise;
    call.check(tensor.sym_numel() == 1, kOpsParam, tensor.name,
               " must have one element, but got shape ", tensor.sym_sizes());
    return call.is_meta() ? otherwise : tensor.item<int64_t>();
  };
  if (a.keep_prob == 1) return {};
  return {value(a.seed_tensor, a.seed), value(a.offset_tensor, a.offset)};
}

bool is_being_traced() {
  using c10::impl::TorchDispatchModeKey;
  using c10::impl::TorchDispatchModeTLS;
  return TorchDispatchModeTLS::get_mode(TorchDispatchModeKey::PROXY) ||
         TorchDispatchModeTLS::get_mode(TorchDispatchModeKey::FUNCTIONAL);
}

Stack call_twin(const Call& call, const Next& next, const Tensor& seed) {
  Stack arguments = next.arguments.vec();
  if (seed.defined()) arguments.emplace_back(seed);
  return call_operator(("foothill::" + std::string(call.op())).c_str(), std::move(arguments));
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
  // On meta tensors the forward draws no seed.
  if (a.keep_prob == 1 || call.is_meta()) return;
  call.check(a.seed != 0 || a.seed_tensor.defined() || a.dropout_mask.defined(), kOpsValue,
             "with keep_prob below 1, seed must be the one that npu_fusion_attention drew or was "
             "given, but got 0");
  call.check(a.numels == 0 || f.scores == a.numels, kOpsValue, "numels must be the ", f.scores,
             " that npu_fusion_attention returned, but got ", a.numels);
}

// The first and third versions have no pse_type.
args::FusionAttention with_scaled_pse(args::FusionAttention a) {
  a.pse_type = kBeforeScale;
  return a;
}

// [..., heads, features], whatever the layout.
Tensor by_head(const Tensor& tensor, const Layout& layout, int64_t heads) {
  return layout.joins_heads() ? tensor.unflatten(-1, {heads, -1}) : tensor;
}

// Rope features count like any others, so they are appended to each head's.
args::FusionAttention with_rope_joined(const Call& call, args::FusionAttention a) {
  call.check(a.query_rope.defined() == a.key_rope.defined(), kOpsParam,
             "query_rope and key_rope must be given together");
  if (!a.query_rope.defined()) return a;
  const FusionCall f(call, a, FusionCall::kShapesOnly);
  call.refuse_unless(f.layout.packed(), rules::kFusionAttentionRopeLayout, f.layout.name());
  const int64_t features = f.layout.extent(call, a.query_rope, f.q.heads).features;
  const auto join = [&](Argument& tensor, const Argument& rope, Extent extent) {
    extent.features = features;
    call.check_like(rope, f.layout.sizes(extent), tensor.scalar_type());
    const Tensor joined = at::cat(
        {by_head(tensor, f.layout, extent.heads), by_head(rope, f.layout, extent.heads)}, -1);
    tensor = {tensor.name, f.layout.joins_heads() ? joined.flatten(-2) : joined};
  };
  join(a.query, a.query_rope, f.q);
  join(a.key, a.key_rope, f.k);
  return a;
}

struct Attended {
  Tensor output;
  Tensor largest;
  Tensor sum;
  Seed seed;
  c10::SymInt scores;
};

Attended attend(const Call& call, const args::FusionAttention& a) {
  FusionCall f(call, a);
  Attended r{f.allocate(f.output_sizes(), a.query.scalar_type()),
             f.allocate(f.statistics_sizes(), at::kFloat),
             f.allocate(f.statistics_sizes(), at::kFloat), given_seed(call, a), f.scores};
  if (call.is_meta()) return r;
  if (a.keep_prob < 1 && r.seed.seed == 0 && !a.dropout_mask.defined()) {
    r.seed = draw_seed(call.device());
  }
  // A row without keys gets a finite maximum, so that merging it with another gives no NaN.
  const auto save = [&f, largest = r.largest.mutable_data_ptr<float>(),
                     sum = r.sum.mutable_data_ptr<float>()](const kernels::Row& row,
                                                            kernels::RowSoftmax softmax) {
    const int64_t at = f.statistic(row);
    std::fill_n(largest + at, FusionCall::kCopies,
                std::max(softmax.largest, std::numeric_limits<float>::lowest()));
    std::fill_n(sum + at, FusionCall::kCopies, softmax.sum);
  };
  kernels::attend(f.describe(r.seed.seed, r.seed.offset),
                  f.layout.write_heads(r.output, f.v.features), save, torch_threads());
  return r;
}

using SevenResults = std::tuple<Tensor, Tensor, Tensor, Tensor, int64_t, int64_t, int64_t>;
using FiveTensors = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor>;

SevenResults with_integers(const Call& call, const Attended& r) {
  // The schema's int would fix every symbolic size at its present value, so that count is left 0.
  return {r.output,
          r.largest,
          r.sum,
          call.empty({0}, r.output.scalar_type()),
          r.seed.seed,
          r.seed.offset,
          r.scores.maybe_as_int().value_or(0)};
}

FiveTensors attend_backward(const Call& call, const args::FusionAttention& a) {
  FusionCall f(call, a);
  check_saved(call, a, f);
  const Seed seed = given_seed(call, a);

  const auto like = [&](const Tensor& input) {
    return f.allocate(input.sym_sizes(), input.scalar_type());
  };
  const Tensor grad_query = like(a.query);
  const Tensor grad_key = like(a.key);
  const Tensor grad_value = like(a.value);
  const Tensor grad_sink = a.sink.defined() ? call.empty_like(a.sink) : call.empty({0}, at::kFloat);
  if (call.is_meta()) {
    return {grad_query, grad_key, grad_value, a.pse.defined() ? like(a.pse) : Tensor(), grad_sink};
  }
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
  Tensor grad_bias;
  if (a.pse.defined()) {
    grad_bias = call.empty(f.bias_sizes(), at::kFloat).zero_();
    gradients.grad_bias = Layout("BNSD").write_heads(grad_bias, 0);
  }
  if (a.sink.defined()) gradients.grad_sinks = grad_sink.mutable_data_ptr<float>();
  kernels::attend_backward(f.describe(seed.seed, seed.offset), gradients, torch_threads());
  return {grad_query, grad_key, grad_value, a.pse.defined() ? f.pse_gradient(grad_bias) : Tensor(),
          grad_sink};
}

// Every output is checked before any is written. One without a value is left as it is.
void fill_outs(const Call& call, std::initializer_list<std::pair<Argument, Tensor>> pairs) {
  std::vector<std::pair<Argument, Tensor>> wanted(pairs);
  std::erase_if(wanted, [](const auto& pair) { return !pair.second.defined(); });
  std::vector<Out> outs;
  for (auto& [target, value] : wanted) {
    if (!call.is_meta()) {
      outs.emplace_back(call, target.name, target, value.sizes(), value.scalar_type());
      continue;
    }
    call.check_dtype(target, {value.scalar_type()});
    if (target.sym_sizes() != value.sym_sizes()) target.resize__symint(value.sym_sizes());
  }
  for (size_t i = 0; i < outs.size(); ++i) {
    outs[i].dense().copy_(wanted[i].second);
    outs[i].commit();
  }
}

}  // namespace

Stack fusion_attention_front(const Call& call, const args::FusionAttention& a, const Next& next) {
  const bool traced = is_being_traced();
  Stack results;
  if (a.dropout_mask.defined()) {
    const bool differentiated = std::ranges::any_of(call.inputs(), needs_gradient);
    results = differentiated ? call_twin(call, next, Tensor()) : next.proceed();
  } else if (traced && a.keep_prob < 1 && a.seed == 0) {
    results =
        call_twin(call, next, at::randint(1, kSeeds, {1}, a.query.options().dtype(at::kLong)));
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

Stack fusion_attention_v2_front(const Call& call, const args::FusionAttention& a,
                                const Next& next) {
  return fusion_attention_front(call, a, next);
}

SevenResults fusion_attention(const Call& call, const args::FusionAttention& a) {
  return with_integers(call, attend(call, with_scaled_pse(a)));
}

FiveTensors fusion_attention_grad(const Call& call, const args::FusionAttention& a) {
  return attend_backward(call, with_scaled_pse(a));
}

SevenResults fusion_attention_v2(const Call& call, const args::FusionAttention& a) {
  return with_integers(call, attend(call, with_rope_joined(call, a)));
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> fusion_attention_grad_v2(
    const Call& call, const args::FusionAttention& a) {
  const auto [dq, dk, dv, dpse, dsink] = attend_backward(call, with_rope_joined(call, a));
  if (!a.query_rope.defined()) return {dq, dk, dv, dpse, Tensor(), Tensor(), dsink};
  const FusionCall f(call, a, FusionCall::kShapesOnly);
  const auto split = [&](const Tensor& joined, const Extent& own) -> TwoTensors {
    const Tensor heads = by_head(joined, f.layout, own.heads);
    const auto copy = [&](const Tensor& part) {
      const Tensor dense = part.clone(at::MemoryFormat::Contiguous);
      return f.layout.joins_heads() ? dense.flatten(-2) : dense;
    };
    return {copy(heads.slice(-1, 0, own.features)), copy(heads.slice(-1, own.features))};
  };
  const auto [grad_query, grad_query_rope] = split(dq, f.q);
  const auto [grad_key, grad_key_rope] = split(dk, f.k);
  return {grad_query, grad_key, dv, dpse, grad_query_rope, grad_key_rope, dsink};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> fusion_attention_v3(
    const Call& call, const args::FusionAttention& a) {
  const Attended r = attend(call, with_scaled_pse(a));
  const auto holding = [&](int64_t value) {
    const Tensor tensor = call.empty({1}, at::kLong);
    return call.is_meta() ? tensor : tensor.fill_(value);
  };
  return {r.output,
          r.largest,
          r.sum,
          call.empty({0}, r.output.scalar_type()),
          holding(r.seed.seed),
          holding(r.seed.offset)};
}

void fusion_attention_v3_out(const Call& call, const args::FusionAttention& a) {
  const auto [output, largest, sum, unused, seed, offset] = fusion_attention_v3(call, a);
  fill_outs(call, {{a.attention_score, output},
                   {a.softmax_max, largest},
                   {a.softmax_sum, sum},
                   {a.seed_out, seed},
                   {a.offset_out, offset}});
}

void fusion_attention_grad_v3_out(const Call& call, const args::FusionAttention& a) {
  const auto [dq, dk, dv, dpse, dsink] = fusion_attention_grad(call, a);
  fill_outs(call, {{a.dq, dq},
                   {a.dk, dk},
                   {a.dv, dv},
                   {a.dpse, dpse},
                   {a.dsink, a.sink.defined() ? dsink : Tensor()}});
}

// The kernel needs none, so this only checks the call.
Tensor fusion_attention_v3_get_max_workspace(const Call& call, const args::FusionAttention& a) {
  const args::FusionAttention scaled = with_scaled_pse(a);
  const FusionCall checked(call, scaled);
  return call.empty({0}, at::kByte);
}

ThreeTensors fusion_attention_v3_infer_output(const Call& call, const args::FusionAttention& a) {
  args::FusionAttention plain = a;
  plain.keep_prob = 1;
  const FusionCall f(call, plain, FusionCall::kShapesOnly);
  return {call.empty(f.output_sizes(), a.query.scalar_type()),
          call.empty(f.statistics_sizes(), at::kFloat),
          call.empty(f.statistics_sizes(), at::kFloat)};
}

FiveTensors fusion_attention_grad_v3_infer_output(const Call& call,
                                                  const args::FusionAttention& a) {
  return {
      call.empty_like(a.query), call.empty_like(a.key), call.empty_like(a.value),
      a.pse.defined() ? call.empty_like(a.pse) : call.empty({0}, a.query.scalar_type()),
      a.sink.defined() ? call.empty(a.sink.sym_sizes(), at::kFloat) : call.empty({0}, at::kFloat)};
}

}  // namespace foothill::ops::fusion_attention
