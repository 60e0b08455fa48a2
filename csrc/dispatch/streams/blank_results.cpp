#include "dispatch/streams/blank_results.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/util/ScopeExit.h>

#include <cstring>

#include "chips/operators.h"
#include "delegate/values.h"
#include "dispatch/dry/values.h"
#include "runtime/device/generator.h"
#include "runtime/memory/layout.h"

namespace foothill::dispatch {
namespace {

using at::Tensor;

// clang-format off
// Their results here have other dtypes, shapes or formats than their Meta kernels say.
constexpr std::string_view kUnlikeMeta =
    "__rshift__ _batch_norm_no_update _batch_norm_with_update _embedding_bag "
    "_embedding_bag_forward_only _fft_c2c _fft_c2r _fft_r2c _linalg_svd _native_batch_norm_legit "
    "_native_batch_norm_legit_no_training "
    "_npu_format_cast _scaled_dot_product_flash_attention_for_cpu adaptive_max_pool3d "
    "max_pool2d_with_indices max_pool3d_with_indices native_batch_norm native_batch_norm_backward "
    "native_group_norm native_group_norm_backward native_layer_norm native_layer_norm_backward "
    "npu_format_cast";
constexpr std::string_view kTakeHostTensors =
    "aten::copy_ aten::_to_copy npu::npu_fusion_attention_v3 npu::npu_fusion_attention_grad_v3";
// clang-format on

// One trial of a call, on stand-ins for its tensors: meta tensors, or zeros on the device.
class Trial {
 public:
  Trial(const c10::OperatorHandle& op, ConstValues arguments, c10::Device device, bool on_meta)
      : device_(device), on_meta_(on_meta), stack_(arguments.begin(), arguments.end()) {
    at::Generator generator = runtime::default_generator(device.index());
    for (c10::IValue& value : stack_) {
      delegate::map_tensors(value, [&](const Tensor& real) { return stand_in(real); });
      if (value.isGenerator() && value.toGenerator().device().is_privateuseone()) {
        generator = value.toGenerator();
        if (on_meta) value = c10::IValue();
      }
      if (on_meta && value.isDevice()) {
        device_ = value.toDevice();
        value = c10::Device(c10::kMeta);
      }
    }
    const auto restore =
        c10::make_scope_exit([&, state = on_meta ? Tensor() : generator.get_state()] {
          if (state.defined()) generator.set_state(state);
        });
    using enum c10::DispatchKey;
    op.redispatchBoxed(c10::DispatchKeySet(on_meta ? Meta : PrivateUse1), &stack_);
  }

  torch::jit::Stack real_results() && {
    for (const auto& [real, other] : pairs_) {
      if (real.sizes() != other.sizes()) real.resize_(other.sizes());
    }
    for (c10::IValue& value : stack_) {
      delegate::map_tensors(value, [&](const Tensor& result) { return real_result(result); });
    }
    return std::move(stack_);
  }

 private:
  Tensor stand_in(const Tensor& real) {
    if (real.is_cpu() && real.dim() == 0 && !real.is_pinned()) return real;
    Tensor other;
    if (on_meta_) {
      other = at::detail::empty_strided_meta(real.sizes(), real.strides(), real.scalar_type());
    } else if (real.is_cpu()) {
      other = real.clone();  // The host's values are known, and may be lengths.
    } else {
      other = at::empty_strided(real.sizes(), real.strides(), real.options());
      fill(other, 0);
      runtime::inherit_format(other, real);
    }
    return pairs_.emplace_back(real, other).second;
  }

  Tensor real_result(const Tensor& result) const {
    for (const auto& [real, other] : pairs_) {
      if (result.is_same(other)) return real;
      if (result.is_alias_of(other)) {
        return real.as_strided(result.sizes(), result.strides(),
                               real.storage_offset() + result.storage_offset());
      }
    }
    if (result.is_cpu()) return result;
    const c10::Device device = on_meta_ ? device_ : result.device();
    const auto options = result.options().device(device).pinned_memory(device.is_cpu());
    Tensor blank = result.is_non_overlapping_and_dense()
                       ? at::empty_strided(result.sizes(), result.strides(), options)
                       : at::empty(result.sizes(), options);
    // NaN in every float, and -1 in signed integers.
    fill(blank, blank.scalar_type() == at::kBool ? 1 : 0xFF);
    runtime::inherit_format(blank, result);
    return blank;
  }

  static void fill(const Tensor& tensor, int byte) {
    const c10::Storage& storage = tensor.storage();
    if (storage.nbytes() == 0 || dry::is_large(tensor)) return;
    std::memset(storage.mutable_data(), byte, storage.nbytes());
  }

  c10::Device device_;
  bool on_meta_;
  torch::jit::Stack stack_;
  std::vector<std::pair<Tensor, Tensor>> pairs_;
};

// A Meta kernel would not object to them.
bool has_mixed_devices(const c10::OperatorHandle& op, ConstValues arguments, c10::Device device) {
  bool mixed = false;
  for (const c10::IValue& value : arguments) {
    delegate::for_each_tensor(value, [&](const Tensor& tensor) {
      mixed |= tensor.device() != device && (!tensor.is_cpu() || tensor.dim() != 0);
    });
  }
  return mixed && !chips::lists(kTakeHostTensors, op.schema().name());
}

}  // namespace

// The device's kernel has the last word, so that its errors are those of eager mode. But zeros are
// not valid for every operator, and a large call would cost its whole time.
torch::jit::Stack blank_results(const c10::OperatorHandle& op, ConstValues arguments,
                                c10::Device device) {
  const c10::impl::ExcludeDispatchKeyGuard plain(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
  std::optional<Trial> trial;
  if (!chips::lists(kUnlikeMeta, chips::stem_of(op.schema().name())) &&
      !has_mixed_devices(op, arguments, device)) {
    try {
      trial.emplace(op, arguments, device, /*on_meta=*/true);
    } catch (const std::exception&) {
      trial.reset();
    }
  }
  if (!trial) trial.emplace(op, arguments, device, /*on_meta=*/false);
  return std::move(*trial).real_results();
}

}  // namespace foothill::dispatch
