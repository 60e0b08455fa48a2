// A tensor's bytes in the card's order, and back.
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include "kernels/layout/blocked.h"
#include "ops/framework/buffers.h"
#include "ops/framework/call.h"
#include "ops/framework/tensors.h"
#include "runtime/device/device.h"
#include "runtime/kernel_scope.h"
#include "runtime/memory/layout.h"
#include "runtime/naming.h"

namespace foothill::ops {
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

StorageLayout described(std::string_view op, at::IntArrayRef sizes, const Tensor& like,
                        int64_t number, std::optional<int64_t> c0) {
  const Format format = runtime::parse_format(op, number);
  const auto check = [&](bool holds, const auto&... reason) {
    if (!holds) runtime::fail(op, kOpsParam, c10::str(reason...));
  };
  check(std::ranges::all_of(sizes, [](int64_t size) { return size >= 0; }),
        "sizes must not be negative, but got ", sizes);
  check(format != Format::kFractalNz || sizes.size() >= 2,
        "FRACTAL_NZ needs rank 2 or more, but the shape is ", sizes);
  check(!c0 || (format == Format::kFractalNz && *c0 >= 1 && *c0 <= 64),
        "c0 must be from 1 to 64, and is only for FRACTAL_NZ, but got ", c0.value_or(0), " for ",
        chips::name_of(format));
  return runtime::with_name_in_errors(op, [&] {
    return runtime::reformatted(
        op, {.sizes = c10::DimVector(sizes), .element_size = like.element_size()}, format,
        c0.value_or(0));
  });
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

Tensor storage_to_physical(const Tensor& tensor) {
  const Call call("to_physical", {{"tensor", tensor}});
  const StorageLayout layout = runtime::layout_of(tensor);
  call.check(layout.element_size == tensor.element_size(), kOpsType, "the storage's elements are ",
             layout.element_size, " bytes wide, but this view of it is ",
             dtype_name(tensor.scalar_type()));
  return pack(layout, tensor.storage().data(), tensor.options());
}

Tensor values_to_physical(const Tensor& tensor, int64_t format, std::optional<int64_t> c0) {
  const StorageLayout layout = described("to_physical", tensor.sizes(), tensor, format, c0);
  return pack(layout, tensor.contiguous().const_data_ptr(), tensor.options());
}

Tensor from_physical(const Tensor& data, at::IntArrayRef sizes, int64_t format,
                     std::optional<int64_t> c0) {
  constexpr std::string_view kOp = "from_physical";
  StorageLayout layout = described(kOp, sizes, data, format, c0);
  const std::vector<int64_t> expected = layout.physical_sizes();
  if (data.dim() == 1 ? data.nbytes() != layout.bytes : data.sizes() != at::IntArrayRef(expected)) {
    runtime::fail(
        kOp, kOpsParam,
        c10::str("shape ", sizes, " in ", chips::name_of(layout.format), " needs data of ",
                 at::IntArrayRef(expected), ", or those elements flat, but got ", data.sizes()));
  }
  const Tensor physical = data.contiguous();
  const auto device = runtime::resolve_device(data.is_privateuseone() ? std::optional(data.device())
                                                                      : std::nullopt);
  const runtime::KernelScope one_kernel;
  Tensor result = empty_with_layout(layout, data.scalar_type(), device.index());
  if (chips::is_private(layout.format)) {
    kernels::from_blocked(blocking_of(layout), physical.const_data_ptr(), result.mutable_data_ptr(),
                          torch_threads());
  } else {
    copy_bytes(result.mutable_data_ptr(), physical.const_data_ptr(),
               static_cast<int64_t>(layout.bytes));
  }
  return result;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(foothill, m) {
  m.def("storage_to_physical(Tensor tensor) -> Tensor");
  m.def("to_physical(Tensor tensor, int format, int? c0) -> Tensor");
  m.def("from_physical(Tensor data, int[] sizes, int format, int? c0) -> Tensor");
  m.impl("storage_to_physical", c10::DispatchKey::PrivateUse1, TORCH_FN(storage_to_physical));
  for (const auto key : {c10::DispatchKey::CPU, c10::DispatchKey::PrivateUse1}) {
    m.impl("to_physical", key, TORCH_FN(values_to_physical));
    m.impl("from_physical", key, TORCH_FN(from_physical));
  }
  // Bytes have no gradient.
  for (const char* name : {"storage_to_physical", "to_physical", "from_physical"}) {
    m.impl(name, c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
  }
}

}  // namespace foothill::ops
