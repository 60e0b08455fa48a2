#include "dispatch/dry/kernels.h"

#include <ATen/ExpandUtils.h>

#include <algorithm>
#include <optional>
#include <unordered_set>
#include <utility>
#include <vector>

#include "chips/operators.h"
#include "delegate/aliases.h"
#include "delegate/interception.h"
#include "delegate/values.h"
#include "dispatch/dry/forecast.h"
#include "dispatch/dry/placeholders.h"
#include "runtime/device/device.h"
#include "runtime/errors.h"

namespace foothill::dispatch::dry {
namespace {

using at::Tensor;
using Kernel = c10::function_ref<void()>;

// clang-format off
// Own kernels that only call operators or delegate. They run, and each step is intercepted.
constexpr std::string_view kMadeOfSteps =
    "__rshift__ _conv_depthwise2d _convolution _masked_scale _thnn_fused_gru_cell "
    "_thnn_fused_gru_cell_backward _thnn_fused_lstm_cell _thnn_fused_lstm_cell_backward_impl "
    "_to_copy adaptive_max_pool3d batch_norm_backward_elemt batch_norm_backward_reduce "
    "batch_norm_elemt batch_norm_gather_stats_with_counts batch_norm_stats clone eq ge "
    "grid_sampler_2d grid_sampler_3d gru gt le lstm lt max_pool1d max_pool2d_with_indices "
    "max_pool3d_with_indices native_layer_norm native_layer_norm_backward ne one_hot "
    "scaled_dot_product_attention";

// They work on storages, which meta tensors lack, and leave the bytes of large ones alone.
constexpr std::string_view kOnStorages =
    "_npu_format_cast clone_storage get_npu_format get_storage_size npu_change_data_ptr "
    "npu_format_cast npu_prefetch";

// Their schemas say that they update their first argument, but its values do not matter.
constexpr std::string_view kOverwriting =
    "bernoulli copy exponential fill normal random uniform zero";
// clang-format on

// Where no Meta kernel serves, the real one still runs on tensors of up to this size.
constexpr size_t kAffordableBytes = size_t{64} << 20;

constinit thread_local bool computing = false;

auto& kernels_that_touch_memory() {
  static auto* const schemas = new std::unordered_set<const c10::FunctionSchema*>;
  return *schemas;
}

class Computing {
 public:
  Computing() = default;
  ~Computing() { computing = before_; }
  Computing(const Computing&) = delete;
  Computing& operator=(const Computing&) = delete;

 private:
  bool before_ = std::exchange(computing, true);
};

// Programs compute with single numbers and with indices, so their placeholders must stay
// consistent. Whole tensors of made-up floats would only overflow.
bool has_useful_placeholders(const Tensor& tensor) {
  return !is_large(tensor) &&
         (tensor.numel() == 1 || at::isIntegralType(tensor.scalar_type(), /*includeBool=*/true));
}

// One call of a kernel that touches memory.
class Interception {
 public:
  Interception(const c10::OperatorHandle& op, c10::ArrayRef<Access> accesses, c10::Stack& stack)
      : op_(op),
        stem_(chips::stem_of(op.schema().name())),
        is_aten_(op.schema().name().starts_with("aten::")),
        stack_(stack),
        first_(stack.size() - accesses.size()) {
    for (size_t i = 0; i < accesses.size(); ++i) {
      const c10::IValue& value = stack[first_ + i];
      const bool overwrites =
          i == 0 && is_written(accesses[0]) && chips::lists(kOverwriting, stem_);
      const Access access = overwrites ? Access::kOverwrite : accesses[i];
      if (value.isDevice() && value.toDevice().is_privateuseone() && !device_) {
        device_ = runtime::resolve_device(std::optional(value.toDevice()));
      }
      delegate::for_each_tensor(value, [&](const Tensor& tensor) { add(tensor, access); });
    }
  }

  void run(Kernel kernel) {
    if (!device_ || !is_strided_) return compute(kernel);
    if (is_aten_ && stem_ == "copy") return copy(kernel);
    if (is_aten_ && chips::lists("_local_scalar_dense equal", stem_)) return read(kernel);
    if (is_aten_ && is_refused_by_kernel()) return compute(kernel);
    // Ascend's Meta kernels are its kernels without their loops, and would repeat their findings.
    if (!is_aten_ && is_small_ && unknown_.empty()) return compute(kernel);

    std::optional<Forecast> forecast;
    try {
      forecast.emplace(op_, arguments(), *device_);
    } catch (const std::exception& error) {
      // Many Meta kernels are Python, where signal handlers run.
      const std::string_view text = error.what();
      if (text.starts_with("KeyboardInterrupt") || text.starts_with("SystemExit")) throw;
      if (largest_ > kAffordableBytes) explain_failure();
    }
    // The kernel has the last word, so that its errors are those of a real run.
    if (!forecast) return compute(kernel);
    if (is_small_ && !forecast->has_large_result()) {
      if (unknown_.empty()) return compute(kernel);
      if (computes_on_placeholders() && try_to_compute(kernel)) return;
    }
    check_known_indices();
    skip(std::move(*forecast));
  }

  // For a kernel whose results have values only if all of its arguments do.
  void compute(Kernel kernel) {
    kernel();
    for (const Tensor& tensor : updated_) Write(tensor).finish(unknown_.empty());
    for (const Tensor& tensor : overwritten_) Write(tensor).finish(unknown_.empty());
    if (unknown_.empty()) return;
    for (const c10::IValue& value : arguments()) {
      delegate::for_each_tensor(value, [](const Tensor& result) { Write(result).finish(false); });
    }
  }

 private:
  // The results, once a kernel has run.
  ConstValues arguments() const { return ConstValues(stack_).subspan(first_); }

  void add(const Tensor& tensor, Access access) {
    is_strided_ &= tensor.layout() == at::kStrided && !tensor.is_nested();
    if (tensor.is_privateuseone() && !device_) device_ = tensor.device();
    if (access == Access::kNone || !is_strided_) return;
    is_small_ &= !is_large(tensor);
    largest_ = std::max(largest_, tensor.nbytes());
    if (access != Access::kOverwrite && !is_known(tensor)) unknown_.push_back(tensor);
    if (is_written(access)) (access == Access::kUpdate ? updated_ : overwritten_).push_back(tensor);
  }

  // Bad calls that a Meta kernel lets pass. The real one throws before it computes.
  bool is_refused_by_kernel() const {
    const bool needs_one_dtype = chips::lists("addbmm addmm baddbmm mm", stem_) &&
                                 !op_.schema().overload_name().starts_with("dtype");
    bool refused = false;
    for (size_t i = 0; i < arguments().size(); ++i) {
      if (!arguments()[i].isTensor() && !arguments()[i].isTensorList()) continue;
      if (op_.schema().arguments()[i].name().ends_with("_lengths")) continue;
      delegate::for_each_tensor(arguments()[i], [&](const Tensor& tensor) {
        refused |= tensor.device() != *device_ && (!tensor.is_cpu() || tensor.dim() != 0);
        refused |= needs_one_dtype && tensor.dtype() != arguments()[0].toTensor().dtype();
      });
    }
    return refused;
  }

  // A token beyond the vocabulary is as wrong without the embedding's values.
  void check_known_indices() const {
    if (!is_aten_ || stem_ != "index_select" || !is_known(arguments()[2].toTensor())) return;
    const Tensor index = delegate::cpu_alias(arguments()[2].toTensor(), delegate::Access::kRead);
    const Tensor& self = arguments()[0].toTensor();
    const int64_t size = self.dim() == 0 ? 1 : self.size(arguments()[1].toInt());
    TORCH_CHECK_INDEX(!index.lt(0).logical_or(index.ge(size)).any().item<bool>(),
                      "index out of range in self");
  }

  [[noreturn]] void explain_failure() const {
    try {
      throw;
    } catch (const c10::NotImplementedError&) {
      runtime::not_implemented(
          c10::str(op_.operator_name(), " on large tensors in a dry run: it has no Meta kernel"));
    }
  }

  bool computes_on_placeholders() const {
    return is_aten_ && std::ranges::all_of(unknown_, has_useful_placeholders) &&
           !shape_depends_on_values(op_, arguments()) && !has_own_placeholders(op_);
  }

  // A placeholder may be out of range, or a zero to divide by.
  bool try_to_compute(Kernel kernel) {
    const c10::Stack before(arguments().begin(), arguments().end());
    try {
      compute(kernel);
      return true;
    } catch (const c10::Error&) {
      replace_arguments(before);
      return false;
    }
  }

  void skip(Forecast forecast) {
    const c10::Stack results = std::move(forecast).allocate();
    forget_written();
    if (updated_.empty()) make_plausible(op_, arguments(), results);
    replace_arguments(results);
  }

  void forget_written() const {
    for (const Tensor& tensor : updated_) Write(tensor).finish(/*known=*/false);
    for (const Tensor& tensor : overwritten_) {
      fill_with_placeholders(tensor);
      Write(tensor).finish(/*known=*/false);
    }
  }

  void copy(Kernel kernel) {
    const Tensor to = arguments()[0].toTensor();
    const Tensor& from = arguments()[1].toTensor();
    if (to.is_meta() || from.is_meta() || !at::is_expandable_to(from.sizes(), to.sizes())) {
      return kernel();
    }
    if (to.is_cpu() && !unknown_.empty()) note_placeholder("copy", "a tensor goes to the host");
    if (is_small_) return compute(kernel);
    forget_written();
    replace_arguments({to});
  }

  void read(Kernel kernel) {
    if (!unknown_.empty()) note_placeholder(stem_ == "equal" ? "equal" : "item", "a value is read");
    if (is_small_) return kernel();
    const Tensor& self = arguments()[0].toTensor();
    if (stem_ == "equal")
      return replace_arguments({self.sizes() == arguments()[1].toTensor().sizes()});
    const Tensor host = at::detail::empty_cpu({1}, self.scalar_type());
    fill_with_placeholders(host);
    replace_arguments({host.item()});
  }

  void replace_arguments(const c10::Stack& values) {
    stack_.resize(first_);
    stack_.insert(stack_.end(), values.begin(), values.end());
  }

  const c10::OperatorHandle& op_;
  std::string stem_;
  bool is_aten_;
  c10::Stack& stack_;
  size_t first_;
  std::optional<c10::Device> device_;
  bool is_strided_ = true;
  bool is_small_ = true;
  size_t largest_ = 0;
  std::vector<Tensor> unknown_;  // Among those that it reads.
  std::vector<Tensor> updated_;
  std::vector<Tensor> overwritten_;
};

void intercept(const c10::OperatorHandle& op, const OperatorInfo& info, c10::Stack& stack,
               Kernel kernel) {
  const Computing no_further;
  const bool gives_view = std::ranges::any_of(op.schema().returns(), [](const auto& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  });
  if (!info.touches_values || gives_view) return kernel();
  const c10::impl::ExcludeDispatchKeyGuard plain(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
  Interception(op, info.accesses, stack).run(kernel);
}

void intercept_delegated(const c10::OperatorHandle& op, c10::Stack& stack, Kernel kernel) {
  if (computing) return kernel();
  if (op.schema().name().starts_with("aten::")) return intercept(op, info_of(op), stack, kernel);
  intercept(op, OperatorInfo(op.schema()), stack, kernel);
}

}  // namespace

bool intercepts() {
  return is_dry() && !computing;
}

void start() {
  if (is_dry()) delegate::interceptor = intercept_delegated;
}

void note_own_kernel(const c10::FunctionSchema& schema) {
  if (!chips::lists(kMadeOfSteps, chips::stem_of(schema.name()))) {
    kernels_that_touch_memory().insert(&schema);
  }
}

void run(const OperatorInfo& op, c10::Stack& stack, Kernel kernel, bool above_autograd) {
  const bool is_aten = op.schema.name().starts_with("aten::");
  if (is_aten && (above_autograd || !kernels_that_touch_memory().contains(&op.schema))) {
    return kernel();
  }
  const c10::OperatorHandle handle = c10::Dispatcher::singleton().findSchemaOrThrow(
      op.schema.name().c_str(), op.schema.overload_name().c_str());
  if (above_autograd || chips::lists(kOnStorages, chips::stem_of(op.schema.name()))) {
    return Interception(handle, op.accesses, stack).compute(kernel);
  }
  intercept(handle, op, stack, kernel);
}

void run_generated(at::TensorList reads, at::TensorList writes, Kernel kernel) {
  if (!intercepts()) return kernel();
  const Computing no_further;
  if (std::ranges::all_of(reads, is_known)) return kernel();
  for (const Tensor& tensor : writes) {
    if (tensor.is_cpu()) note_placeholder("copy", "a tensor goes to the host");
    fill_with_placeholders(tensor);
    Write(tensor).finish(/*known=*/false);
  }
}

}  // namespace foothill::dispatch::dry
