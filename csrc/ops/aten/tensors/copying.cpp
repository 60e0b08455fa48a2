// Copies and conversions between npu tensors, and to and from the CPU.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_local_scalar_dense_cpu_dispatch.h>
#include <ATen/ops/_to_copy_native.h>
#include <ATen/ops/contiguous_native.h>
#include <ATen/ops/copy_native.h>
#include <torch/library.h>

#include <algorithm>
#include <numeric>

#include "delegate/aliases.h"
#include "dispatch/direct.h"
#include "dispatch/fake_tensors.h"
#include "dispatch/rules/conversions.h"
#include "kernels/elementwise/convert.h"
#include "kernels/elementwise/copy.h"
#include "kernels/layout/transpose.h"
#include "ops/framework/buffers.h"
#include "ops/framework/call.h"
#include "ops/framework/loops.h"
#include "ops/framework/tensors.h"
#include "runtime/kernel_scope.h"
#include "runtime/plain_tensor.h"

namespace foothill::ops {
namespace {

using std::optional;

// Whether kernels may take both tensors as plain memory, and need only mind their strides.
bool are_plain_pair(const Tensor& to, const Tensor& from) {
  const auto is_simple = [](const Tensor& tensor) {
    return (tensor.is_cpu() || tensor.is_privateuseone()) && !tensor.is_conj() &&
           !tensor.is_neg() && !tensor._is_zerotensor() && !tensor.is_quantized();
  };
  return is_simple(to) && is_simple(from) && to.sizes() == from.sizes() && to.numel() != 0 &&
         !to.is_alias_of(from);
}

// Whether element i of one tensor's memory goes to element i of the other's.
bool is_flat_copy(const Tensor& to, const Tensor& from) {
  return to.is_contiguous() ? from.is_contiguous()
                            : to.strides() == from.strides() && to.is_non_overlapping_and_dense();
}

// As between contiguous and channels-last tensors, or from a view with its last two axes swapped.
optional<kernels::Transposition> as_transposition(const Tensor& to, const Tensor& from) {
  if (to.scalar_type() != from.scalar_type() || !to.is_non_overlapping_and_dense() ||
      !from.is_non_overlapping_and_dense()) {
    return std::nullopt;
  }
  c10::DimVector axes(to.dim());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, {}, [&](int64_t axis) { return to.stride(axis); });
  // The destination's axes from the innermost, joined where they adjoin in the source too.
  c10::DimVector sizes;
  c10::DimVector strides;
  for (const int64_t axis : axes) {
    if (to.size(axis) == 1) continue;
    if (!sizes.empty() && from.stride(axis) == strides.back() * sizes.back()) {
      sizes.back() *= to.size(axis);
      continue;
    }
    sizes.push_back(to.size(axis));
    strides.push_back(from.stride(axis));
  }
  if (sizes.size() < 2 || sizes.size() > 3 || strides[1] != 1 || strides[0] != sizes[1]) {
    return std::nullopt;
  }
  return {{to.element_size(), sizes.size() == 3 ? sizes[2] : 1, sizes[0], sizes[1]}};
}

// As from a slice, a broadcast, or a view with its heads and tokens swapped.
bool try_rows(Tensor& to, const Tensor& from) {
  const optional<kernels::Loop> loop = loop_over(to, {&from});
  if (!loop || !loop->suits_vectors()) return false;
  if (to.scalar_type() == from.scalar_type() && to.element_size() <= 8) {
    void* data = to.mutable_data_ptr();
    kernels::copy_elements(*loop, to.element_size(), from.const_data_ptr(), data,
                           threads_for(to.numel()));
    return true;
  }
  if (!is_kernel_float(to.scalar_type()) || !is_kernel_float(from.scalar_type()) ||
      loop->steps()[1] != 1) {
    return false;
  }
  const kernels::Output target = write(to);
  const kernels::Input source = read(from);
  loop->for_each_row(threads_for(to.numel()), [&](const auto& offsets, int64_t length) {
    kernels::convert(source + offsets[1], target + offsets[0], length);
  });
  return true;
}

// Copies and returns true, if one of Foothill's kernels serves.
bool try_kernels(Tensor& to, const Tensor& from) {
  if (!are_plain_pair(to, from)) return false;
  if (!is_flat_copy(to, from)) {
    const optional<kernels::Transposition> shape = as_transposition(to, from);
    if (!shape || !shape->suits_vectors()) return try_rows(to, from);
    void* data = to.mutable_data_ptr();
    kernels::transpose(*shape, from.const_data_ptr(), data, torch_threads());
  } else if (to.scalar_type() == from.scalar_type()) {
    void* data = to.mutable_data_ptr();
    copy_bytes(data, from.const_data_ptr(), to.numel() * to.element_size());
  } else {
    if (!is_kernel_float(to.scalar_type()) || !is_kernel_float(from.scalar_type())) return false;
    const kernels::Output data = write(to);
    kernels::convert(read(from), data, to.numel(), torch_threads());
  }
  return true;
}

Tensor& copy(Tensor& self, const Tensor& source, bool /*non_blocking*/) {
  if (try_kernels(self, source)) return self;
  delegate::Aliases aliases((self.is_privateuseone() ? self : source).device().index());
  Tensor to = self.is_privateuseone() ? aliases.to_cpu(self, delegate::Access::kWrite) : self;
  Tensor from =
      source.is_privateuseone() ? aliases.to_cpu(source, delegate::Access::kRead) : source;
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  // PyTorch's conversion between float16 and float32 overlooks a lazy negation.
  if (to.is_neg() || from.is_neg()) from = from.resolve_neg().to(to.scalar_type());
  at::native::copy_(to, from);
  return self;
}

Tensor to_copy(const Tensor& self, optional<at::ScalarType> dtype, optional<at::Layout> layout,
               optional<at::Device> device, optional<bool> pin_memory, bool non_blocking,
               optional<at::MemoryFormat> format) {
  // A cast of contiguous floats needs none of PyTorch's steps.
  if (is_bare(self) && dtype && layout.value_or(at::kStrided) == at::kStrided &&
      device.value_or(self.device()) == self.device() && !pin_memory.value_or(false) &&
      format.value_or(at::MemoryFormat::Preserve) == at::MemoryFormat::Preserve &&
      is_kernel_float(*dtype) && is_kernel_float(self.scalar_type()) &&
      *dtype != self.scalar_type() && self.is_contiguous() && dispatch::only_runs()) {
    Tensor result = empty_npu(self.sizes(), *dtype, self.device().index());
    result.unsafeGetTensorImpl()->set_sizes_and_strides(self.sizes(), self.strides());
    kernels::convert(read(self), write(result), self.numel(), threads_for(self.numel()));
    return result;
  }
  return at::native::_to_copy(self, dtype, layout, device, pin_memory, non_blocking, format);
}

Tensor contiguous(const Tensor& self, at::MemoryFormat format) {
  if (format != at::MemoryFormat::Contiguous && dispatch::is_fake(self)) {
    Tensor result = [&] {
      const runtime::KernelScope inner_steps;
      return at::native::contiguous(self, format);
    }();
    if (!result.is_same(self)) dispatch::refuses_contiguous_format(format);
    return result;
  }
  if (!runtime::is_plain(self) || self.is_contiguous(format) ||
      !dispatch::refuses_contiguous_format(format)) {
    return at::native::contiguous(self, format);
  }
  // Lenient mode goes on, in a way that is not refused a second time.
  const auto strides = format == at::MemoryFormat::ChannelsLast
                           ? c10::get_channels_last_strides_2d(self.sizes())
                           : c10::get_channels_last_strides_3d(self.sizes());
  return self.new_empty_strided(self.sizes(), strides).copy_(self);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("copy_", TORCH_FN(copy));
  m.impl("_to_copy", TORCH_FN(to_copy));
  m.impl("contiguous", TORCH_FN(contiguous));
  m.impl("_local_scalar_dense", TORCH_FN(at::cpu::_local_scalar_dense));
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("contiguous", TORCH_FN(contiguous));
}

}  // namespace foothill::ops
