// Dropout whose mask the program holds, as bits or as bytes.
#include <ATen/TensorOperators.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/empty.h>

#include "chips/rules/dropout.h"
#include "kernels/attention/dropout.h"
#include "ops/framework/bit_masks.h"
#include "ops/framework/boxed.h"
#include "ops/framework/dropout_masks.h"
#include "ops/framework/tensors.h"
#include "ops/npu/dropout/operators.h"
#include "runtime/device/device.h"

namespace foothill::ops::dropout {
namespace {

// The card makes masks for 128 elements at a time.
Tensor empty_mask(const Call& call, const c10::SymInt& elements, int64_t bits_each) {
  const c10::SymInt groups = elements / 128 + (elements % 128 + 127) / 128;
  return call.empty(c10::SymIntArrayRef({groups * (16 * bits_each)}), at::kByte);
}

int64_t count_elements(const Call& call, at::IntArrayRef size) {
  int64_t count = 1;
  for (const int64_t length : size) {
    call.check(length >= 0 && !__builtin_mul_overflow(count, length, &count), kOpsValue,
               "size must be a tensor's shape, but got ", size);
  }
  return count;
}

}  // namespace

TwoTensors dropout(const Call& call, const args::Dropout& a) {
  check_probability(call, "p", a.p);
  const Tensor mask = empty_mask(call, a.self.sym_numel(), 1);
  if (call.is_meta()) return {call.empty_like(a.self), mask};
  const Tensor flags = draw_kept(call, a.self.sizes(), 1 - a.p);
  pack_bits(flags, mask);
  return {apply_dropout(call, a.self, flags, 1 - a.p), mask};
}

Tensor dropout_backward(const Call& call, const args::Dropout& a) {
  check_probability(call, "p", a.p);
  check_bits(call, a.mask, a.self.sym_numel());
  if (call.is_meta()) return call.empty_like(a.self);
  return apply_dropout(call, a.self, unpack_bits(call, a.mask, a.self.sizes()), 1 - a.p);
}

TwoTensors dropout_do_mask(const Call& call, const args::Dropout& a) {
  return {dropout_backward(call, a), a.mask.clone(at::MemoryFormat::Contiguous)};
}

Tensor dropout_gen_mask(const Call& call, const args::DropoutGenMask& a) {
  const at::Device device = a.device.value_or(at::Device(runtime::kNpu));
  call.check(device.type() == runtime::kNpu || device.is_meta(), kOpsParam,
             "device must be an npu, but got ", device);
  check_probability(call, "p", a.p);
  const Tensor place = at::empty(
      {0}, at::dtype(at::kByte).device(device).layout(a.layout).pinned_memory(a.pin_memory));
  return call_operator("foothill::npu_dropout_gen_mask",
                       {place, count_elements(call, a.size), a.p})[0]
      .toTensor();
}

Tensor drawn_mask(const Call& call, const args::DrawnMask& a) {
  Tensor mask = empty_mask(call, a.elements, 1);
  if (!call.is_meta()) pack_bits(draw_kept(call, {a.elements}, 1 - a.p), mask);
  return mask;
}

Tensor seeded_mask(const Call& call, const args::SeededMask& a) {
  check_probability(call, "p", a.p);
  const int64_t count = count_elements(call, a.size);
  Tensor mask = empty_mask(call, count, 1);
  if (call.is_meta()) return mask;
  // The pattern of npu_fusion_attention, which programs reproduce with this operator.
  const kernels::Dropout pattern{static_cast<float>(1 - a.p), static_cast<uint64_t>(a.seed),
                                 static_cast<uint64_t>(a.offset)};
  kernels::draw_dropout_bits(pattern, mask.zero_().mutable_data_ptr<uint8_t>(),
                             count / 8 + (count % 8 + 7) / 8);
  return mask;
}

TwoTensors dropout_and_byte_mask(const Call& call, const args::Dropout& a) {
  check_probability(call, "p", a.p);
  if (call.is_meta()) return {call.empty_like(a.self), call.empty(a.self.sym_sizes(), at::kByte)};
  const Tensor flags = draw_kept(call, a.self.sizes(), 1 - a.p);
  return {apply_dropout(call, a.self, flags, 1 - a.p), flags.to(at::kByte)};
}

Tensor dropout_with_byte_mask_backward(const Call& call, const args::Dropout& a) {
  check_probability(call, "p", a.p);
  check_byte_mask(call, a.mask, a.self);
  if (call.is_meta()) return call.empty_like(a.self);
  return apply_dropout(call, a.self, read_byte_mask(a.mask, a.self), 1 - a.p);
}

Tensor dropout_with_byte_mask(const Call& /*call*/, const args::Dropout& a) {
  if (a.p == 0 || !a.train || a.self.sym_numel() == 0) return a.self;
  return call_operator("npu::_dropout_with_byte_mask", {Tensor(a.self), a.p})[0].toTensor();
}

ThreeTensors dropout_with_add_softmax(const Call& call, const args::DropoutWithAddSoftmax& a) {
  check_probability(call, "prob", a.prob);
  call.check_like(a.x1, a.self);
  if (needs_gradient(a.x1)) call.record(chips::rules::kAddSoftmaxAddendGradient);
  const Tensor mask = empty_mask(call, a.self.sym_numel(), 8);
  if (call.is_meta()) return {mask, call.empty_like(a.self), call.empty_like(a.self)};
  const Tensor softmax =
      rounded_like(a.self.to(at::kFloat).mul(a.alpha.toDouble()).add_(a.x1).softmax(a.dim), a.self);
  const Tensor flags = draw_kept(call, softmax.sizes(), 1 - a.prob);
  mask.zero_().slice(0, 0, flags.numel()).copy_(flags.flatten());
  return {mask, softmax, apply_dropout(call, softmax, flags, 1 - a.prob)};
}

TwoTensors dropout_with_add_softmax_backward(const Call& call,
                                             const args::DropoutWithAddSoftmaxBackward& a) {
  check_probability(call, "prob", a.prob);
  call.check_like(a.grad, a.softmax_out);
  check_byte_mask(call, a.mask, a.grad);
  if (call.is_meta()) return {call.empty_like(a.grad), call.empty_like(a.grad)};
  const Tensor kept =
      apply_dropout(call, a.grad.to(at::kFloat), read_byte_mask(a.mask, a.grad), 1 - a.prob);
  const Tensor dsum =
      at::_softmax_backward_data(kept, a.softmax_out.to(at::kFloat), a.dim, at::kFloat);
  return {rounded_like(dsum * a.alpha.toDouble(), a.grad), rounded_like(dsum, a.grad)};
}

}  // namespace foothill::ops::dropout
