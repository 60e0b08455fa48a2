// Sources: Ascend/pytorch, CopyKernelOpApi.cpp, CopyKernel.cpp and ToKernelNpu.cpp.
#include "dispatch/streams/ordering.h"

#include <algorithm>

#include "delegate/values.h"
#include "runtime/device/device.h"
#include "runtime/kernel_scope.h"
#include "runtime/memory/pinned.h"
#include "runtime/memory/storage.h"

namespace foothill::dispatch {
namespace {

using runtime::HostWait;
using runtime::races::Use;

// The arguments of copy_(self, src, non_blocking), or of _to_copy.
struct Copy {
  explicit Copy(ConstValues arguments)
      : in_place(arguments.size() == 3),
        source(arguments[in_place ? 1 : 0].toTensor()),
        target(in_place ? arguments[0].toTensor() : at::Tensor()),
        non_blocking(arguments[in_place ? 2 : 5].toBool()) {
    if (!source.defined() || (in_place && !target.defined())) return;
    from = source.device();
    to = in_place ? target.device() : arguments[3].toOptional<c10::Device>().value_or(from);
  }

  bool in_place;
  const at::Tensor& source;
  at::Tensor target;
  bool non_blocking;
  c10::Device from = c10::kMeta;
  c10::Device to = c10::kMeta;
};

bool has_pinned_memory(const at::Tensor& tensor) {
  return tensor.has_storage() && runtime::is_pinned(runtime::pointer_of(tensor.storage()).get());
}

HostWait wait_of(const Copy& copy) {
  if (copy.from.is_cpu() == copy.to.is_cpu() || copy.source.numel() == 0) return HostWait::kNone;
  // What a composite sends to the device would be part of the card's one kernel.
  if (copy.from.is_cpu() && runtime::KernelScope::active()) return HostWait::kNone;
  if (!copy.non_blocking) return HostWait::kForCopy;
  // A new result is pinned. A strided target is filled from a temporary that is not.
  const bool asynchronous =
      copy.from.is_cpu()
          ? has_pinned_memory(copy.source)
          : !copy.in_place || (has_pinned_memory(copy.target) && copy.target.is_contiguous());
  return asynchronous ? HostWait::kNone : HostWait::kForStream;
}

c10::Stream stream_on(c10::Device device) {
  return runtime::current_stream(runtime::resolve_device(device.index()));
}

}  // namespace

std::optional<c10::Stream> stream_of(const OperatorInfo& op, ConstValues arguments) {
  if (op.is_copy) {
    const Copy copy(arguments);
    if (copy.from.is_privateuseone()) return stream_on(copy.from);
  }
  for (const c10::IValue& value : arguments) {
    if (value.isTensor() && value.toTensor().is_privateuseone()) {
      return runtime::current_stream(value.toTensor().device().index());
    }
    std::optional<c10::Device> device;
    delegate::for_each_tensor(value, [&](const at::Tensor& tensor) {
      if (!device && tensor.is_privateuseone()) device = tensor.device();
    });
    if (value.isDevice() && value.toDevice().is_privateuseone()) device = value.toDevice();
    if (device) return stream_on(*device);
  }
  return std::nullopt;
}

HostWait host_wait_of(const OperatorInfo& op, ConstValues arguments) {
  if (op.is_copy) return wait_of(Copy(arguments));
  if (op.gives_values) return HostWait::kForStream;
  if (runtime::host_wait != HostWait::kNone || runtime::KernelScope::active())
    return runtime::host_wait;
  // Indices on the CPU are copied first.
  bool copies = false;
  for (const c10::IValue& value : arguments) {
    if (!value.isList() || !value.isOptionalTensorList()) continue;
    delegate::for_each_tensor(
        value, [&](const at::Tensor& index) { copies |= index.is_cpu() && index.dim() != 0; });
  }
  return copies ? HostWait::kForCopy : HostWait::kNone;
}

// A strided source is gathered on the host first.
bool is_streamed(const OperatorInfo& op, const at::Tensor& host, bool written) {
  return op.is_copy && (written || host.is_contiguous()) && has_pinned_memory(host);
}

std::optional<c10::Stream> other_stream_of(const OperatorInfo& op, ConstValues arguments) {
  if (!op.is_copy) return std::nullopt;
  const Copy copy(arguments);
  if (!copy.from.is_privateuseone() || !copy.to.is_privateuseone()) return std::nullopt;
  const c10::Stream other = stream_on(copy.to);
  return other.device() == copy.from ? std::nullopt : std::optional(other);
}

Accesses::Accesses(const OperatorInfo& op, ConstValues arguments, c10::Stream stream,
                   const runtime::races::Actor& actor, HostWait wait)
    : op_(op), stream_(stream), actor_(actor), host_waits_(wait != HostWait::kNone) {
  c10::SmallVector<Use, 8> uses;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Access access = op.accesses[i];
    if (access == Access::kNone) continue;
    delegate::for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      // A call that mixes devices is about to fail, and touches nothing.
      if (!op.is_copy && tensor.is_privateuseone() && tensor.device() != stream.device()) return;
      auto use = runtime::races::use_of(tensor, access != Access::kOverwrite, is_written(access));
      if (!use) return;
      arguments_.emplace_back(use->region.begin, use->allocation);
      if (use->pinned && (host_waits_ || !is_streamed(op, tensor, use->writes))) {
        on_host_.push_back(std::move(*use));
      } else {
        uses.push_back(std::move(*use));
      }
    });
  }
  runtime::races::note_launch(stream, actor, uses);
}

void Accesses::finish(ConstValues results) {
  c10::SmallVector<Use, 4> fresh;
  const auto& returns = op_.schema.returns();
  for (size_t i = 0; i < std::min(results.size(), returns.size()); ++i) {
    const c10::AliasInfo* alias = returns[i].alias_info();
    if (alias != nullptr && !alias->isWrite()) continue;
    delegate::for_each_tensor(results[i], [&](const at::Tensor& tensor) {
      auto use = runtime::races::use_of(tensor, /*reads=*/false, /*writes=*/true);
      if (use && std::ranges::count(arguments_, std::pair(use->region.begin, use->allocation)) == 0)
        fresh.push_back(std::move(*use));
    });
  }
  if (!fresh.empty()) runtime::races::note_launch(stream_, actor_, fresh);
  if (host_waits_) runtime::races::host_waits(stream_);
  for (const Use& use : on_host_) runtime::races::note_host_access(actor_.op, use);
}

}  // namespace foothill::dispatch
