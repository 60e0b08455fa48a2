// npu_quant_conv2d, and npu_trans_quant_param, which packs its scale.
#include "kernels/qconv/conv.h"

#include "ops/framework/define.h"
#include "ops/npu/quant/formats.h"
#include "runtime/machine.h"
#include "runtime/memory/prepack.h"
#include "runtime/report/findings.h"

namespace foothill::ops::quant {
namespace {

using at::IntArrayRef;

struct ConvArguments {
  const Tensor& input;
  const Tensor& weight;
  const Tensor& scale;
  IntArrayRef strides;
  IntArrayRef pads;
  IntArrayRef dilations;
  int64_t groups;
  int64_t offset_x;
  std::string_view round_mode;
  OptionalInt output_dtype;
  const OptionalTensor& bias;
  const OptionalTensor& offset;
  OptionalInt input_dtype;
  OptionalInt weight_dtype;

  bool is_hifloat8() const { return input_dtype == kHiFloat8Number && input_dtype == weight_dtype; }
  bool outputs(at::ScalarType dtype) const { return output_dtype == static_cast<int64_t>(dtype); }
};

bool holds_bytes(const Tensor& tensor) {
  return tensor.scalar_type() == at::kChar || tensor.scalar_type() == at::kByte;
}

// Larger values would overflow the kernels' 32-bit coordinates.
constexpr int64_t kMaxStep = 1 << 20;
constexpr int64_t kMaxExtent = 1 << 30;

c10::SymInt output_size(const Call& call, const ConvArguments& a, int axis, ErrorCode code) {
  for (const IntArrayRef list : {a.strides, a.pads, a.dilations}) {
    call.check(list[axis] > -kMaxStep && list[axis] < kMaxStep, kOpsValue,
               "strides, pads and dilations must be below ", kMaxStep, ", but got ", list);
  }
  const c10::SymInt padded = a.input.sym_size(2 + axis) + 2 * a.pads[axis];
  const c10::SymInt extent = (a.weight.sym_size(2 + axis) - 1) * a.dilations[axis] + 1;
  call.check(padded >= extent, code, "the output would be empty: the dilated kernel's ",
             axis == 0 ? "height" : "width", " (", extent, ") exceeds the padded input's (", padded,
             ")");
  return (padded - extent) / a.strides[axis] + 1;
}

// Both generations check these first, with different codes.
void check_ranks(const Call& call, const ConvArguments& a, ErrorCode code) {
  call.check(a.input.dim() >= 4 && a.weight.dim() >= 4, code,
             "input and weight must have 4 dimensions, but have ", a.input.dim(), " and ",
             a.weight.dim());
  call.check(std::min({a.strides.size(), a.pads.size(), a.dilations.size()}) >= 2, code,
             "strides, pads and dilations must have 2 elements, but got ", a.strides, ", ", a.pads,
             " and ", a.dilations);
  call.check(a.strides[0] != 0 && a.strides[1] != 0, code, "strides must not be 0, but got ",
             a.strides);
}

void check_as_aclop(const Call& call, const ConvArguments& a) {
  check_ranks(call, a, kNoCode);
  call.check(a.weight.size(3) != 0, kNoCode, "the kernel's width must not be 0");
  for (const int axis : {0, 1}) output_size(call, a, axis, kNoCode);
  call.check(a.output_dtype.has_value(), kNoCode, "output_dtype must be given");
  if (!a.outputs(at::kHalf)) call.require(chips::kQuantConvOutputTypes, kNoCode);
  if (given(a.offset) || (!a.is_hifloat8() && (a.input_dtype || a.weight_dtype))) {
    runtime::record_finding(runtime::FindingKind::kUpstreamDefect, call.op(),
                            "offset, input_dtype and weight_dtype are silently ignored",
                            "Leave them out.");
  }
}

void check_as_aclnn(const Call& call, const ConvArguments& a) {
  if (a.input_dtype || a.weight_dtype) {
    call.check(a.input_dtype && a.weight_dtype, kOpsParam,
               "input_dtype and weight_dtype must be given together");
    call.check(a.is_hifloat8(), kOpsParam, "input_dtype and weight_dtype must be hifloat8 (",
               kHiFloat8Number, "), but got ", a.input_dtype.value_or(0), " and ",
               a.weight_dtype.value_or(0));
    call.check_dtype("a hifloat8 input", a.input, {at::kChar, at::kByte}, kOpsParam);
    call.check_dtype("a hifloat8 weight", a.weight, {at::kChar, at::kByte}, kOpsParam);
  }
  check_ranks(call, a, kOpsParam);
  call.check(!given(a.offset), kOpsParam, "offset must be None");
  for (const int axis : {0, 1}) output_size(call, a, axis, kNoCode);
}

struct ConvTypes {
  Format operands;
  Format output;
};

ConvTypes check_types(const Call& call, const ConvArguments& a) {
  call.check(a.output_dtype.has_value(), kOpsType, "output_dtype must be given");
  const int64_t number = a.output_dtype.value_or(0);
  call.check(a.outputs(at::kHalf) || a.outputs(at::kBFloat16) || a.outputs(at::kFloat) ||
                 number == kHiFloat8Number,
             kOpsType, "output_dtype must be torch.float16, torch.bfloat16, torch.float32 or ",
             "torch_npu.hifloat8, but got ", number);
  call.check_dtype("scale", a.scale, {at::kLong});
  const Format output = format_named(call, "output_dtype", number);
  Format operands{at::kByte, Code::kHiFloat8};
  if (a.is_hifloat8()) {
    call.check(holds_bytes(a.input) && holds_bytes(a.weight), kOpsType,
               "hifloat8 tensors must be int8 or uint8");
  } else {
    call.check_dtype("input", a.input, {at::kChar, at::kFloat8_e4m3fn});
    call.check_dtype("weight", a.weight, {a.input.scalar_type()});
    operands = format_of(a.input.scalar_type());
  }
  const bool int8 = operands.is(Code::kInt8);
  if (given(a.bias)) call.check_dtype("bias", dense(a.bias), {int8 ? at::kInt : at::kFloat});
  call.check(int8 ? a.outputs(at::kHalf) : a.is_hifloat8() || !output.is(Code::kHiFloat8), kOpsType,
             operands.name(), " input cannot give ", output.name(), " output");
  call.check(int8 || a.offset_x == 0, kOpsValue, "offset_x must be 0 for ", operands.name(),
             ", but got ", a.offset_x);
  if (output.is(Code::kHiFloat8)) {
    call.refuse_unless(a.round_mode == "round" || a.round_mode == "hybrid", kPtaAcl,
                       "round_mode must be 'round' or 'hybrid' for hifloat8 output, but got '",
                       a.round_mode, "'");
  }
  return {operands, output};
}

c10::SymDimVector conv_sizes(const Call& call, const ConvArguments& a) {
  call.check(a.input.dim() == 4 && a.weight.dim() == 4, kOpsValue,
             "input and weight must have 4 dimensions, but have ", a.input.dim(), " and ",
             a.weight.dim());
  const c10::SymInt filters = a.weight.sym_size(0);
  for (const auto& [name, tensor] : {Argument("scale", a.scale), Argument("bias", a.bias)}) {
    if (tensor == nullptr) continue;
    call.check(tensor->dim() == 1 && tensor->sym_size(0) == filters, kOpsValue, name,
               " must have shape [", filters, "], but has ", tensor->sym_sizes());
  }
  call.check(a.groups >= 1 && a.groups < kMaxExtent, kOpsValue, "groups must be positive, but got ",
             a.groups);
  call.check(a.input.sym_size(1) == a.weight.sym_size(1) * a.groups, kOpsValue, "input has ",
             a.input.sym_size(1), " channels, but weight needs ", a.weight.sym_size(1),
             " in each of ", a.groups, " groups");
  call.check(filters % a.groups == 0, kOpsValue, "groups (", a.groups,
             ") must divide the output channels (", filters, ")");
  const auto check_pair = [&](std::string_view name, IntArrayRef pair, int64_t least) {
    call.check(pair.size() == 2 && std::min(pair[0], pair[1]) >= least, kOpsValue, name,
               " must be 2 numbers of at least ", least, ", but got ", pair);
  };
  check_pair("strides", a.strides, 1);
  check_pair("pads", a.pads, 0);
  check_pair("dilations", a.dilations, 1);
  call.check(a.offset_x >= INT8_MIN && a.offset_x <= INT8_MAX, kOpsValue,
             "offset_x must be from -128 to 127, but got ", a.offset_x);
  call.check(a.weight.sym_size(2) > 0 && a.weight.sym_size(3) > 0, kOpsValue,
             "the kernel must not be empty, but weight has shape ", a.weight.sym_sizes());
  return {a.input.sym_size(0), filters, output_size(call, a, 0, kOpsValue),
          output_size(call, a, 1, kOpsValue)};
}

kernels::ConvAxis axis_within_limits(const Call& call, const ConvArguments& a, int index) {
  const kernels::ConvAxis axis{a.input.size(2 + index), a.weight.size(2 + index), a.strides[index],
                               a.pads[index], a.dilations[index]};
  call.check(axis.size < kMaxExtent, kOpsValue, "the input's height and width must be below ",
             kMaxExtent, ", but got ", axis.size);
  const auto limit = [&](std::string_view what, int64_t value, int64_t most) {
    call.refuse_unless(value <= most, kPtaAcl, what, " must be at most ", most, ", but got ",
                       value);
  };
  limit("the kernel's size", axis.kernel, 255);
  limit("strides", axis.stride, 63);
  limit("pads", axis.padding, 255);
  limit("dilations", axis.dilation, 255);
  return axis;
}

void convolve(const ConvArguments& a, const kernels::QuantConvShape& shape, const ConvTypes& types,
              const Tensor& output) {
  const kernels::Threads threads = torch_threads();
  const bool int8 = types.operands.is(Code::kInt8);
  const Tensor input = a.input.contiguous();
  const Tensor scale = a.scale.contiguous();
  const Tensor bias = dense(a.bias);
  const std::vector<int64_t> key = {int8 ? int8_conv_packing(shape) : 0, a.groups, a.is_hifloat8()};
  const int64_t bytes = int8 ? packed_int8_conv_bytes(shape) : packed_float8_conv_bytes(shape);
  const auto packed = runtime::prepacked(a.weight, key, bytes, [&] {
    const Tensor weight = a.weight.contiguous();
    c10::DataPtr memory = packed_memory(bytes);
    if (int8) {
      pack_int8_conv(shape, weight.const_data_ptr<int8_t>(), memory.get(), threads);
    } else {
      pack_float8_conv(shape, read_codes(weight, types.operands), memory.get(), threads);
    }
    return memory;
  });
  if (int8) {
    return kernels::int8_conv({.shape = shape,
                               .input = input.const_data_ptr<int8_t>(),
                               .padding_value = static_cast<int8_t>(a.offset_x),
                               .packed_weight = packed->get(),
                               .bias = data_or_null<int32_t>(bias),
                               .scale = scale.const_data_ptr<int64_t>(),
                               .output = write(output).as<kernels::Float16>()},
                              threads);
  }
  const bool encoded = types.output.is(Code::kHiFloat8);
  kernels::float8_conv({.shape = shape,
                        .input = read_codes(input, types.operands),
                        .packed_weight = packed->get(),
                        .bias = data_or_null<float>(bias),
                        .scale = scale.const_data_ptr<int64_t>(),
                        .output = encoded ? kernels::Output() : write(output),
                        .hifloat8_output = encoded ? output.mutable_data_ptr<uint8_t>() : nullptr},
                       threads);
}

// (conv(input, weight) + bias) * scale, with the input padded by offset_x.
Tensor quant_conv2d(const Tensor& input, const Tensor& weight, const Tensor& scale,
                    IntArrayRef strides, IntArrayRef pads, IntArrayRef dilations, int64_t groups,
                    int64_t offset_x, std::string_view round_mode, OptionalInt output_dtype,
                    const OptionalTensor& bias, const OptionalTensor& offset,
                    OptionalInt input_dtype, OptionalInt weight_dtype) {
  const ConvArguments a{input,     weight, scale,       strides,     pads,
                        dilations, groups, offset_x,    round_mode,  output_dtype,
                        bias,      offset, input_dtype, weight_dtype};
  const Call call(
      "npu_quant_conv2d",
      {{"input", input}, {"weight", weight}, {"scale", scale}, {"bias", bias}, {"offset", offset}});
  if (!input.is_meta()) {
    call.require(chips::kQuantisation);
    const bool has_aclnn = runtime::supports(chips::kAclnnQuantConv);
    const Generation generation = call.choose(has_aclnn ? Kernels::kBoth : Kernels::kAclopOnly);
    generation == Generation::kAclop ? check_as_aclop(call, a) : check_as_aclnn(call, a);
  }
  const ConvTypes types = check_types(call, a);
  const c10::SymDimVector sizes = conv_sizes(call, a);
  if (input.is_meta()) return call.empty(sizes, types.output.storage);

  if (types.operands.is_float8()) call.require(chips::kNarrowFloats, kOpsType);
  const kernels::QuantConvShape shape{input.size(0),
                                      groups,
                                      weight.size(1),
                                      weight.size(0) / groups,
                                      axis_within_limits(call, a, 0),
                                      axis_within_limits(call, a, 1)};
  if (shape.x.outputs() == 1) call.require(chips::kQuantConvOneColumn);
  Tensor output = call.empty(sizes, types.output.storage);
  if (output.numel() > 0) convolve(a, shape, types, output);
  return output;
}

void check_scale_shapes(const Call& call, const Tensor& scale, const Tensor& offset) {
  call.check((scale.dim() == 1 || scale.dim() == 2) && scale.sym_numel() > 0, kOpsValue,
             "scale must have 1 or 2 dimensions and not be empty, but has shape ",
             scale.sym_sizes());
  if (!offset.defined()) return;
  if (scale.dim() == 2) {
    return call.check(scale.sym_size(0) == 1 && offset.sym_sizes() == scale.sym_sizes(), kOpsValue,
                      "a 2-D scale and its offset must both be [1, n], but are ", scale.sym_sizes(),
                      " and ", offset.sym_sizes());
  }
  call.check(offset.dim() == 1 && offset.sym_numel() > 0 &&
                 (offset.sym_numel() == scale.sym_numel() || offset.sym_numel() == 1 ||
                  scale.sym_numel() == 1),
             kOpsValue,
             "scale and offset must have equal lengths unless one is 1, but have shapes ",
             scale.sym_sizes(), " and ", offset.sym_sizes());
}

Tensor trans_quant_param(const Tensor& scale, const OptionalTensor& offset,
                         OptionalInt round_mode) {
  const Call call("npu_trans_quant_param", {{"scale", scale}, {"offset", offset}});
  call.require(chips::kQuantisation);
  call.choose(Kernels::kAclnnOnly);
  const int64_t mode = round_mode.value_or(0);
  call.check(mode == 0 || mode == 1, kNoCode, "round_mode must be 0 or 1, but got ", mode);
  for (const auto& [name, tensor] : call.inputs()) call.check_dtype(name, *tensor, {at::kFloat});
  const Tensor offsets = dense(offset);
  check_scale_shapes(call, scale, offsets);
  const bool longer_offset = offsets.defined() && offsets.sym_numel() > scale.sym_numel();
  Tensor packed = call.empty((longer_offset ? offsets : scale).sym_sizes(), at::kLong);
  if (packed.is_meta()) return packed;

  const std::vector<float> scales = floats_of(scale, packed.numel());
  const std::vector<float> shifts = floats_of(offsets, packed.numel());
  auto* words = packed.mutable_data_ptr<int64_t>();
  for (size_t i = 0; i < scales.size(); ++i) {
    words[i] = kernels::pack_scale(scales[i], shifts.empty() ? 0 : shifts[i], mode == 1);
  }
  return packed;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(npu, m) {
  define_for_inference<quant_conv2d>(
      m,
      "npu_quant_conv2d(Tensor input, Tensor weight, Tensor scale, int[2] strides=1, "
      "int[2] pads=0, int[2] dilations=1, int groups=1, int offset_x=0, str round_mode='rint', "
      "int? output_dtype=None, Tensor? bias=None, Tensor? offset=None, int? input_dtype=None, "
      "int? weight_dtype=None) -> Tensor");
  define_for_inference<trans_quant_param>(
      m, "npu_trans_quant_param(Tensor scale, Tensor? offset=None, int? round_mode=0) -> Tensor");
}

}  // namespace foothill::ops::quant
