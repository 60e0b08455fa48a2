#include "dispatch/registration.h"

#include <torch/library.h>

#include <set>
#include <unordered_set>
#include <utility>

#include "chips/operators.h"
#include "delegate/delegate.h"
#include "delegate/values.h"
#include "dispatch/direct.h"
#include "dispatch/dry/kernels.h"
#include "dispatch/fake_tensors.h"
#include "dispatch/inner_steps.h"
#include "dispatch/launch.h"
#include "dispatch/result_strides.h"
#include "runtime/errors.h"
#include "runtime/kernel_scope.h"
#include "runtime/memory/storage.h"

namespace foothill::dispatch {
namespace {

using c10::DispatchKey;
using c10::OperatorHandle;

// clang-format off
// Composites that need a rule or an Adapter of their own, or whose steps would meet rules that the
// card's single kernel does not.
constexpr std::string_view kWholeComposites =
    "_foreach_add _foreach_addcdiv _foreach_addcmul _foreach_div _foreach_exp _foreach_expm1 "
    "_foreach_lerp _foreach_log _foreach_log10 _foreach_log1p _foreach_log2 _foreach_neg "
    "_foreach_pow _foreach_reciprocal _foreach_sub _foreach_zero _nnpack_spatial_convolution "
    "_thnn_fused_gru_cell _thnn_fused_lstm_cell _weight_norm affine_grid_generator "
    "affine_grid_generator_backward binary_cross_entropy_with_logits bitwise_xor cdist "
    "constant_pad_nd conv_tbc conv_tbc_backward ctc_loss fill_diagonal fmod gru gru_cell "
    "index_fill inverse linalg_cholesky logical_and logical_or logsumexp lstm lstm_cell max_pool1d "
    "mv nanmedian one_hot pdist repeat repeat_interleave resize_as rsub "
    "scaled_dot_product_attention slogdet soft_margin_loss soft_margin_loss_backward sort stft "
    "take_along_dim xlogy";

// Those of them whose gradient is one kernel too. PyTorch's formula would round at each step.
constexpr std::string_view kWholeGradients = "binary_cross_entropy_with_logits";

// Own kernels that touch no memory: they allocate, make views, or call other operators.
constexpr std::string_view kLaunchingNothing =
    "_efficientzerotensor _has_compatible_shallow_copy_type _lazy_clone "
    "_nested_tensor_from_mask_left_aligned _nested_view_from_buffer _pack_padded_sequence "
    "_pad_packed_sequence _reshape_alias _to_sparse as_strided contiguous dropout empty empty_like "
    "empty_strided index_put max_pool2d max_pool3d record_stream unfold view view_as_complex "
    "view_as_real";

// Own kernels that call launch() themselves, since they give quantized tensors, which a launch
// cannot hold.
constexpr std::string_view kLaunchingThemselves = "quantize_per_channel quantize_per_tensor";
// clang-format on

auto& direct_kernels() {
  static auto* const names = new std::unordered_set<c10::OperatorName>;
  return *names;
}

// These have no CPU kernel in name, but their composite only works, or only agrees with the CPU,
// on CPU tensors.
bool is_cpu_only_composite(const c10::OperatorName& name) {
  static const std::set<std::string_view> names{
      "aten::convolution",    "aten::_convolution", "aten::convolution_backward",
      "aten::conj_physical_", "aten::addr_",        "aten::_batch_norm_no_update",
      "aten::mode.values"};
  return names.contains(c10::toString(name));
}

bool has(const OperatorHandle& op, DispatchKey key) {
  return op.hasKernelForDispatchKey(key);
}

bool any_fake(c10::ArrayRef<c10::IValue> values) {
  bool found = false;
  for (const c10::IValue& value : values) {
    delegate::for_each_tensor(value, [&](const at::Tensor& tensor) { found |= is_fake(tensor); });
  }
  return found;
}

// The keys at which a call on npu tensors first meets the code of an own kernel or whole composite.
c10::SmallVector<DispatchKey, 2> keys_to_wrap(const OperatorHandle& op) {
  const std::string stem = chips::stem_of(op.schema().name());
  const bool own = has(op, DispatchKey::PrivateUse1);
  if (!chips::lists(kWholeComposites, stem)) {
    if (!own || chips::lists(kLaunchingNothing, stem) || chips::lists(kLaunchingThemselves, stem)) {
      return {};
    }
    return {DispatchKey::PrivateUse1};
  }
  if (!own && has(op, DispatchKey::CPU)) return {};
  if (has(op, DispatchKey::CompositeImplicitAutograd) ||
      has(op, DispatchKey::AutogradPrivateUse1) || chips::lists(kWholeGradients, stem)) {
    return {DispatchKey::AutogradPrivateUse1, DispatchKey::PrivateUse1};
  }
  if (own || has(op, DispatchKey::CompositeExplicitAutograd) ||
      has(op, DispatchKey::CompositeExplicitAutogradNonFunctional)) {
    return {DispatchKey::PrivateUse1};
  }
  return {};
}

// Other libraries' operators, whenever they were registered. The card runs them on the CPU too.
void delegate_any(const OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  if (!op.hasComputedKernelForDispatchKey(DispatchKey::CPU)) {
    runtime::not_implemented(
        c10::str("the operator '", op.operator_name(), "', which has no CPU kernel either"));
  }
  // Their kernels may keep any pointer, and write where the schema does not say.
  const auto mark_escaped = [&](size_t count) {
    for (const c10::IValue& value : torch::jit::last(*stack, count)) {
      delegate::for_each_tensor(value, runtime::mark_escaped);
    }
  };
  mark_escaped(op.schema().arguments().size());
  launch_boxed(describe(op), *stack, [&] { delegate::Delegated(op.schema())(op, keys, stack); });
  mark_escaped(op.schema().returns().size());
}

}  // namespace

LaunchedKernel::LaunchedKernel(const OperatorHandle& op, BoxedKernel kernel, bool above_autograd)
    : kernel_(std::move(kernel)), adapter_(op.schema()), above_autograd_(above_autograd) {}

void LaunchedKernel::operator()(const OperatorHandle& op, c10::DispatchKeySet keys,
                                c10::Stack* stack) const {
  const size_t first = stack->size() - op.schema().arguments().size();
  const auto run = [&] {
    const auto kernel = [&] { kernel_(op, keys, stack); };
    adapter_.needed() ? adapter_.run(op.schema(), *stack, kernel) : kernel();
    return Values(*stack).subspan(first);
  };
  const auto arguments = c10::ArrayRef(*stack).slice(first);
  const bool wrapped = above_autograd_ && !delegate::all_plain(arguments);
  if (only_runs() || (wrapped && runtime::KernelScope::active())) {
    run();
    return;
  }
  if (info_.load(std::memory_order_acquire) == nullptr) info_ = &info_of(op);
  const auto kernel = [&] { return above_autograd_ ? record_as_inner_steps(run) : run(); };
  if (!wrapped) return launch_boxed(*info_, *stack, [&] { kernel(); }, above_autograd_);
  if (any_fake(arguments)) {
    rehearse(*info_, Values(*stack).subspan(first), kernel);
  } else {
    run();  // Other wrappers come back here with the tensors inside them.
  }
  const runtime::KernelScope inner_steps;
  restride_results(op.schema(), Values(*stack).subspan(first));
}

bool is_launched(const OperatorHandle& op) {
  return op.schema().name().starts_with("aten::") && has(op, DispatchKey::PrivateUse1) &&
         !chips::lists(kLaunchingNothing, chips::stem_of(op.schema().name()));
}

void note_direct_kernel(const c10::OperatorName& name) {
  direct_kernels().insert(name);
}

void register_launches() {
  dry::start();
  const QuietOverrides quiet;
  auto& dispatcher = c10::Dispatcher::singleton();
  auto* const aten =
      new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.name.starts_with("aten::") ? dispatcher.findSchema(name) : std::nullopt;
    if (!op) continue;
    const auto launch_at = [&](DispatchKey key, BoxedKernel kernel) {
      auto launched =
          std::make_unique<LaunchedKernel>(*op, std::move(kernel), key != DispatchKey::PrivateUse1);
      aten->impl(
          c10::toString(name).c_str(),
          torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(std::move(launched))));
    };
    if (dry::is_dry() && has(*op, DispatchKey::PrivateUse1) && !keys_to_wrap(*op).empty()) {
      dry::note_own_kernel(op->schema());
    }
    if (direct_kernels().contains(name)) continue;
    for (const DispatchKey key : keys_to_wrap(*op)) {
      launch_at(key, [kernel = op->getComputedKernelForDispatchKey(key)](auto&&... call) {
        kernel.callBoxed(call...);
      });
    }
    // A composite kernel wins over a backend's fallback, and would run its CPU-only steps on npu
    // tensors or take a slow generic route. So each CPU kernel is registered by name.
    if (!has(*op, DispatchKey::PrivateUse1) &&
        (has(*op, DispatchKey::CPU) || is_cpu_only_composite(name))) {
      launch_at(DispatchKey::PrivateUse1, delegate::Delegated(op->schema()));
    }
  }
  auto* const others = new torch::Library(MAKE_TORCH_LIBRARY_IMPL(_, PrivateUse1));
  others->fallback(torch::CppFunction::makeFromBoxedFunction<delegate_any>());
}

}  // namespace foothill::dispatch
