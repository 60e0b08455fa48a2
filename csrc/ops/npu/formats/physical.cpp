// A tensor's bytes in the card's order, and back.
#include <ATen/ops/empty.h>

#include <algorithm>

#include "kernels/layout/blocked.h"
#include "ops/framework/buffers.h"
#include "ops/framework/tensors.h"
#include "ops/npu/formats/operators.h"
#include "runtime/memory/layout.h"

namespace foothill::ops::formats {
namespace {

using chips::kCube;
using kernels::round_up;
using runtime::Format;
using runtime::StorageLayout;

// Each matrix becomes panels of c0 columns. A 1x1 FRACTAL_Z weight is such a matrix too.
kernels::BlockedLayout matrix_blocking(const StorageLayout& layout, int64_t batch, int64_t rows,
                                       int64_t columns) {
  const int64_t padded_rows = round_up(rows, kCube);
  const int64_t padded_columns = round_up(columns, layout.c0);
  return {.element_size = layout.element_size,
          .batch = batch,
          .channels = columns,
          .positions = rows,
          .channels_last = true,
          .block = layout.c0,
          .batch_stride = padded_rows * padded_columns,
          .block_stride = padded_rows * layout.c0,
          .position_stride = layout.c0,
          .plane = rows,
          .plane_stride = 0,
          .padded_batch = batch,
          .padded_channels = padded_columns,
          .padded_positions = padded_rows};
}

kernels::BlockedLayout blocking_of(const StorageLayout& layout) {
  if (chips::is_nz(layout.format)) {
    c10::DimVector sizes = layout.sizes;
    if (sizes.size() < 2) sizes.resize(2, 1);
    return matrix_blocking(layout, c10::multiply_integers(sizes.begin(), sizes.end() - 2),
                           sizes.end()[-2], sizes.back());
  }
  const std::vector<int64_t> s = chips::as_ncdhw(layout.sizes);
  const int64_t plane = s[3] * s[4];
  const int64_t positions = s[2] * plane;
  const bool fractal = layout.format == Format::kFractalZ || layout.format == Format::kFractalZ3d;
  if (fractal && positions == 1) return matrix_blocking(layout, 1, s[0], s[1]);

  const bool unpadded = layout.format == Format::kNdhwc;
  const int64_t batch = fractal ? round_up(s[0], kCube) : s[0];
  const int64_t channels = unpadded ? s[1] : round_up(s[1], kCube);
  // The fractal formats put the batch between a position and its channels.
  const int64_t between = fractal ? batch : 1;
  return {.element_size = layout.element_size,
          .batch = s[0],
          .channels = s[1],
          .positions = positions,
          .channels_last = false,
          .block = kCube,
          .batch_stride = fractal ? kCube : channels * positions,
          .block_stride = unpadded ? kCube : plane * between * kCube,
          .position_stride = unpadded ? channels : between * kCube,
          .plane = plane,
          .plane_stride = channels * plane * between,
          .padded_batch = batch,
          .padded_channels = channels,
          .padded_positions = positions};
}

StorageLayout described(const Call& call, at::IntArrayRef sizes, const Tensor& like, int64_t number,
                        std::optional<int64_t> c0) {
  const Format format = runtime::parse_format(call.op(), number);
  call.check(std::ranges::all_of(sizes, [](int64_t size) { return size >= 0; }), kOpsParam,
             "sizes must not be negative, but got ", sizes);
  call.check(format != Format::kFractalNz || sizes.size() >= 2, kOpsParam,
             "FRACTAL_NZ needs rank 2 or more, but the shape is ", sizes);
  call.check(!c0 || (format == Format::kFractalNz && *c0 >= 1 && *c0 <= 64), kOpsParam,
             "c0 must be from 1 to 64, and is only for FRACTAL_NZ, but got ", c0.value_or(0),
             " for ", chips::name_of(format));
  return runtime::reformatted(call.op(),
                              {.sizes = c10::DimVector(sizes), .element_size = like.element_size()},
                              format, c0.value_or(0));
}

// Padding is no symbolic expression, so a compiler specialises on these.
c10::DimVector fixed_sizes(const Tensor& tensor) {
  c10::DimVector sizes;
  for (const c10::SymInt& size : tensor.sym_sizes()) {
    sizes.push_back(size.guard_int(__FILE__, __LINE__));
  }
  return sizes;
}

Tensor pack(const StorageLayout& layout, const void* plain, const at::TensorOptions& options) {
  Tensor physical = at::empty(layout.physical_sizes(), options);
  if (chips::is_private(layout.format)) {
    kernels::to_blocked(blocking_of(layout), plain, physical.mutable_data_ptr(), torch_threads());
  } else {
    copy_bytes(physical.mutable_data_ptr(), plain, static_cast<int64_t>(layout.bytes));
  }
  return physical;
}

}  // namespace

Tensor to_physical(const Call& call, const args::ToPhysical& a) {
  const StorageLayout layout = described(call, fixed_sizes(a.tensor), a.tensor, a.format, a.c0);
  if (call.is_meta()) return call.empty(layout.physical_sizes(), a.tensor.scalar_type());
  return pack(layout, a.tensor.contiguous().const_data_ptr(), a.tensor.options());
}

Tensor to_physical_storage(const Call& call, const args::ToPhysicalStorage& a) {
  const StorageLayout layout = runtime::layout_of(a.tensor);
  call.check(layout.element_size == a.tensor.element_size(), kOpsType,
             "the storage's elements are ", layout.element_size,
             " bytes wide, but this view of it is ", dtype_name(a.tensor.scalar_type()));
  if (call.is_meta()) return call.empty(layout.physical_sizes(), a.tensor.scalar_type());
  return pack(layout, a.tensor.storage().data(), a.tensor.options());
}

Tensor from_physical(const Call& call, const args::FromPhysical& a) {
  const at::IntArrayRef sizes = a.sizes;
  const StorageLayout layout = described(call, sizes, a.data, a.format, a.c0);
  const std::vector<int64_t> expected = layout.physical_sizes();
  const c10::DimVector given = fixed_sizes(a.data);
  call.check(given.size() == 1 ? given[0] == c10::multiply_integers(expected)
                               : std::ranges::equal(given, expected),
             kOpsParam, "shape ", sizes, " in ", chips::name_of(layout.format), " needs data of ",
             at::IntArrayRef(expected), ", or those elements flat, but got ", a.data.sym_sizes());
  if (call.is_meta()) return call.empty(sizes, a.data.scalar_type());

  const Tensor physical = a.data.contiguous();
  Tensor result = empty_with_layout(layout, a.data.scalar_type(), call.device().index());
  if (chips::is_private(layout.format)) {
    kernels::from_blocked(blocking_of(layout), physical.const_data_ptr(), result.mutable_data_ptr(),
                          torch_threads());
  } else {
    copy_bytes(result.mutable_data_ptr(), physical.const_data_ptr(),
               static_cast<int64_t>(layout.bytes));
  }
  return result;
}

}  // namespace foothill::ops::formats
