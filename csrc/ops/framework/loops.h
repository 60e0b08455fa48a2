// Strided and broadcast tensors, as the elementwise kernels take them.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "kernels/elementwise/loop.h"
#include "ops/framework/buffers.h"

namespace foothill::ops {

// On the npu, not empty, and nothing but its memory: no other layout, lazy negation or subclass.
inline bool is_bare(const at::Tensor& tensor) {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet kBare({DispatchKey::PrivateUse1, DispatchKey::AutogradPrivateUse1,
                                       DispatchKey::ADInplaceOrView,
                                       DispatchKey::AutocastPrivateUse1});
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return (impl.key_set() | kBare) == kBare && impl.key_set().has(DispatchKey::PrivateUse1) &&
         impl.numel() != 0 && impl.unsafe_storage().data() != nullptr;
}

inline bool is_bare_like(const at::Tensor& tensor, const at::Tensor& model) {
  return is_bare(tensor) && tensor.dtype() == model.dtype() && tensor.device() == model.device();
}

// Small work need not even ask for the pool.
inline kernels::Threads threads_for(int64_t elements) {
  return elements < kernels::Loop::kSharedElements ? kernels::Threads() : torch_threads();
}

// Follows the memory of a result that is not empty. None if an input does not broadcast to it, or
// it may overlap itself.
inline std::optional<kernels::Loop> loop_over(at::IntArrayRef sizes, at::IntArrayRef strides,
                                              c10::ArrayRef<const at::Tensor*> inputs) {
  const int64_t rank = std::ssize(sizes);
  std::optional<kernels::Loop> loop;
  const auto has_more_axes = [&](const at::Tensor* input) { return input->dim() > rank; };
  if (rank > kernels::Loop::kMostAxes || std::ranges::any_of(inputs, has_more_axes)) return loop;
  std::array<int64_t, kernels::Loop::kMostAxes> axes{};
  for (int64_t i = 0; i < rank; ++i) {
    int64_t place = i;
    for (; place > 0 && strides[axes[place - 1]] > strides[rank - 1 - i]; --place) {
      axes[place] = axes[place - 1];
    }
    axes[place] = rank - 1 - i;
  }
  loop.emplace();
  int64_t reach = 1;
  for (const int64_t axis : c10::ArrayRef(axes.data(), rank)) {
    kernels::Loop::Offsets steps{strides[axis]};
    bool fits = sizes[axis] == 1 || strides[axis] >= reach;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const at::IntArrayRef own_sizes = inputs[i]->sizes();
      const int64_t own = axis - rank + std::ssize(own_sizes);
      if (own < 0 || own_sizes[own] == 1) continue;
      fits &= own_sizes[own] == sizes[axis];
      steps[i + 1] = inputs[i]->strides()[own];
    }
    if (!fits) {
      loop.reset();
      break;
    }
    reach += (sizes[axis] - 1) * strides[axis];
    loop->add_axis(sizes[axis], steps);
  }
  return loop;
}

inline std::optional<kernels::Loop> loop_over(const at::Tensor& result,
                                              c10::ArrayRef<const at::Tensor*> inputs) {
  const auto is_flat = [&](const at::Tensor* input) {
    return input->is_contiguous() && input->sizes() == result.sizes();
  };
  if (result.is_contiguous() && std::ranges::all_of(inputs, is_flat)) {
    return kernels::Loop(result.numel());
  }
  return loop_over(result.sizes(), result.strides(), inputs);
}

}  // namespace foothill::ops
