// npu_format_cast, and the factories and queries that go with it.
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <torch/library.h>

#include "ops/aten/tensors/storage.h"
#include "ops/framework/call.h"
#include "ops/framework/define.h"
#include "ops/framework/encoding.h"
#include "ops/framework/identity_gradient.h"
#include "ops/framework/tensors.h"
#include "runtime/device/device.h"
#include "runtime/kernel_scope.h"
#include "runtime/machine.h"
#include "runtime/memory/layout.h"
#include "runtime/naming.h"
#include "runtime/plain_tensor.h"
#include "runtime/report/findings.h"

namespace foothill::ops {
namespace {

using chips::is_private;
using chips::name_of;
using runtime::Format;
using runtime::StorageLayout;
using std::optional;
using OptionalInt = optional<int64_t>;

constexpr std::string_view kCast = "npu_format_cast";

struct Request {
  Format format;
  OptionalInt customize_dtype;
  OptionalInt input_dtype;
};

// The aclnn kernel converts between a base format and a private one of its family.
bool aclnn_has_pair(Format from, Format to, int64_t rank) {
  if (is_private(from) == is_private(to) || chips::base_of(from) != chips::base_of(to))
    return false;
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
    const auto dtype = encoding_named(call, "customize_dtype", *request.customize_dtype);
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
    return runtime::reformatted(kCast, plain, Format::kFractalNzC016);
  }
  return runtime::reformatted(kCast, plain, format, c0);
}

// The aclop kernel converts the whole storage, so a view keeps its strides and offset.
Tensor cast_with_aclop(const Call& call, const Tensor& self, const Request& request) {
  const StorageLayout from = runtime::layout_of(self);
  call.check(!is_private(from.format) || !is_private(request.format) ||
                 chips::base_of(from.format) == chips::base_of(request.format),
             kPtaParam, "cannot convert ", name_of(from.format), " straight to ",
             name_of(request.format), ", which belongs to another family: go through ND");
  const Format format = runtime::granted_format(request.format, from.sizes, /*keep=*/false);
  return copy_storage(self, runtime::reformatted(kCast, from, format));
}

Tensor convert(const Call& call, const Tensor& self, const Request& request) {
  const Format from = runtime::format_of(self);
  if (runtime::recording_findings()) {
    runtime::record_finding(runtime::FindingKind::kFormatConversion, kCast,
                            c10::str("copies ", name_of(from), " to ", name_of(request.format)),
                            "Cast weights once, outside the loop.");
  }
  if (request.customize_dtype) call.require(chips::kAclnnFormatCast, kPtaNotSupport);
  if (!runtime::supports(chips::kAclnnFormatCast)) return cast_with_aclop(call, self, request);

  const bool has_pair = aclnn_has_pair(from, request.format, self.dim());
  const bool strided_private = is_private(from) && !self.is_contiguous();
  if (runtime::supports(chips::kAclopKernels)) {
    const bool reshaped = self.sizes() != at::IntArrayRef(runtime::layout_of(self).sizes);
    if (!has_pair || strided_private || reshaped) return cast_with_aclop(call, self, request);
  } else {
    call.refuse_unless(!strided_private, kOpsNotSupport, "a tensor in ", name_of(from),
                       " must be contiguous on ", runtime::settings().chip.name);
    call.refuse_unless(has_pair, kPtaAcl, runtime::settings().chip.name,
                       " converts only between ND and FRACTAL_NZ, but got ", name_of(from), " to ",
                       name_of(request.format));
  }
  return copy_in_layout(self, aclnn_layout(call, self, request));
}

// Whether the cast is done without a copy. Between base formats it relabels the storage itself.
bool settles_in_place(const Tensor& self, Format format) {
  StorageLayout layout = runtime::layout_of(self);
  if (layout.format == format) return true;
  if (is_private(layout.format) || is_private(format)) return false;
  layout.format = format;
  runtime::set_layout(self, std::move(layout));
  return true;
}

// Always new memory, as the dispatcher and the compiler expect of it.
Tensor copying_cast(const Tensor& self, int64_t number, OptionalInt customize_dtype,
                    OptionalInt input_dtype) {
  const Call call(kCast, {{"self", self}});
  const Format format = runtime::parse_format(kCast, number);
  if (self.is_meta()) {
    return at::empty_strided_symint(self.sym_sizes(), self.sym_strides(), self.options());
  }
  StorageLayout layout = runtime::layout_of(self);
  if (layout.format == format || !(is_private(layout.format) || is_private(format))) {
    layout.format = format;
    return copy_storage(self, std::move(layout));
  }
  return convert(call, self, {format, customize_dtype, input_dtype});
}

bool is_real(const Tensor& tensor) {
  return runtime::is_plain(tensor) && !tensor.is_meta();
}

Tensor cast(const Tensor& self, int64_t number, OptionalInt customize_dtype,
            OptionalInt input_dtype) {
  const Call call(kCast, {{"self", self}});
  const Format format = runtime::parse_format(kCast, number);
  if (is_real(self) && settles_in_place(self, format)) return self;
  static const auto copying = find_operator<decltype(copying_cast)>("foothill::format_cast");
  return with_identity_gradient(
      self, [&] { return copying.call(self, number, customize_dtype, input_dtype); });
}

int64_t get_format(const Tensor& self) {
  const Call call("get_npu_format", {{"self", self}});
  return static_cast<int64_t>(is_real(self) ? runtime::format_of(self)
                                            : chips::default_format(self.dim()));
}

int64_t get_storage_size(const Tensor& self) {
  const Call call("get_storage_size", {{"self", self}});
  return c10::multiply_integers(runtime::layout_of(self).physical_sizes());
}

// Values do not change, so neither autograd nor a compiler needs to hear of it.
Tensor& cast_in_place(Tensor& self, int64_t number, OptionalInt customize_dtype,
                      OptionalInt input_dtype) {
  const Call call(kCast, {{"self", self}});
  const Format format = runtime::parse_format(kCast, number);
  if (!is_real(self) || settles_in_place(self, format)) return self;
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const Tensor result = convert(call, self, {format, customize_dtype, input_dtype});
  c10::TensorImpl& impl = *self.unsafeGetTensorImpl();
  impl.set_storage_keep_dtype(result.storage());
  impl.set_sizes_and_strides(result.sizes(), result.strides(), result.storage_offset());
  impl._set_conj(result.is_conj());
  impl._set_neg(result.is_neg());
  return self;
}

// `self` keeps its format and takes the values of `src`.
Tensor& cast_from(Tensor& self, const Tensor& src, OptionalInt customize_dtype,
                  OptionalInt input_dtype) {
  const Call call(kCast, {{"self", self}, {"src", src}});
  call.check(!customize_dtype && !input_dtype, kPtaNotSupport,
             "customize_dtype and input_dtype cannot apply, since self keeps its layout");
  call.check(self.sym_sizes() == src.sym_sizes(), kPtaParam,
             "self and src must have one shape, but got ", self.sym_sizes(), " and ",
             src.sym_sizes());
  const runtime::KernelScope one_kernel;
  return self.copy_(src);
}

Tensor make_empty(at::IntArrayRef sizes, optional<at::ScalarType> dtype,
                  optional<at::Layout> layout, optional<at::Device> device,
                  optional<bool> pin_memory, int64_t number, bool keep_format) {
  constexpr std::string_view kOp = "empty_with_format";
  const Format format = runtime::parse_format(kOp, number);
  if (device && device->type() != runtime::kNpu && !device->is_meta()) {
    runtime::fail(kOp, kOpsParam, c10::str("device must be an npu, but got ", *device));
  }
  if (pin_memory.value_or(false))
    runtime::fail(kOp, kOpsType, "Only dense CPU tensors can be pinned");
  if (layout && *layout != at::kStrided) {
    runtime::fail(kOp, kOpsParam, c10::str("layout must be strided, but got ", *layout));
  }
  if (format == Format::kFractalNzC08) {
    runtime::fail(kOp, kNoCode, "FRACTAL_NZ_C0_8 can only come from npu_format_cast");
  }
  Tensor result = runtime::with_name_in_errors(kOp, [&] {
    return at::empty(
        sizes,
        at::dtype(c10::dtype_or_default(dtype)).device(device.value_or(at::Device(runtime::kNpu))));
  });
  if (!is_real(result)) return result;
  const Format granted = runtime::granted_format(format, sizes, keep_format);
  runtime::set_layout(result, runtime::reformatted(kOp, StorageLayout::plain(result), granted));
  return result;
}

Tensor empty_with_format(at::IntArrayRef sizes, optional<at::ScalarType> dtype,
                         optional<at::Layout> layout, optional<at::Device> device,
                         optional<bool> pin_memory, int64_t number, OptionalInt /*alignment_kb*/) {
  return make_empty(sizes, dtype, layout, device, pin_memory, number, /*keep_format=*/true);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(foothill, m) {
  m.def("format_cast(Tensor self, int format, int? customize_dtype, int? input_dtype) -> Tensor");
  m.impl("format_cast", c10::DispatchKey::PrivateUse1, TORCH_FN(copying_cast));
  m.impl("format_cast", c10::DispatchKey::Meta, TORCH_FN(copying_cast));
}

// Each is a composite, so it sees the caller's own tensor, and can return that.
TORCH_LIBRARY_FRAGMENT(npu, m) {
  const std::string options = ", *, int? customize_dtype=None, int? input_dtype=None) -> Tensor";
  const auto define = [&](const std::string& schema, auto function) {
    m.def(torch::schema(schema.c_str(), c10::AliasAnalysisKind::FROM_SCHEMA), function);
  };
  define("get_npu_format(Tensor self) -> int", get_format);
  define("get_storage_size(Tensor self) -> int", get_storage_size);
  define("npu_format_cast(Tensor self, int acl_format" + options, cast);
  define("npu_format_cast.Tensor(Tensor self, Tensor dst" + options,
         [](const Tensor& self, const Tensor& dst, OptionalInt customize, OptionalInt input) {
           return cast(self, get_format(dst), customize, input);
         });
  define("npu_format_cast_(Tensor(a!) self, Tensor src" + options + "(a!)", cast_from);
  define("npu_format_cast_.acl_format(Tensor(a!) self, int acl_format" + options + "(a!)",
         cast_in_place);
  define("_npu_format_cast(Tensor self, int acl_format) -> Tensor",
         [](const Tensor& self, int64_t format) { return cast(self, format, {}, {}); });
  define("_npu_format_cast.aclnn(Tensor self, int acl_format, int customize_dtype) -> Tensor",
         [](const Tensor& self, int64_t format, int64_t customize) {
           return cast(self, format, customize, {});
         });
  define(
      "_npu_format_cast.input_dtype(Tensor self, int acl_format, int customize_dtype, "
      "int input_dtype) -> Tensor",
      [](const Tensor& self, int64_t format, int64_t customize, int64_t input) {
        return cast(self, format, customize, input);
      });

  const std::string factory =
      "empty_with_format(int[] size, *, ScalarType? dtype=None, Layout? layout=None, "
      "Device? device=None, bool? pin_memory=None, int acl_format=2, ";
  define(factory + "int? base_addr_aligned_kb=None) -> Tensor", empty_with_format);
  define("unsafe_" + factory + "bool keep_format=False) -> Tensor", make_empty);
}

}  // namespace foothill::ops
