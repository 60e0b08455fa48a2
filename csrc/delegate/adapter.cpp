#include "delegate/adapter.h"

#include <ATen/autocast_mode.h>
#include <c10/util/SmallVector.h>

#include <bit>
#include <utility>

#include "chips/operators.h"
#include "delegate/values.h"
#include "runtime/device/device.h"
#include "runtime/dtype_sets.h"
#include "runtime/kernel_scope.h"

namespace foothill::delegate {
namespace {

using at::Tensor;
using c10::IValue;
using chips::dtypes::kFloats;
using chips::dtypes::kHalves;

// Each list also covers the operator's _backward and _forward.
// clang-format off
constexpr std::string_view kNoHalfKernel =
    "_add_relu _cdist _linalg_svd _pdist _upsample_bicubic2d_aa _upsample_bilinear2d_aa avg_pool3d "
    "cdist ctc_loss inverse linalg_cholesky linalg_qr linalg_solve_triangular multi_margin_loss "
    "multilabel_margin_loss pdist rrelu_with_noise slogdet triangular_solve";

constexpr std::string_view kAccumulatesInHalf =
    "_adaptive_avg_pool3d _conv_depthwise2d _nnpack_spatial_convolution _slow_conv2d "
    "_upsample_nearest_exact1d_backward _upsample_nearest_exact2d_backward "
    "_upsample_nearest_exact3d_backward adaptive_avg_pool3d affine_grid_generator "
    "binary_cross_entropy binary_cross_entropy_with_logits col2im conv_tbc cumprod "
    "embedding_dense_backward grid_sampler_2d grid_sampler_3d logsumexp prod slow_conv3d "
    "slow_conv_dilated2d slow_conv_dilated3d "
    "slow_conv_transpose2d slow_conv_transpose3d soft_margin_loss upsample_bicubic2d "
    "upsample_bilinear2d upsample_linear1d upsample_nearest1d_backward "
    "upsample_nearest2d_backward upsample_nearest3d_backward upsample_trilinear3d";

constexpr std::string_view kNoIntegerKernel = "histc max_unpool2d max_unpool3d";

constexpr std::string_view kNoBoolKernel =
    "abs reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d "
    "replication_pad3d";

constexpr std::string_view kTakesMixedFloats =
    "_thnn_fused_gru_cell _thnn_fused_lstm_cell addmv gru gru_cell lstm lstm_cell";

// PyTorch runs these tensor by tensor, with the operator of the same name.
constexpr std::string_view kCompoundForeach = "add addcdiv addcmul lerp pow sub";

constexpr std::pair<std::string_view, const char*> kTakesInt32[] = {
    {"multi_margin_loss multilabel_margin_loss nll_loss nll_loss2d", "target"},
    {"gather index_copy index_fill put scatter scatter_add scatter_reduce take", "index"},
    {"adaptive_max_pool2d_backward adaptive_max_pool3d_backward max_pool2d_with_indices_backward "
     "max_pool3d_with_indices_backward max_unpool2d max_unpool3d take_along_dim", "indices"},
    {"searchsorted", "sorter"}};
// clang-format on

bool covers(std::string_view list, std::string_view stem) {
  if (chips::lists(list, stem)) return true;
  return (stem.ends_with("_backward") || stem.ends_with("_forward")) &&
         chips::lists(list, stem.substr(0, stem.rfind('_')));
}

bool is_npu_float(const Tensor& tensor) {
  return tensor.is_privateuseone() && tensor.is_floating_point();
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

// One call, computed in float32 and rounded once.
class Widened {
 public:
  Widened(const c10::FunctionSchema& schema, c10::Stack& stack)
      : schema_(schema), stack_(stack), first_(stack.size() - schema.arguments().size()) {}

  // The dtype to round to. None if there is no half precision, or the CPU should judge the call.
  std::optional<at::ScalarType> result_dtype(bool may_mix) const {
    chips::Dtypes used = 0;
    for (size_t i = first_; i < stack_.size(); ++i) {
      for_each_tensor(stack_[i], [&](const Tensor& tensor) {
        if (is_npu_float(tensor)) used |= runtime::bit_of(tensor.scalar_type());
      });
    }
    if ((used & kHalves) == 0 || (used & ~kFloats) != 0) return std::nullopt;
    if (!std::has_single_bit(used)) return may_mix ? std::optional(at::kFloat) : std::nullopt;
    const auto dtype = static_cast<at::ScalarType>(std::countr_zero(used));
    const IValue* asked = dtype_argument();
    if (asked != nullptr && asked->toScalarType() != dtype) return std::nullopt;
    return dtype;
  }

  void run(at::ScalarType dtype, Adapter::Kernel kernel) {
    if (IValue* asked = dtype_argument()) *asked = at::kFloat;
    for (size_t i = first_; i < stack_.size(); ++i) {
      const bool written = is_written(schema_.arguments()[i - first_]);
      map_tensors(stack_[i], [&](Tensor tensor) {
        if (!is_npu_float(tensor)) return tensor;
        Tensor wide = tensor.to(at::kFloat);
        if (written) written_.emplace_back(std::move(tensor), wide);
        return wide;
      });
    }
    kernel();
    for (const auto& [narrow, wide] : written_) {
      if (narrow.is_same(wide)) continue;
      if (narrow.sym_sizes() != wide.sym_sizes()) narrow.resize__symint(wide.sym_sizes());
      narrow.copy_(wide);
    }
    for (size_t i = first_; i < stack_.size(); ++i) {
      map_tensors(stack_[i], [&](const Tensor& result) { return narrowed(result, dtype); });
    }
  }

 private:
  IValue* dtype_argument() const {
    const auto index = schema_.argumentIndexWithName("dtype");
    return index && !stack_[first_ + *index].isNone() ? &stack_[first_ + *index] : nullptr;
  }

  Tensor narrowed(const Tensor& result, at::ScalarType dtype) const {
    for (const auto& [narrow, wide] : written_) {
      if (result.is_same(wide)) return narrow;
    }
    return result.scalar_type() == at::kFloat ? result.to(dtype) : result;
  }

  const c10::FunctionSchema& schema_;
  c10::Stack& stack_;
  size_t first_;
  c10::SmallVector<std::pair<Tensor, Tensor>, 2> written_;
};

void in_float32(const c10::FunctionSchema& schema, c10::Stack& stack, bool may_mix,
                Adapter::Kernel kernel) {
  Widened call(schema, stack);
  if (const auto dtype = call.result_dtype(may_mix)) {
    call.run(*dtype, kernel);
  } else {
    kernel();
  }
}

// Arguments: self, dim, half_to_float.
void softmax_to_float(IValue* arguments) {
  const Tensor& self = arguments[0].toTensor();
  if (!arguments[2].toBool() || (runtime::bit_of(self.scalar_type()) & kHalves) == 0) return;
  arguments[0] = self.to(at::kFloat);
  arguments[2] = false;
}

// Arguments: grad_output, output, dim, input_dtype, and perhaps an out tensor.
void softmax_gradient_from_float(const c10::FunctionSchema& schema, c10::Stack& stack,
                                 Adapter::Kernel kernel) {
  IValue* arguments = &stack[stack.size() - schema.arguments().size()];
  const at::ScalarType dtype = arguments[3].toScalarType();
  if (arguments[0].toTensor().scalar_type() != at::kFloat ||
      (runtime::bit_of(dtype) & kHalves) == 0) {
    kernel();
    return;
  }
  arguments[3] = at::kFloat;
  Widened(schema, stack).run(dtype, kernel);
}

// Computes on a float64 copy of bool or integer `self`, and gives the result its dtype. `self` may
// be written, or else the last argument may be an out tensor.
void in_float64(const c10::FunctionSchema& schema, c10::Stack& stack, Adapter::Kernel kernel) {
  const size_t first = stack.size() - schema.arguments().size();
  const Tensor self = stack[first].toTensor();
  const bool has_out = schema.arguments().back().is_out();
  const Tensor out = has_out                             ? stack.back().toTensor()
                     : is_written(schema.arguments()[0]) ? self
                                                         : Tensor();
  const at::ScalarType dtype = self.scalar_type();
  if (out.defined() && out.scalar_type() != dtype) return kernel();
  const at::TensorOptions wide = self.options().dtype(at::kDouble);
  stack[first] = self.new_empty(self.sizes(), wide).copy_(self);
  if (has_out) stack.back() = out.new_empty({0}, wide.device(out.device()));
  kernel();
  const Tensor result = stack.back().toTensor().to(at::kLong).to(dtype);
  stack.back() = out.defined() ? out.resize_(result.sizes()).copy_(result) : result;
}

bool fits_float64(const Tensor& integers) {
  constexpr int64_t kLargest = int64_t{1} << 53;
  return integers.element_size() < 8 || integers.clamp(-kLargest, kLargest).equal(integers);
}

}  // namespace

Adapter::Adapter(const c10::FunctionSchema& schema) {
  constexpr std::string_view kForeach = "_foreach_";
  const std::string stem = chips::stem_of(schema.name());
  widens_steps_ =
      stem.starts_with(kForeach) && chips::lists(kCompoundForeach, stem.substr(kForeach.size()));
  const bool rounds = stem == "round" && schema.argumentIndexWithName("decimals");
  if (rounds || chips::lists(kNoIntegerKernel, stem)) in_float64_ = chips::dtypes::kIntegers;
  if (chips::lists(kNoBoolKernel, stem)) in_float64_ = chips::dtypes::kBool;
  if (stem == "hardsigmoid") in_float64_ = chips::dtypes::kInt32;
  counts_ = stem == "histc";
  if (covers(kNoHalfKernel, stem) || covers(kAccumulatesInHalf, stem) || rounds || counts_) {
    floats_ = Floats::kInFloat32;
  } else if (chips::lists(kTakesMixedFloats, stem)) {
    floats_ = Floats::kMixedInFloat32;
  } else if (chips::lists(kCompoundForeach, stem)) {
    floats_ = Floats::kInFloat32AsStep;
  } else if (stem == "_softmax" || stem == "_log_softmax") {
    floats_ = Floats::kHalfToFloat;
  } else if (stem == "_softmax_backward_data" || stem == "_log_softmax_backward_data") {
    floats_ = Floats::kHalfToFloatBackward;
  }
  for (const auto& [operators, argument] : kTakesInt32) {
    if (covers(operators, stem)) index_ = schema.argumentIndexWithName(argument);
  }
}

void Adapter::run(const c10::FunctionSchema& schema, c10::Stack& stack, Kernel kernel) const {
  IValue* arguments = &stack[stack.size() - schema.arguments().size()];
  if (index_ && arguments[*index_].isTensor()) {
    const Tensor& index = arguments[*index_].toTensor();
    if (index.defined() && index.scalar_type() == at::kInt)
      arguments[*index_] = index.to(at::kLong);
  }
  if (in_float64_ != 0) {
    const Tensor& self = arguments[0].toTensor();
    if ((runtime::bit_of(self.scalar_type()) & in_float64_) != 0 &&
        (counts_ || fits_float64(self))) {
      return in_float64(schema, stack, kernel);
    }
  }
  switch (floats_) {
    case Floats::kAsGiven:
      break;
    case Floats::kInFloat32AsStep:
      if (const auto* scope = runtime::KernelScope::current();
          !scope || !scope->traits.widens_steps)
        break;
      [[fallthrough]];
    case Floats::kInFloat32:
      return in_float32(schema, stack, /*may_mix=*/false, kernel);
    case Floats::kMixedInFloat32:
      // Autocast has yet to choose the dtypes of a recurrent layer's steps.
      if (at::autocast::is_autocast_enabled(runtime::kNpu)) break;
      return in_float32(schema, stack, /*may_mix=*/true, kernel);
    case Floats::kHalfToFloat:
      softmax_to_float(arguments);
      break;
    case Floats::kHalfToFloatBackward:
      return softmax_gradient_from_float(schema, stack, kernel);
  }
  kernel();
}

}  // namespace foothill::delegate
