// Operators that change tensors in place: a scatter of slices, and a step of AdamW.
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/maximum.h>

#include <array>

#include "chips/fused_capabilities.h"
#include "ops/framework/buffers.h"
#include "ops/framework/checks.h"
#include "ops/framework/define.h"
#include "ops/framework/indices.h"
#include "runtime/report/findings.h"

namespace foothill::ops {
namespace {

using at::Scalar;

Call check_scatter(std::string_view op, const Tensor& self, const Tensor& indices,
                   const Tensor& updates) {
  Call call(op, {{"self", self}, {"indices", indices}, {"updates", updates}});
  call.require(chips::kScatterNd);
  call.choose(Kernels::kAclnnOnly);
  call.check_dtype("indices", indices, {at::kInt, at::kLong});
  call.check_dtype("updates", updates, {self.scalar_type()});
  const at::ScalarType dtype = self.scalar_type();
  if (dtype == at::kBFloat16 || dtype == at::kLong || dtype == at::kChar) {
    call.require(chips::kScatterNdTypes);
  } else {
    call.refuse_unless(dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBool, kPtaAcl,
                       "self must be float32, float16, bfloat16, bool, int64 or int8, but got ",
                       dtype_name(dtype));
  }
  call.refuse_unless(self.dim() <= 8, kPtaAcl, "self must have at most 8 dimensions, but has ",
                     self.dim());
  call.check(indices.dim() >= 2 && indices.sym_size(-1) >= 1 && indices.sym_size(-1) <= self.dim(),
             kOpsParam, "indices must have at least 2 dimensions, the last from 1 to self's ",
             self.dim(), ", but has shape ", indices.sym_sizes());
  c10::SymDimVector sizes(indices.sym_sizes().begin(), indices.sym_sizes().end() - 1);
  sizes.append(self.sym_sizes().begin() + indices.sym_size(-1).guard_int(__FILE__, __LINE__),
               self.sym_sizes().end());
  check_shape(call, "updates", updates, sizes);
  return call;
}

// The rows of `indices` that no later row repeats. Fails if one is out of range.
Indices last_writers(const Call& call, const Tensor& self, const Tensor& indices) {
  const Indices values = read_indices(indices);
  const int64_t axes = indices.size(-1);
  Indices slices(values.size() / axes);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t size = self.size(i % axes);
    call.check(values[i] >= 0 && values[i] < size, kOpsValue, "index ", values[i],
               " is out of range for dimension ", i % axes, " of size ", size);
    if (self.numel() != 0) slices[i / axes] = slices[i / axes] * size + values[i];
  }
  Indices order = stable_order(slices);
  const auto kept = std::unique(order.rbegin(), order.rend(),
                                [&](int64_t a, int64_t b) { return slices[a] == slices[b]; });
  order.erase(order.begin(), kept.base());
  return order;
}

void scatter(const Call& call, const Tensor& self, const Tensor& indices, const Tensor& updates) {
  const Indices writers = last_writers(call, self, indices);
  const Tensor rows = call.empty({std::ssize(writers)}, at::kLong);
  std::ranges::copy(writers, rows.mutable_data_ptr<int64_t>());
  // These are copies, so either argument may be a view of self.
  c10::List<OptionalTensor> subscripts;
  for (const Tensor& column : indices.flatten(0, -2).index_select(0, rows).unbind(1)) {
    subscripts.emplace_back(column);
  }
  self.index_put_(subscripts, updates.flatten(0, indices.dim() - 2).index_select(0, rows));
}

Tensor& scatter_nd_update_in_place(Tensor& self, const Tensor& indices, const Tensor& updates) {
  const Call call = check_scatter("npu_scatter_nd_update_", self, indices, updates);
  if (self.is_meta()) return self;
  call.check(at::has_internal_overlap(self) != at::MemOverlap::Yes, kOpsParam,
             "self must not overlap itself, but has strides ", self.strides());
  scatter(call, self, indices, updates);
  return self;
}

Tensor scatter_nd_update(const Tensor& self, const Tensor& indices, const Tensor& updates) {
  const Call call = check_scatter("npu_scatter_nd_update", self, indices, updates);
  Tensor result = call.empty(self.sym_sizes(), self.scalar_type());
  if (!self.is_meta()) scatter(call, result.copy_(self), indices, updates);
  return result;
}

// What a compiler traces in place of the mutation.
Tensor& scatter_nd_update_functionalised(Tensor& self, const Tensor& indices,
                                         const Tensor& updates) {
  static const auto op = find_operator<decltype(scatter_nd_update)>("npu::npu_scatter_nd_update");
  return self.copy_(op.call(self, indices, updates));
}

// The card holds the scalars in var's dtype, in which 0.999 may be 1 and 1e-8 may be 0.
double as_held(const Scalar& value, at::ScalarType dtype) {
  const auto single = static_cast<float>(value.toDouble());
  if (dtype == at::kFloat) return single;
  return dtype == at::kHalf ? static_cast<float>(at::Half(single))
                            : static_cast<float>(at::BFloat16(single));
}

void check_adam_states(const Call& call, const Tensor& var) {
  for (const auto& [name, tensor] : call.inputs()) {
    call.check_dtype(name, *tensor, {at::kFloat, at::kHalf, at::kBFloat16});
    call.require_arithmetic(tensor->scalar_type());
    check_shape(call, name, *tensor, var.sym_sizes());
    if (name == "grad") continue;
    call.check(at::has_internal_overlap(*tensor) != at::MemOverlap::Yes, kOpsParam, name,
               " must not overlap itself, but has strides ", tensor->sym_strides());
    call.check(!tensor->requires_grad() || !at::GradMode::is_enabled(), kOpsParam, name,
               " requires grad, so the step must run under torch.no_grad()");
    for (const auto& [other_name, other] : call.inputs()) {
      if (other_name == "grad" || other_name >= name || !tensor->is_alias_of(*other)) continue;
      const at::MemOverlapStatus overlap = at::get_overlap_status(*tensor, *other);
      call.check(overlap == at::MemOverlapStatus::No || overlap == at::MemOverlapStatus::TooHard,
                 kOpsParam, name, " must not share memory with ", other_name);
    }
  }
}

// The powers are those of the step before.
std::tuple<Tensor&, Tensor&, Tensor&> apply_adam_w(
    const Scalar& beta1_power, const Scalar& beta2_power, const Scalar& lr,
    const Scalar& weight_decay, const Scalar& beta1, const Scalar& beta2, const Scalar& epsilon,
    const Tensor& grad, const OptionalTensor& max_grad_norm, std::optional<bool> amsgrad,
    std::optional<bool> maximize, Tensor& var, Tensor& m, Tensor& v) {
  const Tensor peak = amsgrad.value_or(false) ? max_grad_norm.value_or(Tensor()) : Tensor();
  const Call call("npu_apply_adam_w",
                  {{"var", var}, {"m", m}, {"v", v}, {"max_grad_norm", peak}, {"grad", grad}});
  call.check(peak.defined() || !amsgrad.value_or(false), kOpsParam,
             "amsgrad needs max_grad_norm, but got None");
  call.refuse_unless(call.choose(Kernels::kBoth) == Generation::kAclnn || !peak.defined(), kPtaAcl,
                     "the aclop kernel needs amsgrad False, but got True");
  check_adam_states(call, var);
  const auto held = [&](const Scalar& value) { return as_held(value, var.scalar_type()); };
  if (var.scalar_type() != at::kFloat) {
    runtime::record_finding(runtime::FindingKind::kPrecisionChange, call.op(),
                            "the betas and epsilon are rounded to " + dtype_name(var.scalar_type()),
                            "Keep a float32 copy of the parameters for the optimizer.");
  }
  const double first = held(beta1);
  const double second = held(beta2);

  const at::NoGradGuard no_grad;
  const Tensor g = maximize.value_or(false) ? grad.to(at::kFloat).neg() : grad.to(at::kFloat);
  const Tensor mean = m.to(at::kFloat).mul(first).add_(g, 1 - first);
  const Tensor square = v.to(at::kFloat).mul(second).addcmul_(g, g, 1 - second);
  const Tensor scaled = peak.defined() ? at::maximum(peak.to(at::kFloat), square) : square;
  const Tensor divisor = scaled.div(1 - held(beta2_power) * second).sqrt_().add_(held(epsilon));
  const Tensor step = mean.div(divisor).mul_(held(lr) / (1 - held(beta1_power) * first));
  var.copy_(var.to(at::kFloat).mul(1 - held(lr) * held(weight_decay)).sub_(step));
  m.copy_(mean);
  v.copy_(square);
  if (peak.defined()) peak.copy_(scaled);
  return {var, m, v};
}

void refuse_adam_without_states(const c10::OperatorHandle& /*op*/, c10::Stack* /*stack*/) {
  runtime::fail("npu_apply_adam_w", kOpsParam,
                "npu_apply_adam_w is not implemented for Tensor: pass out=(var, m, v)");
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(npu, m) {
  define_for_inference<scatter_nd_update>(
      m, "npu_scatter_nd_update(Tensor self, Tensor indices, Tensor updates) -> Tensor");
  define_for_inference<scatter_nd_update_in_place>(
      m, "npu_scatter_nd_update_(Tensor(a!) self, Tensor indices, Tensor updates) -> Tensor(a!)");
  m.impl("npu_scatter_nd_update_", c10::DispatchKey::Functionalize,
         TORCH_FN(scatter_nd_update_functionalised));

  const std::string adam =
      "(Scalar beta1_power, Scalar beta2_power, Scalar lr, Scalar weight_decay, Scalar beta1, "
      "Scalar beta2, Scalar epsilon, Tensor grad, Tensor? max_grad_norm, bool? amsgrad, "
      "bool? maximize";
  m.def(("npu_apply_adam_w" + adam + ") -> (Tensor, Tensor, Tensor)").c_str(),
        torch::CppFunction::makeFromBoxedFunction<refuse_adam_without_states>());
  m.def(("npu_apply_adam_w.out" + adam +
         ", *, Tensor(a!) var, Tensor(b!) m, Tensor(c!) v) -> (Tensor(a!), Tensor(b!), Tensor(c!))")
            .c_str(),
        apply_adam_w);
}

}  // namespace foothill::ops
