// Batch norm and its gradient. As on the card, the result named save_invstd is the biased variance.
#include "kernels/norm/batch_norm.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/OpMathType.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_batch_norm_backward.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <algorithm>

#include "dispatch/fake_tensors.h"
#include "dispatch/inner_steps.h"
#include "dispatch/launch.h"
#include "ops/aten/norms/batch_norm_composed.h"
#include "ops/framework/buffers.h"
#include "ops/framework/normalization.h"
#include "ops/framework/out.h"
#include "runtime/plain_tensor.h"

namespace foothill::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using Arguments = BatchNormArguments;
using BackwardArguments = BatchNormBackwardArguments;
using ThreeOuts = std::tuple<Tensor&, Tensor&, Tensor&>;

void check_input(const Call& call, const Tensor& input) {
  TORCH_CHECK_INDEX(input.dim() >= 2, call.op(),
                    ": input must have a batch and a channel dimension, but got shape ",
                    input.sym_sizes());
  call.check_dtype({"input", input}, {at::kFloat, at::kHalf, at::kBFloat16, at::kDouble});
}

Call checked(const Arguments& a) {
  Call call("native_batch_norm", {{"input", a.input},
                                  {"weight", a.weight},
                                  {"bias", a.bias},
                                  {"running_mean", a.running_mean},
                                  {"running_var", a.running_var}});
  check_input(call, a.input);
  for (const Argument& values : call.inputs().slice(1)) {
    check_per_channel(call, values, a.input, a.input.sym_size(1));
  }
  call.check(!a.training || a.input.sym_numel() != 0, kOpsParam,
             "input tensor must have at least one element in training, but got shape ",
             a.input.sym_sizes());
  return call;
}

Call checked(const BackwardArguments& a) {
  Call call("native_batch_norm_backward",
            {{"input", a.input},
             {"grad_out", a.grad_out},
             {"weight", a.weight},
             {a.training ? "save_mean" : "running_mean", a.mean},
             {a.training ? "save_invstd" : "running_var", a.variance}});
  check_input(call, a.input);
  check_output_gradient(call, {"grad_out", a.grad_out}, a.input);
  for (const Argument& values : call.inputs().slice(2)) {
    check_per_channel(call, values, a.input, a.input.sym_size(1));
  }
  call.check(!a.training || (a.mean.defined() && a.variance.defined()), kOpsParam,
             "save_mean and save_invstd are needed when train is true");
  return call;
}

// For a tensor that is contiguous, and not empty.
kernels::BatchNorm problem_of(const Tensor& x, double eps) {
  return {x.size(0), x.size(1), x.numel() / x.size(1) / x.size(0), eps};
}

// running = (1 - momentum) * running + momentum * factor * value.
void update_running(const Tensor& running, const Tensor& value, double factor, double momentum) {
  if (!running.defined()) return;
  const Float32Array updated(running);
  float* to = write(updated.tensor()).as<float>();
  const float* from = read(value).as<float>();
  for (int64_t channel = 0, count = running.numel(); channel < count; ++channel) {
    to[channel] =
        static_cast<float>((1 - momentum) * to[channel] + momentum * factor * from[channel]);
  }
  if (!updated.tensor().is_same(running)) running.copy_(updated.tensor());
}

ThreeTensors run(const Call& call, const Arguments& a) {
  for (const Tensor* running : {&a.running_mean, &a.running_var}) {
    if (a.training && running->defined()) at::assert_no_internal_overlap(*running);
  }
  if (a.input.scalar_type() == at::kDouble) return composed_batch_norm(a);
  const Tensor x = a.input.contiguous();
  const Tensor y = call.empty_like(x);
  const Tensor mean = call.empty({x.size(1)}, a.training ? at::kFloat : x.scalar_type());
  const Tensor variance = call.empty({x.size(1)}, mean.scalar_type());
  if (!a.training) {
    for (const Tensor* unused : {&mean, &variance}) {
      std::fill_n(write(*unused).as<char>(), unused->nbytes(), 0);
    }
  }
  if (x.numel() == 0) return {y, mean, variance};

  const Float32Array weight(a.weight);
  const Float32Array bias(a.bias);
  kernels::BatchNorm norm = problem_of(x, a.eps);
  norm.weight = weight.data();
  norm.bias = bias.data();
  if (a.training) {
    kernels::batch_norm_train(norm, read(x), write(y), write(mean).as<float>(),
                              write(variance).as<float>(), torch_threads());
    const auto count = static_cast<double>(norm.batch * norm.positions);
    update_running(a.running_mean, mean, 1, a.momentum);
    update_running(a.running_var, variance, count / (count - 1), a.momentum);
  } else {
    kernels::batch_norm_evaluate(norm, read(x), Float32Array(a.running_mean).data(),
                                 Float32Array(a.running_var).data(), write(y), torch_threads());
  }
  return {y, mean, variance};
}

ThreeTensors forward(const Arguments& a) {
  return run(checked(a), a);
}

ThreeOuts forward_out(const Arguments& a, Tensor& out, Tensor& save_mean, Tensor& save_invstd) {
  const Call call = checked(a);
  const at::ScalarType dtype = a.input.scalar_type();
  const at::ScalarType saved_dtype = a.training ? at::toOpMathType(dtype) : dtype;
  Out y(call, "out", out, a.input.sizes(), dtype);
  Out mean(call, "save_mean", save_mean, {a.input.size(1)}, saved_dtype);
  Out variance(call, "save_invstd", save_invstd, {a.input.size(1)}, saved_dtype);
  const ThreeTensors results = run(call, a);
  y.dense().copy_(std::get<0>(results));
  mean.dense().copy_(std::get<1>(results));
  variance.dense().copy_(std::get<2>(results));
  return {y.commit(), mean.commit(), variance.commit()};
}

ThreeTensors backward(const BackwardArguments& a) {
  const Call call = checked(a);
  if (a.input.scalar_type() == at::kDouble) return composed_batch_norm_backward(a);
  const Tensor x = a.input.contiguous();
  const Gradients gradients(call, x, at::MemoryFormat::Contiguous, x.size(1), a.mask);
  if (x.numel() != 0) {
    const Float32Array weight(a.weight);
    kernels::BatchNorm norm = problem_of(x, a.eps);
    norm.weight = weight.data();
    kernels::batch_norm_backward(norm, read(a.grad_out.contiguous()), read(x),
                                 Float32Array(a.mean).data(), Float32Array(a.variance).data(),
                                 a.training, gradients.buffers(), torch_threads());
  }
  return {gradients.input, gradients.weight, gradients.bias};
}

// Autograd. Ordinary calls go down to the fused kernels, and all others to the composition.

template <class... Tensors>
bool all_plain(const Tensors&... tensors) {
  return (runtime::is_plain(tensors) && ...);
}

template <class... Tensors>
bool records_gradient(const Tensors&... tensors) {
  return at::GradMode::is_enabled() && ((tensors.defined() && tensors.requires_grad()) || ...);
}

ThreeTensors backward_with_autograd(const BackwardArguments& a) {
  if (!all_plain(a.grad_out, a.input, a.weight, a.mean, a.variance) ||
      records_gradient(a.grad_out, a.input, a.weight)) {
    checked(a);
    return composed_batch_norm_backward(a);
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const Tensor none;
  return at::native_batch_norm_backward(a.grad_out, a.input, a.weight, a.training ? none : a.mean,
                                        a.training ? none : a.variance, a.training ? a.mean : none,
                                        a.training ? a.variance : none, a.training, a.eps, a.mask);
}

ThreeTensors forward_below_autograd(const Arguments& a) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return at::native_batch_norm(a.input, a.weight, a.bias, a.running_mean, a.running_var, a.training,
                               a.momentum, a.eps);
}

struct NativeBatchNorm : torch::autograd::Function<NativeBatchNorm> {
  // Autograd finds the differentiable tensors among the arguments, so they are passed twice. The
  // statistics go round it, since compiled autograd takes no result that has no gradient.
  static Tensor forward(AutogradContext* context, const Tensor& /*input*/,
                        const OptionalTensor& /*weight*/, const OptionalTensor& /*bias*/,
                        const Arguments& a, ThreeTensors* results) {
    const auto& [y, mean, variance] = *results = forward_below_autograd(a);
    context->save_for_backward({a.input, a.weight, a.training ? mean : a.running_mean,
                                a.training ? variance : a.running_var});
    // One by one, since compiled autograd cannot carry a tuple.
    context->saved_data["training"] = a.training;
    context->saved_data["eps"] = a.eps;
    context->saved_data["has_bias"] = a.bias.defined();
    context->set_materialize_grads(false);
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    if (!gradients[0].defined()) return variable_list(5);
    const variable_list saved = context->get_saved_variables();
    const bool training = context->saved_data["training"].toBool();
    const double eps = context->saved_data["eps"].toDouble();
    const bool has_bias = context->saved_data["has_bias"].toBool();
    // Absent tensors are not counted among the inputs.
    const bool has_weight = saved[1].defined();
    const GradientMask mask{context->needs_input_grad(0),
                            has_weight && context->needs_input_grad(1),
                            has_bias && context->needs_input_grad(has_weight ? 2 : 1)};
    const auto [input, weight, bias] = backward_with_autograd(
        {gradients[0], saved[0], saved[1], saved[2], saved[3], training, eps, mask});
    return {input, weight, bias, Tensor(), Tensor()};
  }
};

// Fake tensors meet batch norm's rules, and not those of the composition's steps.
ThreeTensors rehearse_composition(const Arguments& a) {
  static const dispatch::OperatorInfo& info = dispatch::info_of(
      c10::Dispatcher::singleton().findSchemaOrThrow("aten::native_batch_norm", ""));
  c10::Stack arguments{a.input,       a.weight,   a.bias,     a.running_mean,
                       a.running_var, a.training, a.momentum, a.eps};
  c10::Stack results;
  dispatch::rehearse(info, arguments, [&] {
    return dispatch::record_as_inner_steps([&] {
      const auto [y, mean, variance] = composed_batch_norm(a);
      results = {y, mean, variance};
      return dispatch::Values(results);
    });
  });
  return {results[0].toTensor(), results[1].toTensor(), results[2].toTensor()};
}

ThreeTensors forward_with_autograd(const Arguments& a) {
  TORCH_CHECK(!records_gradient(a.running_mean, a.running_var),
              "native_batch_norm is not differentiable with respect to running_mean and "
              "running_var, so they cannot have requires_grad True");
  if (!all_plain(a.input, a.weight, a.bias, a.running_mean, a.running_var)) {
    checked(a);
    return dispatch::is_fake(a.input) ? rehearse_composition(a) : composed_batch_norm(a);
  }
  if (!records_gradient(a.input, a.weight, a.bias)) return forward_below_autograd(a);
  const auto optional = [](const Tensor& t) {
    return t.defined() ? OptionalTensor(t) : std::nullopt;
  };
  ThreeTensors results;
  const Tensor y =
      NativeBatchNorm::apply(a.input, optional(a.weight), optional(a.bias), a, &results);
  return {y, std::get<1>(results), std::get<2>(results)};
}

// The signatures of the schemas. `Running` is how a form spells its running statistics, and
// `outs` are the extra arguments of an `.out` form.

template <auto kBody, class Running, class... Outs>
auto with_statistics(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias,
                     Running running_mean, Running running_var, bool training, double momentum,
                     double eps, Outs... outs) {
  return kBody({input, or_undefined(weight), or_undefined(bias), or_undefined(running_mean),
                or_undefined(running_var), training, momentum, eps},
               outs...);
}

template <auto kBody, class... Outs>
auto without_statistics(const Tensor& input, const OptionalTensor& weight,
                        const OptionalTensor& bias, bool training, double momentum, double eps,
                        Outs... outs) {
  return kBody({input, or_undefined(weight), or_undefined(bias), {}, {}, training, momentum, eps},
               outs...);
}

template <auto kBody>
ThreeTensors gradient_form(const Tensor& grad_out, const Tensor& input,
                           const OptionalTensor& weight, const OptionalTensor& running_mean,
                           const OptionalTensor& running_var, const OptionalTensor& save_mean,
                           const OptionalTensor& save_invstd, bool train, double eps,
                           GradientMask output_mask) {
  return kBody({grad_out, input, or_undefined(weight),
                or_undefined(train ? save_mean : running_mean),
                or_undefined(train ? save_invstd : running_var), train, eps, output_mask});
}

template <auto kBody, class... Outs>
void register_forms(torch::Library& m, const char* plain, const char* legit, const char* no_stats) {
  m.impl(plain, &with_statistics<kBody, const OptionalTensor&, Outs...>);
  m.impl(legit, &with_statistics<kBody, Tensor&, Outs...>);
  m.impl(no_stats, &without_statistics<kBody, Outs...>);
}

template <auto kForward, auto kBackward>
void register_functional_forms(torch::Library& m) {
  register_forms<kForward>(m, "native_batch_norm", "_native_batch_norm_legit",
                           "_native_batch_norm_legit.no_stats");
  m.impl("native_batch_norm_backward", &gradient_form<kBackward>);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  register_functional_forms<forward, backward>(m);
  register_forms<forward_out, Tensor&, Tensor&, Tensor&>(m, "native_batch_norm.out",
                                                         "_native_batch_norm_legit.out",
                                                         "_native_batch_norm_legit.no_stats_out");
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  register_functional_forms<forward_with_autograd, backward_with_autograd>(m);
}

}  // namespace foothill::ops
