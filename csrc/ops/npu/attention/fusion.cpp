// npu_fusion_attention, the attention of training, and its gradient.
//
// Their schemas cannot carry every dropout pattern from one to the other. The gradient has no
// dropout_mask, and a compiled graph would freeze an integer seed. For those two cases autograd
// uses twins in the foothill namespace, which have the missing arguments.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randint.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/autograd/custom_function.h>

#include <array>
#include <limits>
#include <mutex>

#include "ops/npu/attention/fusion_call.h"
#include "runtime/device/generator.h"

namespace foothill::ops::attention {
namespace {

using c10::IValue;
using c10::OperatorHandle;
using c10::Stack;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr int64_t kSeeds = int64_t{1} << 62;  // 0 is not one: it asks for a seed to be drawn.

int64_t draw_seed(c10::Device device) {
  at::Generator generator = runtime::cpu_generator_of(runtime::default_generator(device.index()));
  const std::scoped_lock lock(generator.mutex());
  return 1 + static_cast<int64_t>(generator.get<at::CPUGeneratorImpl>()->random64() % kSeeds);
}

int64_t given_seed(const NamedArguments& in) {
  const Tensor* seed = in.tensor({"seed_tensor"}).tensor;
  if (seed == nullptr || seed->is_meta()) return in.get<int64_t>({"seed"});
  return seed->item<int64_t>();
}

void forward(const OperatorHandle& op, Stack* stack) {
  const NamedArguments in(op, *stack);
  FusionCall f("npu_fusion_attention", in);
  const at::ScalarType dtype = f.query.scalar_type();
  const bool drops = f.keep_prob < 1;
  int64_t seed = drops ? given_seed(in) : 0;
  const int64_t offset = drops ? in.get<int64_t>({"offset"}) : 0;

  const Tensor output = f.allocate(f.output_sizes(), dtype);
  const Tensor largest = f.allocate(f.statistics_sizes(), at::kFloat);
  const Tensor sum = f.allocate(f.statistics_sizes(), at::kFloat);
  if (!f.query.is_meta()) {
    if (drops && seed == 0 && !given(f.dropout_mask)) seed = draw_seed(f.call.device());
    // A row without keys gets a finite maximum, so that merging it with another gives no NaN.
    const auto save = [&f, largest = largest.mutable_data_ptr<float>(),
                       sum = sum.mutable_data_ptr<float>()](const kernels::Row& row,
                                                            kernels::RowSoftmax softmax) {
      const int64_t at = f.statistic(row);
      std::fill_n(largest + at, FusionCall::kCopies,
                  std::max(softmax.largest, std::numeric_limits<float>::lowest()));
      std::fill_n(sum + at, FusionCall::kCopies, softmax.sum);
    };
    kernels::attend(f.describe(seed, offset), f.layout.write_heads(output, f.v.features), save,
                    torch_threads());
  }
  // The schema's int would fix every symbolic size at its present value, so that count is left 0.
  torch::jit::push(*stack, output, largest, sum, f.call.empty({0}, dtype), seed, offset,
                   f.scores.maybe_as_int().value_or(0));
}

void check_saved(const FusionCall& f, const NamedArguments& in) {
  for (const std::string_view name : {"dy", "attention_in"}) {
    check_shape(f.call, name, in.required(name), f.output_sizes());
    check_like_query(f.call, in.tensor({name}), f.query);
  }
  for (const std::string_view name : {"softmax_max", "softmax_sum"}) {
    check_shape(f.call, name, in.required(name), f.statistics_sizes());
    f.call.check_dtype(name, in.required(name), {at::kFloat});
  }
  if (const Tensor* stored = in.tensor({"softmax_in"}).tensor; stored && stored->sym_numel() != 0) {
    runtime::not_implemented("a softmax_in of npu_fusion_attention_grad that is not empty");
  }
  if (f.keep_prob == 1 || f.query.is_meta()) return;
  f.call.check(given_seed(in) != 0 || given(f.dropout_mask), kOpsValue,
               "with keep_prob below 1, seed must be the one that npu_fusion_attention drew or was "
               "given, but got 0");
  const auto numels = in.get<int64_t>({"numels"});
  f.call.check(numels == 0 || f.scores == numels, kOpsValue, "numels must be the ", f.scores,
               " that npu_fusion_attention returned, but got ", numels);
}

void backward(const OperatorHandle& op, Stack* stack) {
  const NamedArguments in(op, *stack);
  FusionCall f("npu_fusion_attention_grad", in);
  check_saved(f, in);

  const auto like = [&](const Tensor& input) {
    return f.allocate(input.sym_sizes(), input.scalar_type());
  };
  const auto sums_for = [&](const Argument& input) {
    return given(input) ? f.call.empty(input.tensor->sym_sizes(), at::kFloat)
                        : f.call.empty({0}, at::kFloat);
  };
  const Tensor grad_query = like(f.query);
  const Tensor grad_key = like(f.key);
  const Tensor grad_value = like(f.value);
  const Tensor grad_pse = sums_for(f.pse);
  const Tensor grad_sink = sums_for(f.sink);
  if (!f.query.is_meta()) {
    const Tensor largest = in.required("softmax_max").contiguous();
    const Tensor sum = in.required("softmax_sum").contiguous();
    const auto saved = [&f, largest = largest.const_data_ptr<float>(),
                        sum = sum.const_data_ptr<float>()](const kernels::Row& row) {
      const int64_t at = f.statistic(row);
      return kernels::RowSoftmax{largest[at], sum[at]};
    };
    kernels::AttentionGradients gradients{
        f.layout.read_heads(in.required("attention_in"), f.v.features),
        saved,
        f.layout.read_heads(in.required("dy"), f.v.features),
        f.layout.write_heads(grad_query, f.q.features),
        f.layout.write_heads(grad_key, f.k.features),
        f.layout.write_heads(grad_value, f.v.features)};
    if (given(f.pse)) gradients.grad_bias = Layout("BNSD").write_heads(grad_pse.zero_(), 0);
    if (given(f.sink)) gradients.grad_sinks = grad_sink.mutable_data_ptr<float>();
    kernels::attend_backward(f.describe(given_seed(in), in.get<int64_t>({"offset"})), gradients,
                             torch_threads());
  }
  const Tensor& like_pse = given(f.pse) ? *f.pse.tensor : f.query;
  torch::jit::push(*stack, grad_query, grad_key, grad_value, grad_pse.to(like_pse.scalar_type()),
                   grad_sink);
}

// Autograd.

OperatorHandle find(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
}

bool is_being_traced() {
  using c10::impl::TorchDispatchModeKey;
  using c10::impl::TorchDispatchModeTLS;
  return TorchDispatchModeTLS::get_mode(TorchDispatchModeKey::PROXY) ||
         TorchDispatchModeTLS::get_mode(TorchDispatchModeKey::FUNCTIONAL);
}

// The tensors that the gradient takes, under its names for them.
constexpr std::array kSavedInputs = {"query",      "key",  "value",       "pse",
                                     "atten_mask", "sink", "dropout_mask"};
constexpr std::array kSavedResults = {"attention_in", "softmax_max", "softmax_sum", "seed_tensor"};

struct FusionAttention : torch::autograd::Function<FusionAttention> {
  // The tensors are listed for autograd to see. All seven results are left in `results`.
  static variable_list forward(AutogradContext* context, const Tensor& query, const Tensor& /*key*/,
                               const Tensor& /*value*/, const OptionalTensor& /*pse*/,
                               const OptionalTensor& /*sink*/, const NamedArguments* in,
                               Stack* results) {
    static const OperatorHandle plain = find("npu::npu_fusion_attention");
    static const OperatorHandle twin = find("foothill::fusion_attention");
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    *results = in->values();
    Tensor seed;
    if (in->get<double>({"keep_prob"}) < 1 && in->get<int64_t>({"seed"}) == 0 &&
        !given(in->tensor({"dropout_mask"})) && is_being_traced()) {
      seed = at::randint(1, kSeeds, {1}, query.options().dtype(at::kLong));
      results->emplace_back(seed);
    }
    (seed.defined() ? twin : plain).callBoxed(results);
    variable_list outputs;
    for (size_t i = 0; i < 4; ++i) outputs.push_back((*results)[i].toTensor());

    variable_list saved;
    for (const char* name : kSavedInputs) saved.push_back(in->get<Tensor>({name}));
    saved.insert(saved.end(), {outputs[0], outputs[1], outputs[2], seed});
    context->save_for_backward(saved);
    for (size_t i = 0; i < in->values().size(); ++i) {
      const IValue& value = in->values()[i];
      if (!value.isTensor()) context->saved_data[in->schema().arguments()[i].name()] = value;
    }
    context->saved_data["scale_value"] = in->get<double>({"scale"});
    context->saved_data["seed"] = (*results)[4];
    context->mark_non_differentiable({outputs[1], outputs[2], outputs[3]});
    context->set_materialize_grads(false);
    return outputs;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    static const OperatorHandle plain = find("npu::npu_fusion_attention_grad");
    static const OperatorHandle twin = find("foothill::fusion_attention_grad");
    variable_list results(7);
    if (!gradients[0].defined()) return results;

    auto known = context->saved_data;
    const variable_list saved = context->get_saved_variables();
    for (size_t i = 0; i < saved.size(); ++i) {
      const size_t inputs = kSavedInputs.size();
      known[i < inputs ? kSavedInputs[i] : kSavedResults[i - inputs]] =
          saved[i].defined() ? IValue(saved[i]) : IValue();
    }
    known["dy"] = gradients[0];
    const bool is_plain = known["dropout_mask"].isNone() && known["seed_tensor"].isNone();
    const OperatorHandle& op = is_plain ? plain : twin;
    Stack stack;
    for (const c10::Argument& argument : op.schema().arguments()) {
      const auto found = known.find(argument.name());
      stack.push_back(found != known.end() ? found->second
                                           : argument.default_value().value_or(IValue()));
    }
    op.callBoxed(stack);

    for (size_t i = 0; i < 3; ++i) results[i] = stack[i].toTensor();
    if (!known["pse"].isNone()) results[3] = stack[3].toTensor();
    if (!known["sink"].isNone()) results[4] = stack[4].toTensor();
    return results;
  }
};

void forward_with_autograd(const OperatorHandle& op, Stack* stack) {
  const NamedArguments in(op, *stack);
  const auto optional = [&](std::string_view name) {
    const Tensor* tensor = in.tensor({name}).tensor;
    return tensor == nullptr ? OptionalTensor() : *tensor;
  };
  Stack results;
  const variable_list outputs =
      FusionAttention::apply(in.required("query"), in.required("key"), in.required("value"),
                             optional("pse"), optional("sink"), &in, &results);
  std::ranges::copy(outputs, results.begin());
  // This kernel returns straight to the tracer, so here the count of scores can be symbolic.
  if (const size_t rows = in.get<std::string>({"input_layout"}).find_first_of("Ss");
      rows != std::string::npos && is_being_traced()) {
    results.back() = outputs[1].sym_numel() / FusionCall::kCopies *
                     in.required("key").sym_size(static_cast<int64_t>(rows));
  }
  stack->insert(stack->end(), results.begin(), results.end());
}

constexpr std::string_view kForwardArguments =
    "Tensor query, Tensor key, Tensor value, int head_num, str input_layout, Tensor? pse=None, "
    "Tensor? padding_mask=None, Tensor? atten_mask=None, float scale=1., float keep_prob=1., "
    "int pre_tockens=2147483647, int next_tockens=2147483647, int inner_precise=0, "
    "int[]? prefix=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None, "
    "int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False, str softmax_layout=\"\", "
    "Tensor? sink=None, Tensor? dropout_mask=None, int seed=0, int offset=0";
constexpr std::string_view kForwardResults = "(Tensor, Tensor, Tensor, Tensor, int, int, int)";

constexpr std::string_view kBackwardArguments =
    "Tensor query, Tensor key, Tensor value, Tensor dy, int head_num, str input_layout, *, "
    "Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None, "
    "Tensor? softmax_max=None, Tensor? softmax_sum=None, Tensor? softmax_in=None, "
    "Tensor? attention_in=None, float scale_value=1., float keep_prob=1., "
    "int pre_tockens=2147483647, int next_tockens=2147483647, int inner_precise=0, int seed=0, "
    "int offset=0, int numels=0, int[]? prefix=None, int[]? actual_seq_qlen=None, "
    "int[]? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, "
    "bool sync=False, str softmax_layout=\"\", Tensor? sink=None";
constexpr std::string_view kBackwardResults = "(Tensor, Tensor, Tensor, Tensor, Tensor)";

}  // namespace

TORCH_LIBRARY_FRAGMENT(npu, m) {
  define_boxed<forward>(m, "npu_fusion_attention", kForwardArguments, kForwardResults,
                        torch::CppFunction::makeFromBoxedFunction<forward_with_autograd>());
  define_boxed<backward>(m, "npu_fusion_attention_grad", kBackwardArguments, kBackwardResults);
}

TORCH_LIBRARY_FRAGMENT(foothill, m) {
  define_boxed<forward>(m, "fusion_attention",
                        c10::str(kForwardArguments, ", Tensor? seed_tensor=None"), kForwardResults);
  define_boxed<backward>(
      m, "fusion_attention_grad",
      c10::str(kBackwardArguments, ", Tensor? dropout_mask=None, Tensor? seed_tensor=None"),
      kBackwardResults);
}

}  // namespace foothill::ops::attention
