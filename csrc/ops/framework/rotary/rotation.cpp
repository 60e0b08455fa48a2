#include "ops/framework/rotary/rotation.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/elementwise/rotary.h"
#include "ops/framework/buffers.h"

namespace foothill::ops::rotary {
namespace {

// At most four dimensions, and whole rows.
Tensor addressable(const Tensor& tensor, const Tensor& x) {
  const Tensor cast = tensor.scalar_type() == x.scalar_type() ? tensor : tensor.to(x.scalar_type());
  const Tensor folded = x.dim() <= 4 ? cast : cast.expand_as(x).flatten(0, -4);
  return folded.stride(-1) == 1 ? folded : folded.contiguous();
}

}  // namespace

int64_t span_of(std::string_view mode, int64_t length) {
  if (mode == "interleave") return 1;
  return length / (mode == "quarter" ? 4 : 2);
}

void check_pairs_up(const Call& call, const Argument& tensor, std::string_view mode) {
  const int multiple = mode == "quarter" ? 4 : 2;
  call.check(tensor.sym_size(-1) % multiple == 0, kOpsParam, "the last size of ", tensor.name,
             " must be a multiple of ", multiple, ", but got shape ", tensor.sym_sizes());
}

void check_angles(const Call& call, const Argument& cos, const Argument& sin,
                  c10::SymIntArrayRef heads) {
  call.check(cos.dim() > 0 && !heads.empty() && cos.sym_size(-1) == heads.back(), kOpsParam,
             cos.name, " must end in the head size, but got shape ", cos.sym_sizes(), " for ",
             heads);
  call.check_broadcasts(cos, heads);
  call.check_like(sin, cos);
  check_pairs_up(call, cos, "half");
}

void rotate(const Tensor& x, const Tensor& cos, const Tensor& sin, const Tensor& y,
            std::string_view mode, bool transposed) {
  // The kernel runs along the last axis, so that should not be the one position of a decoding step.
  const bool swaps_axes = y.dim() >= 3 && y.size(-2) == 1;
  const auto ordered = [&](std::array<int64_t, 3> axes) {
    if (swaps_axes) std::swap(axes[1], axes[2]);
    return axes;
  };
  const auto strides = [&](const Tensor& tensor) {
    std::array<int64_t, 3> steps{};
    for (int64_t dim = -tensor.dim(); dim < -1; ++dim) {
      steps[dim + 4] = tensor.size(dim) == 1 ? 0 : tensor.stride(dim);
    }
    return ordered(steps);
  };
  const auto grid = [&](const Tensor& tensor) {
    return kernels::RowGrid<kernels::Input>{read(tensor), strides(tensor)};
  };
  const Tensor rows = addressable(y, y);
  std::array<int64_t, 3> sizes{1, 1, 1};
  std::ranges::copy_backward(rows.sizes().slice(0, rows.dim() - 1), sizes.end());
  kernels::rotate({.sizes = ordered(sizes),
                   .length = y.size(-1),
                   .span = span_of(mode, y.size(-1)),
                   .transposed = transposed,
                   .deinterleaves = mode == kInterleaveHalf,
                   .x = grid(addressable(x, x)),
                   .cos = grid(addressable(cos, x)),
                   .sin = grid(addressable(sin, x)),
                   .y = {write(rows), strides(rows)}},
                  torch_threads());
}

Tensor rotated(const Call& call, const Tensor& x, const Tensor& cos, const Tensor& sin,
               std::string_view mode) {
  Tensor y = call.empty_like(x);
  if (y.numel() != 0) rotate(x, cos, sin, y, mode);
  return y;
}

}  // namespace foothill::ops::rotary
