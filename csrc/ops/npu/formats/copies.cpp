// Copies between storage formats, and which of the card's kernels would make each.
#include <ATen/ops/empty_strided.h>

#include <optional>

#include "chips/rules/formats.h"
#include "ops/framework/encoding.h"
#include "ops/framework/storage_copies.h"
#include "ops/npu/formats/operators.h"
#include "runtime/machine.h"
#include "runtime/memory/layout.h"

namespace foothill::ops::formats {
namespace {

using chips::is_private;
using chips::name_of;
using runtime::Format;
using runtime::StorageLayout;

struct Request {
  Format format;
  std::optional<int64_t> customize_dtype;
  std::optional<int64_t> input_dtype;
};

// The aclnn kernel converts between a base format and a private one of its family.
bool aclnn_has_pair(Format from, Format to, int64_t rank) {
  if (is_private(from) == is_private(to) || chips::base_of(from) != chips::base_of(to)) {
    return false;
  }
  if (is_private(to) && !chips::violated_rank_rule(to, rank).empty()) return false;
  return runtime::supports(chips::kAclopKernels) || chips::base_of(to) == Format::kNd;
}

// A block of FRACTAL_NZ is 32 bytes of customize_dtype, counted in the tensor's own elements.
StorageLayout aclnn_layout(const Call& call, const Tensor& self, const Request& request) {
  const StorageLayout plain = StorageLayout::plain(self);
  const bool older_chip = runtime::supports(chips::kAclopKernels);
  Format format = chips::is_nz(request.format) && !older_chip ? Format::kFractalNz : request.format;
  format = runtime::granted_format(format, self.sizes(), /*keep=*/true);
  int64_t c0 = 0;
  bool as_int32 = false;
  if (request.customize_dtype) {
    const Encoding dtype = encoding_named(call, "customize_dtype", *request.customize_dtype);
    if (format == Format::kFractalNz) c0 = 256 / dtype.bits();
    as_int32 = dtype.is(Code::kInt32);
  }
  if (request.input_dtype &&
      encoding_named(call, "input_dtype", *request.input_dtype).bits() == 4 && is_private(format) &&
      !(older_chip && as_int32)) {
    const int64_t nibbles = c0 != 0 ? c0 : chips::block_length(format, 1);
    call.check(self.element_size() == 1 && chips::is_nz(format) && nibbles == 32, kPtaNotSupport,
               "packed 4-bit data must be bytes, in FRACTAL_NZ blocks of 32 values, but got ",
               dtype_name(self.scalar_type()), " in ", name_of(format), " blocks of ", nibbles);
    return runtime::reformatted(call.op(), plain, Format::kFractalNzC016);
  }
  return runtime::reformatted(call.op(), plain, format, c0);
}

// The aclop kernel converts the whole storage, so a view keeps its strides and offset.
Tensor cast_with_aclop(const Call& call, const Tensor& self, const Request& request) {
  const StorageLayout from = runtime::layout_of(self);
  call.check(!is_private(from.format) || !is_private(request.format) ||
                 chips::base_of(from.format) == chips::base_of(request.format),
             kPtaParam, "cannot convert ", name_of(from.format), " straight to ",
             name_of(request.format), ", which belongs to another family: go through ND");
  const Format format = runtime::granted_format(request.format, from.sizes, /*keep=*/false);
  return copy_storage(self, runtime::reformatted(call.op(), from, format));
}

// Without a customize_dtype, the front end passes the tensor's own.
bool blocks_one_row(const Call& call, const Tensor& self, const Request& request) {
  const at::ScalarType dtype = self.scalar_type();
  return chips::is_nz(request.format) && self.dim() == 2 && self.size(0) == 1 &&
         (dtype == at::kHalf || dtype == at::kBFloat16) &&
         (!request.customize_dtype ||
          encoding_named(call, "customize_dtype", *request.customize_dtype) == encoding_of(dtype));
}

Tensor convert(const Call& call, const Tensor& self, const Request& request) {
  const Format from = runtime::format_of(self);
  call.record(chips::rules::kFormatCastCopies);
  if (request.customize_dtype) call.require(chips::kAclnnFormatCast, kPtaNotSupport);
  if (!runtime::supports(chips::kAclnnFormatCast)) return cast_with_aclop(call, self, request);

  const bool has_pair = aclnn_has_pair(from, request.format, self.dim());
  const bool strided_private = is_private(from) && !self.is_contiguous();
  if (runtime::supports(chips::kAclopKernels)) {
    const bool reshaped = self.sizes() != at::IntArrayRef(runtime::layout_of(self).sizes);
    if (!has_pair || strided_private || reshaped) return cast_with_aclop(call, self, request);
  } else {
    call.refuse_unless(!strided_private, chips::rules::kFormatCastOfStridedPrivate, name_of(from),
                       " with strides ", self.strides());
    call.refuse_unless(has_pair, chips::rules::kFormatCastPair, name_of(from), " to ",
                       name_of(request.format));
    call.refuse_unless(!blocks_one_row(call, self, request), chips::rules::kFormatCastOfOneRow,
                       self.sizes());
  }
  return copy_in_layout(self, aclnn_layout(call, self, request));
}

Tensor empty_with_strides_of(const Tensor& model) {
  return at::empty_strided_symint(model.sym_sizes(), model.sym_strides(), model.options());
}

}  // namespace

Tensor copy_in_format(const Call& call, const args::FormatCast& a) {
  const Format format = runtime::parse_format(call.op(), a.acl_format);
  if (call.is_meta()) return empty_with_strides_of(a.self);
  StorageLayout layout = runtime::layout_of(a.self);
  if (layout.format == format || !(is_private(layout.format) || is_private(format))) {
    layout.format = format;
    return copy_storage(a.self, std::move(layout));
  }
  return convert(call, a.self, {format, a.customize_dtype, a.input_dtype});
}

void format_cast_from(const Call& call, const args::FormatCastFrom& a) {
  call.check(!a.customize_dtype && !a.input_dtype, kPtaNotSupport,
             "customize_dtype and input_dtype cannot apply, since self keeps its layout");
  call.check(a.self.sym_sizes() == a.src.sym_sizes(), kPtaParam,
             "self and src must have one shape, but got ", a.self.sym_sizes(), " and ",
             a.src.sym_sizes());
  a.self.copy_(a.src);
}

Tensor clone_storage(const Call& call, const args::CloneStorage& a) {
  if (call.is_meta()) return empty_with_strides_of(a.self);
  Tensor copy = copy_storage(a.self, runtime::layout_of(a.self));
  // If the original has no recorded layout, the copy must not take that of this view of bytes.
  const auto* original = runtime::NpuStorage::of(a.self);
  runtime::NpuStorage::of(copy)->layout = original ? original->layout : StorageLayout();
  return copy;
}

}  // namespace foothill::ops::formats
