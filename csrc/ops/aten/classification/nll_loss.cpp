// The negative log-likelihood loss, which is the second half of cross entropy. It reads one element
// for each target, so it needs no SIMD. Sums are float64, and results are rounded once.
#include <ATen/core/Tensor.h>
#include <ATen/ops/nll_loss2d_backward_ops.h>
#include <ATen/ops/nll_loss2d_forward_ops.h>
#include <ATen/ops/nll_loss_backward_ops.h>
#include <ATen/ops/nll_loss_forward_ops.h>
#include <torch/library.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>

#include "delegate/delegate.h"
#include "ops/aten/classification/axis.h"
#include "ops/framework/argument.h"
#include "ops/framework/out.h"
#include "ops/framework/tensors.h"
#include "runtime/errors.h"

namespace foothill::ops {
namespace {

// The ranks of `self` that an operator takes.
enum class LossInput { kRows, kImages };

// A valid call that has elements. PyTorch serves all others, and so words the errors.
class Likelihood {
 public:
  static std::optional<Likelihood> of(LossInput input, const Tensor& self, const Tensor& target,
                                      const OptionalTensor& weight, int64_t reduction,
                                      int64_t ignore_index) {
    const int64_t rank = self.dim();
    const int64_t axis = rank == 1 ? 0 : 1;
    const auto shape = shape_along(self, axis);
    if (!shape || (input == LossInput::kRows ? rank > 2 : rank != 4)) return std::nullopt;
    at::DimVector positions(self.sizes());
    positions.erase(positions.begin() + axis);
    const bool has_targets =
        target.device() == self.device() &&
        (target.sizes().equals(positions) || (rank == 1 && target.sizes().equals({1}))) &&
        (target.scalar_type() == at::kLong || (rank <= 2 && target.scalar_type() == at::kByte));
    if (!has_targets || reduction < 0 || reduction >= at::Reduction::END ||
        (given(weight) && !has(or_undefined(weight), self, {shape->length}))) {
      return std::nullopt;
    }
    Likelihood call(self, *shape, target, weight, reduction, ignore_index);
    const auto is_valid = [&](int64_t label) {
      return label == ignore_index || (label >= 0 && label < shape->length);
    };
    return std::ranges::all_of(call.labels(), is_valid) ? std::optional(std::move(call))
                                                        : std::nullopt;
  }

  // The loss and the total weight.
  TwoTensors forward() const {
    const Tensor loss = new_tensor(loss_sizes());
    const Tensor total_weight = new_tensor({});
    const auto dense_self = self_.expect_contiguous();
    with_type([&]<class T>(T) {
      const T* x = dense_self->const_data_ptr<T>();
      T* losses = loss.mutable_data_ptr<T>();
      if (!reduces()) std::fill_n(losses, loss.numel(), T(0));
      double sum = 0;
      double total = 0;
      for_each_target<T>(0, shape_.outer, [&](int64_t position, int64_t element, float weight) {
        const double term = -double{weight} * static_cast<float>(x[element]);
        if (!reduces()) return void(losses[position] = static_cast<float>(term));
        sum += term;
        total += weight;
      });
      if (reduces()) *losses = static_cast<float>(averages() ? sum / total : sum);
      *total_weight.mutable_data_ptr<T>() = static_cast<float>(total);
    });
    return {loss, total_weight};
  }

  bool takes(const Tensor& grad_output, const Tensor& total_weight) const {
    return has(grad_output, self_, loss_sizes()) && has(total_weight, self_, {});
  }

  Tensor backward(const Tensor& grad_output, const Tensor& total_weight) const {
    Tensor result = new_tensor(self_.sizes());
    const Tensor dense_grad = grad_output.contiguous();
    with_type([&]<class T>(T) {
      const T* dy = dense_grad.const_data_ptr<T>();
      T* dx = result.mutable_data_ptr<T>();
      const float divisor = averages() ? static_cast<float>(*total_weight.const_data_ptr<T>()) : 1;
      const int64_t sample = shape_.length * shape_.inner;
      constexpr int64_t kGrain = 1 << 16;
      torch_threads().split(shape_.outer, kGrain / sample, [&](int64_t begin, int64_t end) {
        std::memset(static_cast<void*>(dx + begin * sample), 0, (end - begin) * sample * sizeof(T));
        for_each_target<T>(begin, end, [&](int64_t position, int64_t element, float weight) {
          dx[element] = -weight * (static_cast<float>(dy[reduces() ? 0 : position]) / divisor);
        });
      });
    });
    return result;
  }

 private:
  Likelihood(const Tensor& self, kernels::AxisShape shape, const Tensor& target,
             const OptionalTensor& weight, int64_t reduction, int64_t ignore_index)
      : self_(self),
        shape_(shape),
        target_(target.scalar_type() == at::kLong
                    ? target.expect_contiguous()
                    : c10::MaybeOwned<Tensor>::owned(target.to(at::kLong).contiguous())),
        weight_(dense(weight)),
        reduction_(reduction),
        ignore_index_(ignore_index) {}

  // Whether the tensor has these sizes, and the model's dtype and device.
  static bool has(const Tensor& tensor, const Tensor& model, at::IntArrayRef sizes) {
    return tensor.dtype() == model.dtype() && tensor.device() == model.device() &&
           tensor.sizes() == sizes;
  }

  // A single sample's loss is a scalar and has a total weight, whatever the reduction.
  bool reduces() const { return reduction_ != at::Reduction::None || self_.dim() == 1; }
  bool averages() const { return reduction_ == at::Reduction::Mean; }
  at::IntArrayRef loss_sizes() const { return reduces() ? at::IntArrayRef() : target_->sizes(); }

  std::span<const int64_t> labels() const {
    return {target_->const_data_ptr<int64_t>(), static_cast<size_t>(target_->numel())};
  }

  Tensor new_tensor(at::IntArrayRef sizes) const {
    return empty_npu(sizes, self_.scalar_type(), self_.device().index());
  }

  template <class Body>
  void with_type(const Body& body) const {
    if (self_.scalar_type() == at::kFloat) return body(float{});
    self_.scalar_type() == at::kHalf ? body(at::Half{}) : body(at::BFloat16{});
  }

  // Calls visit(position, element, weight) for each target of these samples that is not ignored.
  // The first two count in `target` and in `self`.
  template <class T, class Visit>
  void for_each_target(int64_t begin, int64_t end, const Visit& visit) const {
    const T* weights = weight_.defined() ? weight_.const_data_ptr<T>() : nullptr;
    const std::span<const int64_t> all = labels();
    for (int64_t sample = begin; sample < end; ++sample) {
      for (int64_t i = 0; i < shape_.inner; ++i) {
        const int64_t position = sample * shape_.inner + i;
        const int64_t label = all[position];
        if (label == ignore_index_) continue;
        visit(position, (sample * shape_.length + label) * shape_.inner + i,
              weights != nullptr ? static_cast<float>(weights[label]) : 1.0F);
      }
    }
  }

  const Tensor& self_;
  kernels::AxisShape shape_;
  c10::MaybeOwned<Tensor> target_;
  Tensor weight_;
  int64_t reduction_;
  int64_t ignore_index_;
};

template <class Op, LossInput kInput>
TwoTensors likelihood_loss(const Tensor& self, const Tensor& target, const OptionalTensor& weight,
                           int64_t reduction, int64_t ignore_index) {
  const auto call = Likelihood::of(kInput, self, target, weight, reduction, ignore_index);
  return call ? call->forward() : delegate::call<Op>(self, target, weight, reduction, ignore_index);
}

// PyTorch's kernel would sum in half precision, and write before it has checked the targets.
template <class Functional, LossInput kInput>
std::tuple<Tensor&, Tensor&> likelihood_loss_into(const Tensor& self, const Tensor& target,
                                                  const OptionalTensor& weight, int64_t reduction,
                                                  int64_t ignore_index, Tensor& output,
                                                  Tensor& total_weight) {
  const auto [loss, total] =
      likelihood_loss<Functional, kInput>(self, target, weight, reduction, ignore_index);
  const Call call(kInput == LossInput::kRows ? "nll_loss_forward" : "nll_loss2d_forward",
                  {{"self", self}});
  Out first(call, "output", output, loss.sizes(), loss.scalar_type());
  Out second(call, "total_weight", total_weight, total.sizes(), total.scalar_type());
  first.dense().copy_(loss);
  second.dense().copy_(total);
  first.commit();
  second.commit();
  return {output, total_weight};
}

template <class Op, LossInput kInput>
Tensor likelihood_gradient(const Tensor& grad_output, const Tensor& self, const Tensor& target,
                           const OptionalTensor& weight, int64_t reduction, int64_t ignore_index,
                           const Tensor& total_weight) {
  const auto call = Likelihood::of(kInput, self, target, weight, reduction, ignore_index);
  if (call && call->takes(grad_output, total_weight)) {
    return call->backward(grad_output, total_weight);
  }
  // PyTorch's kernel trusts its targets here, and would go out of bounds.
  if (self.dim() > 0 && target.numel() != 0 && c10::isIntegralType(target.scalar_type(), false)) {
    const int64_t classes = self.size(self.dim() == 1 ? 0 : 1);
    const Tensor labels = target.to(at::kLong);
    const Tensor wrong = labels.masked_select(
        labels.ne(ignore_index).logical_and(labels.lt(0).logical_or(labels.ge(classes))));
    if (wrong.numel() != 0 || classes == 0) {
      runtime::fail("nll_loss_backward", runtime::kOpsValue,
                    c10::str("each target must be one of the ", classes, " classes, but got ",
                             wrong.numel() != 0 ? wrong[0].item<int64_t>() : ignore_index));
    }
  }
  return delegate::call<Op>(grad_output, self, target, weight, reduction, ignore_index,
                            total_weight);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  namespace op = at::_ops;
  using enum LossInput;
  m.impl("nll_loss_forward", TORCH_FN((likelihood_loss<op::nll_loss_forward, kRows>)));
  m.impl("nll_loss_forward.output", TORCH_FN((likelihood_loss_into<op::nll_loss_forward, kRows>)));
  m.impl("nll_loss_backward", TORCH_FN((likelihood_gradient<op::nll_loss_backward, kRows>)));
  m.impl("nll_loss2d_forward", TORCH_FN((likelihood_loss<op::nll_loss2d_forward, kImages>)));
  m.impl("nll_loss2d_forward.output",
         TORCH_FN((likelihood_loss_into<op::nll_loss2d_forward, kImages>)));
  m.impl("nll_loss2d_backward", TORCH_FN((likelihood_gradient<op::nll_loss2d_backward, kImages>)));
}

}  // namespace foothill::ops
