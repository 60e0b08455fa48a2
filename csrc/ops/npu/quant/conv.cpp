// npu_quant_conv2d: a convolution of int8 or 8-bit floats, and its dequantisation.
#include "kernels/qconv/conv.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>

#include "chips/rules/quantize.h"
#include "ops/framework/buffers.h"
#include "ops/framework/encoding.h"
#include "ops/framework/scales.h"
#include "ops/npu/quant/operators.h"
#include "runtime/machine.h"
#include "runtime/memory/prepack.h"

namespace foothill::ops::quant {
namespace {

using at::IntArrayRef;

bool names_hifloat8(const args::QuantConv2D& a) {
  return a.input_dtype == kHiFloat8Number && a.weight_dtype == kHiFloat8Number;
}

bool outputs(const args::QuantConv2D& a, at::ScalarType dtype) {
  return a.output_dtype == static_cast<int64_t>(dtype);
}

bool holds_bytes(const Tensor& tensor) {
  return tensor.scalar_type() == at::kChar || tensor.scalar_type() == at::kByte;
}

// Larger values would overflow the kernels' 32-bit coordinates.
constexpr int64_t kMaxStep = 1 << 20;
constexpr int64_t kMaxExtent = 1 << 30;

c10::SymInt output_size(const Call& call, const args::QuantConv2D& a, int axis, ErrorCode code) {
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
void check_ranks(const Call& call, const args::QuantConv2D& a, ErrorCode code) {
  call.check(a.input.dim() >= 4 && a.weight.dim() >= 4, code,
             "input and weight must have 4 dimensions, but have ", a.input.dim(), " and ",
             a.weight.dim());
  call.check(std::min({a.strides.size(), a.pads.size(), a.dilations.size()}) >= 2, code,
             "strides, pads and dilations must have 2 elements, but got ", a.strides, ", ", a.pads,
             " and ", a.dilations);
  call.check(a.strides[0] != 0 && a.strides[1] != 0, code, "strides must not be 0, but got ",
             a.strides);
}

void check_as_aclop(const Call& call, const args::QuantConv2D& a) {
  check_ranks(call, a, kNoCode);
  call.check(a.weight.size(3) != 0, kNoCode, "the kernel's width must not be 0");
  for (const int axis : {0, 1}) output_size(call, a, axis, kNoCode);
  call.check(a.output_dtype.has_value(), kNoCode, "output_dtype must be given");
}

void check_as_aclnn(const Call& call, const args::QuantConv2D& a) {
  if (a.input_dtype || a.weight_dtype) {
    call.check(a.input_dtype && a.weight_dtype, kOpsParam,
               "input_dtype and weight_dtype must be given together");
    call.check(names_hifloat8(a), kOpsParam, "input_dtype and weight_dtype must be hifloat8 (",
               kHiFloat8Number, "), but got ", a.input_dtype.value_or(0), " and ",
               a.weight_dtype.value_or(0));
    call.check_dtype({"a hifloat8 input", a.input}, {at::kChar, at::kByte}, kOpsParam);
    call.check_dtype({"a hifloat8 weight", a.weight}, {at::kChar, at::kByte}, kOpsParam);
  }
  check_ranks(call, a, kOpsParam);
  call.check(!a.offset.defined(), kOpsParam, "offset must be None");
  for (const int axis : {0, 1}) output_size(call, a, axis, kNoCode);
}

struct ConvTypes {
  Encoding operands;
  Encoding output;
};

ConvTypes check_types(const Call& call, const args::QuantConv2D& a) {
  call.check(a.output_dtype.has_value(), kOpsType, "output_dtype must be given");
  const int64_t number = a.output_dtype.value_or(0);
  call.check(outputs(a, at::kHalf) || outputs(a, at::kBFloat16) || outputs(a, at::kFloat) ||
                 number == kHiFloat8Number,
             kOpsType, "output_dtype must be torch.float16, torch.bfloat16, torch.float32 or ",
             "torch_npu.hifloat8, but got ", number);
  const Encoding output = encoding_named(call, "output_dtype", number);
  Encoding operands{at::kByte, Code::kHiFloat8};
  if (names_hifloat8(a)) {
    call.check(holds_bytes(a.input) && holds_bytes(a.weight), kOpsType,
               "hifloat8 tensors must be int8 or uint8");
  } else {
    call.check_dtype(a.input, {at::kChar, at::kFloat8_e4m3fn});
    call.check_dtype(a.weight, {a.input.scalar_type()});
    operands = encoding_of(a.input.scalar_type());
  }
  const bool int8 = operands.is(Code::kInt8);
  if (a.bias.defined()) call.check_dtype(a.bias, {int8 ? at::kInt : at::kFloat});
  call.check(int8 ? outputs(a, at::kHalf) : names_hifloat8(a) || !output.is(Code::kHiFloat8),
             kOpsType, operands.name(), " input cannot give ", output.name(), " output");
  return {operands, output};
}

c10::SymDimVector conv_sizes(const Call& call, const args::QuantConv2D& a) {
  call.check(a.input.dim() == 4 && a.weight.dim() == 4, kOpsValue,
             "input and weight must have 4 dimensions, but have ", a.input.dim(), " and ",
             a.weight.dim());
  const c10::SymInt filters = a.weight.sym_size(0);
  for (const Argument* tensor : {&a.scale, &a.bias}) {
    if (!tensor->defined()) continue;
    call.check(tensor->dim() == 1 && tensor->sym_size(0) == filters, kOpsValue, tensor->name,
               " must have shape [", filters, "], but has ", tensor->sym_sizes());
  }
  call.check(a.groups >= 1 && a.groups < kMaxExtent, kOpsValue, "groups must be positive, but got ",
             a.groups);
  call.check(a.input.sym_size(1) == a.weight.sym_size(1) * a.groups, kOpsValue, "input has ",
             a.input.sym_size(1), " channels, but weight needs ", a.weight.sym_size(1),
             " in each of ", a.groups, " groups");
  call.check(filters % a.groups == 0, kOpsValue, "groups (", a.groups,
             ") must divide the output channels (", filters, ")");
  const auto check_pair = [&](const Named<IntArrayRef>& pair, int64_t least) {
    call.check(pair.size() == 2 && std::min(pair[0], pair[1]) >= least, kOpsValue, pair.name,
               " must be 2 numbers of at least ", least, ", but got ", IntArrayRef(pair));
  };
  check_pair(a.strides, 1);
  check_pair(a.pads, 0);
  check_pair(a.dilations, 1);
  call.check(a.offset_x >= INT8_MIN && a.offset_x <= INT8_MAX, kOpsValue,
             "offset_x must be from -128 to 127, but got ", a.offset_x);
  call.check(a.weight.sym_size(2) > 0 && a.weight.sym_size(3) > 0, kOpsValue,
             "the kernel must not be empty, but weight has shape ", a.weight.sym_sizes());
  return {a.input.sym_size(0), filters, output_size(call, a, 0, kOpsValue),
          output_size(call, a, 1, kOpsValue)};
}

void refuse_long_steps(const Call& call, const args::QuantConv2D& a) {
  const auto limit = [&](const Named<IntArrayRef>& pair, int64_t most) {
    call.refuse_unless(std::ranges::max(pair) <= most, chips::rules::kQuantConvSteps, pair.name,
                       " ", IntArrayRef(pair));
  };
  limit(a.strides, 63);
  limit(a.pads, 255);
  limit(a.dilations, 255);
}

kernels::ConvAxis axis_of(const Call& call, const args::QuantConv2D& a, int index) {
  const int64_t size = a.input.size(2 + index);
  call.check(size < kMaxExtent, kOpsValue, "the input's height and width must be below ",
             kMaxExtent, ", but got ", size);
  return {size, a.weight.size(2 + index), a.strides[index], a.pads[index], a.dilations[index]};
}

void convolve(const args::QuantConv2D& a, const kernels::QuantConvShape& shape,
              const ConvTypes& types, const Tensor& output) {
  const kernels::Threads threads = torch_threads();
  const bool int8 = types.operands.is(Code::kInt8);
  const Tensor input = a.input.contiguous();
  const Tensor scale = a.scale.contiguous();
  const Tensor bias = dense(a.bias);
  const std::vector<int64_t> key = {int8 ? int8_conv_packing(shape) : 0, a.groups,
                                    names_hifloat8(a)};
  const int64_t bytes = int8 ? packed_int8_conv_bytes(shape) : packed_float8_conv_bytes(shape);
  const auto packed = runtime::prepacked(a.weight, key, bytes, [&] {
    const Tensor weight = a.weight.contiguous();
    c10::DataPtr memory = c10::GetCPUAllocator()->allocate(bytes);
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

}  // namespace

Tensor quant_conv2d(const Call& call, const args::QuantConv2D& a) {
  const bool aclnn =
      runtime::supports(chips::kAclnnQuantConv) && call.generation() == Generation::kAclnn;
  aclnn ? check_as_aclnn(call, a) : check_as_aclop(call, a);
  const ConvTypes types = check_types(call, a);
  const c10::SymDimVector sizes = conv_sizes(call, a);
  if (types.operands.is_float8()) call.require(chips::kNarrowFloats, kOpsType);
  refuse_long_steps(call, a);
  if (call.has_known_sizes()) {
    call.refuse_unless(sizes[3] != 1, chips::rules::kQuantConvOneColumn, "shape ",
                       c10::SymIntArrayRef(sizes));
  }
  if (call.is_meta()) return call.empty(sizes, types.output.storage);

  const kernels::QuantConvShape shape{a.input.size(0),     a.groups,
                                      a.weight.size(1),    a.weight.size(0) / a.groups,
                                      axis_of(call, a, 0), axis_of(call, a, 1)};
  Tensor output = call.empty(sizes, types.output.storage);
  if (output.numel() > 0) convolve(a, shape, types, output);
  return output;
}

}  // namespace foothill::ops::quant
