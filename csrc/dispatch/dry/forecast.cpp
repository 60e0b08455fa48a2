#include "dispatch/dry/forecast.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

#include <algorithm>

#include "chips/operators.h"
#include "delegate/aliases.h"
#include "delegate/values.h"
#include "dispatch/dry/placeholders.h"
#include "dispatch/dry/values.h"

namespace foothill::dispatch::dry {
namespace {

using at::Tensor;

constexpr std::string_view kAllSelected = "every element is taken to be selected";
constexpr std::string_view kUniques = "_unique _unique2 unique_consecutive unique_dim";

Tensor shape_only(at::IntArrayRef sizes, at::ScalarType dtype = at::kLong) {
  return at::detail::empty_meta(sizes, dtype);
}

bool is_mask(const Tensor& index) {
  return index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
}

int64_t most_selected(const Tensor& mask) {
  if (!is_known(mask)) return mask.numel();
  const Tensor host = mask.is_cpu() ? mask : delegate::cpu_alias(mask, delegate::Access::kRead);
  return host.count_nonzero().item<int64_t>();
}

// The card's bmm broadcasts a batch of 1, and mixes float dtypes.
void match_batches(c10::Stack& stack) {
  const Tensor left = stack[0].toTensor();
  const Tensor right = stack[1].toTensor();
  if (left.dim() != 3 || right.dim() != 3) return;
  if (left.size(0) == 1) stack[0] = left.expand({right.size(0), -1, -1});
  Tensor other = right.size(0) == 1 ? right.expand({left.size(0), -1, -1}) : right;
  if (left.is_floating_point() && right.is_floating_point()) {
    other = shape_only(other.sizes(), left.scalar_type());
  }
  stack[1] = other;
}

}  // namespace

bool shape_depends_on_values(const c10::OperatorHandle& op, ConstValues arguments) {
  if (op.schema().name() != "aten::index") return op.hasTag(at::Tag::dynamic_output_shape);
  bool found = false;
  delegate::for_each_tensor(
      arguments[1], [&](const Tensor& index) { found |= is_mask(index) && !is_known(index); });
  return found;
}

Forecast::Forecast(const c10::OperatorHandle& op, ConstValues arguments, c10::Device device)
    : stem_(chips::stem_of(op.schema().name())),
      device_(device),
      stack_(arguments.begin(), arguments.end()) {
  const bool is_aten = op.schema().name().starts_with("aten::");
  for (c10::IValue& value : stack_) {
    // Ascend's operators read lengths on the host, where ATen's Meta kernels want one device.
    delegate::map_tensors(value, [&](const Tensor& real) {
      return real.is_cpu() && (real.dim() == 0 || !is_aten) ? real : stand_in(real);
    });
    if (value.isGenerator()) value = c10::IValue();
    if (value.isDevice()) value = c10::Device(c10::kMeta);
  }
  const auto& parameters = op.schema().arguments();
  if (is_aten && !parameters.back().is_out() && take_bound(arguments)) return;
  if (is_aten && stem_ == "index") replace_masks(arguments[1], stack_[1]);
  if (is_aten && stem_ == "bmm") match_batches(stack_);
  try {
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::Meta), &stack_);
  } catch (const c10::NotImplementedError&) {
    // An operator that only updates its arguments needs no Meta kernel.
    const bool is_in_place = op.schema().name().ends_with('_');
    const size_t results = op.schema().returns().size();
    if (!is_in_place || results > 1) throw;
    stack_.assign(arguments.begin(), arguments.begin() + static_cast<ptrdiff_t>(results));
  }
}

Tensor Forecast::stand_in(const Tensor& real) {
  const Tensor other =
      at::detail::empty_strided_meta(real.sizes(), real.strides(), real.scalar_type());
  return stand_ins_.emplace_back(real, other).second;
}

// By one index for each of a mask's dimensions, as ATen does.
void Forecast::replace_masks(const c10::IValue& real, c10::IValue& indices) {
  c10::List<std::optional<Tensor>> replaced;
  for (size_t i = 0; const c10::IValue& item : real.toListRef()) {
    const c10::IValue& other = indices.toListRef()[i++];
    if (!item.isTensor() || !item.toTensor().defined() || !is_mask(item.toTensor())) {
      replaced.push_back(other.toOptional<Tensor>());
      continue;
    }
    const Tensor& mask = item.toTensor();
    if (!is_known(mask)) bound_ = kAllSelected;
    const at::IntArrayRef sizes = stack_[0].toTensor().sizes();
    TORCH_CHECK_INDEX(replaced.size() + mask.dim() <= sizes.size() &&
                          sizes.slice(replaced.size(), mask.dim()) == mask.sizes(),
                      "The shape of the mask ", mask.sizes(),
                      " does not match the shape of the indexed tensor ", sizes);
    const Tensor index = shape_only({most_selected(mask)});
    for (int64_t dim = 0; dim < mask.dim(); ++dim) replaced.push_back(index);
  }
  indices = replaced;
}

bool Forecast::take_bound(ConstValues arguments) {
  if (!arguments[0].isTensor()) return false;
  const Tensor& self = arguments[0].toTensor();
  if (stem_ == "masked_select" && is_mask(arguments[1].toTensor()) && self.numel() != 0) {
    const Tensor& mask = arguments[1].toTensor();
    const int64_t all = c10::multiply_integers(at::infer_size(self.sizes(), mask.sizes()));
    const int64_t count = all == 0 ? 0 : all / mask.numel() * most_selected(mask);
    stack_ = {shape_only({count}, self.scalar_type())};
    if (!is_known(mask)) bound_ = kAllSelected;
    return true;
  }
  if (is_known(self)) return false;
  if (stem_ == "nonzero") {
    stack_ = {shape_only({self.numel(), self.dim()})};
    bound_ = kAllSelected;
  } else if (chips::lists(kUniques, stem_)) {
    const c10::IValue& dim = stem_ == "unique_dim" ? arguments[1] : arguments.back();
    const int64_t count = dim.isInt() ? self.size(dim.toInt()) : self.numel();
    const at::IntArrayRef flat(count);
    stack_ = {shape_only(dim.isInt() ? self.sizes() : flat, self.scalar_type()),
              shape_only(dim.isInt() ? flat : self.sizes())};
    if (stem_ != "_unique") stack_.emplace_back(shape_only(flat));
    bound_ = "every element is taken to be distinct";
  } else if (stem_ == "bincount") {
    const bool weighted = arguments[1].isTensor() && arguments[1].toTensor().defined();
    stack_ = {shape_only({std::max<int64_t>(arguments[2].toInt(), 1)},
                         weighted ? arguments[1].toTensor().scalar_type() : at::kLong)};
    bound_ = "every value is taken to be below minlength";
  } else if (stem_ == "repeat_interleave" && arguments.size() == 2 && arguments[1].isNone()) {
    const int64_t total =
        is_large(self) ? self.numel()
                       : delegate::cpu_alias(self, delegate::Access::kRead).sum().item<int64_t>();
    stack_ = {shape_only({std::max(total, self.numel())}, self.scalar_type())};
    bound_ = "the placeholders are taken as the repeats, which is no upper bound";
  }
  return !bound_.empty();
}

bool Forecast::has_large_result() const {
  bool found = false;
  const auto look = [&](const Tensor& tensor) { found |= tensor.nbytes() > kSmallBytes; };
  for (const c10::IValue& value : stack_) delegate::for_each_tensor(value, look);
  return found;
}

c10::Stack Forecast::allocate() && {
  if (!bound_.empty()) note_bound(stem_, bound_);
  for (const auto& [real, other] : stand_ins_) {
    if (real.sizes() != other.sizes()) real.resize_(other.sizes());
  }
  for (c10::IValue& value : stack_) {
    delegate::map_tensors(value, [&](const Tensor& result) { return real_result(result); });
  }
  return std::move(stack_);
}

// A Meta kernel that is a decomposition may return a view of an argument, where no real one does.
Tensor Forecast::real_result(const Tensor& result) const {
  if (!result.is_meta()) return result;
  for (const auto& [real, other] : stand_ins_) {
    if (result.is_same(other)) return real;
  }
  const at::TensorOptions options = result.options().device(device_);
  Tensor blank = result.is_non_overlapping_and_dense()
                     ? at::empty_strided(result.sizes(), result.strides(), options)
                     : at::empty(result.sizes(), options);
  fill_with_placeholders(blank);
  Write(blank).finish(/*known=*/false);
  return blank;
}

}  // namespace foothill::dispatch::dry
