// var, std, var_mean and std_mean. PyTorch's own Meta kernels and derivatives serve.
#include "kernels/norm/variance.h"

#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/ops/std_mean_ops.h>
#include <ATen/ops/std_ops.h>
#include <ATen/ops/var_mean_ops.h>
#include <ATen/ops/var_ops.h>
#include <torch/library.h>

#include <cmath>
#include <limits>
#include <utility>

#include "delegate/delegate.h"
#include "ops/framework/aten_rule.h"
#include "ops/framework/buffers.h"
#include "ops/framework/out.h"
#include "runtime/machine.h"
#include "runtime/plain_tensor.h"

namespace foothill::ops {
namespace {

using Correction = std::optional<at::Scalar>;

enum class Spread { kVariance, kDeviation };

// The card leaves any other correction to PyTorch on the CPU, whose rules then apply entirely.
bool is_whole(const Correction& correction) {
  if (!correction || correction->isIntegral(/*includeBool=*/true)) return true;
  if (correction->isComplex()) return false;
  const double value = correction->toDouble();
  return value == std::trunc(value) && value >= -0x1p63 && value < 0x1p63;
}

// How many elements go into each result. The dimensions must be in range.
int64_t reduced_count(const Tensor& self, at::IntArrayRef dims) {
  if (dims.empty() || self.dim() == 0) return self.numel();
  const auto listed = at::dim_list_to_bitset(dims, self.dim());
  int64_t count = 1;
  for (int64_t dim = 0; dim < self.dim(); ++dim) count *= listed[dim] ? self.size(dim) : 1;
  return count;
}

// The limits are in chips/rules/reductions.yaml.
void check_variance(std::string_view op, const AtenArguments& arguments,
                    dispatch::Verdict& verdict) {
  const Tensor self = arguments.tensor("self");
  const auto correction = arguments["correction"].toOptional<at::Scalar>();
  if (!self.defined() || (correction && correction->isSymbolic()) || !is_whole(correction)) return;

  // The aclop variance leaves a bad dimension to PyTorch, which raises IndexError.
  const Call call = arguments.call(op);
  const bool checks_dims = call.generation() == Generation::kAclnn || op.starts_with("std");
  const int64_t rank = std::max<int64_t>(self.dim(), 1);
  const c10::IValue& given = arguments["dim"];
  const c10::DimVector dims = given.isNone() ? c10::DimVector() : given.toDimVector();
  for (const int64_t dim : dims) {
    call.check(!checks_dims || (dim >= -rank && dim < rank), kOpsParam,
               "Dimension out of range (expected to be in range of [", -rank, ", ", rank - 1,
               "], but got ", dim, ")");
  }

  // With too few elements the result is filled in and not computed, so it does not saturate.
  if (runtime::saturates() && runtime::is_plain(self)) {
    const double least = std::max(correction.value_or(1).toDouble(), 0.0);
    if (static_cast<double>(reduced_count(self, dims)) <= least) verdict.may_overflow = false;
  }
}

dispatch::Rule variance_rule(const dispatch::OperatorInfo& op) {
  return [&schema = op.schema, name = op.name](dispatch::ConstValues values,
                                               dispatch::Verdict& verdict) {
    check_variance(name, AtenArguments(schema, values), verdict);
  };
}

const dispatch::RuleFor kVarianceRules[] = {{"var", variance_rule},
                                            {"std", variance_rule},
                                            {"var_mean", variance_rule},
                                            {"std_mean", variance_rule}};

// A checked call of any of the operators.
class Reduction {
 public:
  Reduction(std::string_view op, Spread spread, const Tensor& self, at::OptionalIntArrayRef dims,
            const Correction& correction, bool keepdim)
      : call_(op, {{"self", self}}),
        spread_(spread),
        self_(self),
        dims_(dims),
        keepdim_(keepdim),
        whole_(is_whole(correction)),
        correction_(correction.value_or(1).toDouble()) {
    call_.check(self.is_floating_point() || self.is_complex(), kOpsType,
                "std and var only support floating point and complex dtypes, but got ",
                dtype_name(self.scalar_type()));
    call_.check(self.element_size() > 1, kOpsType, "self must be wider than 8 bits, but is ",
                dtype_name(self.scalar_type()));
    const bool all = !dims || dims->empty();
    const auto listed = at::dim_list_to_bitset(dims, self.dim());
    for (int64_t dim = 0; dim < self.dim(); ++dim) {
      const bool reduced = all || listed[dim];
      axes_.push_back({self.size(dim), self.stride(dim), reduced});
      if (reduced) count_ *= self.size(dim);
      if (!reduced || keepdim) sizes_.push_back(reduced ? 1 : self.size(dim));
    }
  }

  Tensor spread() const {
    Tensor result = call_.empty(sizes_, spread_dtype());
    compute(result, Tensor());
    return result;
  }

  TwoTensors spread_and_mean() const {
    Tensor result = call_.empty(sizes_, spread_dtype());
    Tensor mean = call_.empty(sizes_, self_.scalar_type());
    compute(result, mean);
    return {std::move(result), std::move(mean)};
  }

  Tensor& spread_into(Tensor& out) const {
    Out result(call_, "out", out, sizes_, spread_dtype());
    compute(result.dense(), Tensor());
    return result.commit();
  }

 private:
  at::ScalarType spread_dtype() const { return c10::toRealValueType(self_.scalar_type()); }

  // `mean` may be undefined.
  void compute(const Tensor& result, const Tensor& mean) const {
    constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
    const bool has_freedom = static_cast<double>(count_) > correction_;
    if (!whole_ && (!has_freedom || count_ == 0))
      return leave_to_pytorch(correction_, result, mean);
    if (self_.numel() == 0) {
      result.fill_(kNan);
      if (mean.defined()) mean.fill_(kNan);
      return;
    }
    const double correction = has_freedom ? correction_ : 0;
    if (is_kernel_float(self_.scalar_type())) {
      kernels::variance({axes_, correction, spread_ == Spread::kDeviation}, read(self_),
                        write(result), write(mean), torch_threads());
    } else {
      leave_to_pytorch(correction, result, mean);
    }
    // The card does not look at the data here, so constant data gives infinity too.
    if (!has_freedom) result.fill_(count_ == 1 ? kNan : std::numeric_limits<double>::infinity());
  }

  void leave_to_pytorch(double correction, const Tensor& result, const Tensor& mean) const {
    const auto [spread, average] =
        spread_ == Spread::kVariance
            ? delegate::call<at::_ops::var_mean_correction>(self_, dims_, correction, keepdim_)
            : delegate::call<at::_ops::std_mean_correction>(self_, dims_, correction, keepdim_);
    result.copy_(spread);
    if (mean.defined()) mean.copy_(average);
  }

  Call call_;
  Spread spread_;
  const Tensor& self_;
  at::OptionalIntArrayRef dims_;
  bool keepdim_;
  bool whole_;
  double correction_;
  c10::SmallVector<kernels::VarianceAxis, 6> axes_;
  c10::DimVector sizes_;
  int64_t count_ = 1;
};

template <Spread kSpread>
constexpr std::string_view kName = kSpread == Spread::kVariance ? "var" : "std";

template <Spread kSpread>
Tensor spread(const Tensor& self, at::OptionalIntArrayRef dims, const Correction& correction,
              bool keepdim) {
  return Reduction(kName<kSpread>, kSpread, self, dims, correction, keepdim).spread();
}

template <Spread kSpread>
TwoTensors spread_and_mean(const Tensor& self, at::OptionalIntArrayRef dims,
                           const Correction& correction, bool keepdim) {
  const std::string_view name = kSpread == Spread::kVariance ? "var_mean" : "std_mean";
  return Reduction(name, kSpread, self, dims, correction, keepdim).spread_and_mean();
}

template <Spread kSpread, class Operator>
Tensor& spread_out(const Tensor& self, at::OptionalIntArrayRef dims, const Correction& correction,
                   bool keepdim, Tensor& out) {
  if (!is_whole(correction)) {
    delegate::call<Operator>(self, dims, correction, keepdim, out);
    return out;
  }
  return Reduction(kName<kSpread>, kSpread, self, dims, correction, keepdim).spread_into(out);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  using enum Spread;
  m.impl("var.correction", &spread<kVariance>);
  m.impl("std.correction", &spread<kDeviation>);
  m.impl("var_mean.correction", &spread_and_mean<kVariance>);
  m.impl("std_mean.correction", &spread_and_mean<kDeviation>);
  m.impl("var.correction_out", &spread_out<kVariance, at::_ops::var_correction_out>);
  m.impl("std.correction_out", &spread_out<kDeviation, at::_ops::std_correction_out>);
}

}  // namespace foothill::ops
