// npu_rotary_mul and its gradients.
#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <array>

#include "chips/rules/rotary.h"
#include "ops/framework/rotary/rotation.h"
#include "ops/npu/rotary/operators.h"
#include "runtime/machine.h"

namespace foothill::ops::rotary {
namespace {

namespace rules = chips::rules;

// npu_rotary_mul is not told the layout, so a call passes if it is valid in any of them.
template <class Valid>
bool in_some_layout(const Tensor& x, const Valid& valid) {
  return std::ranges::any_of(std::array{kBnsd, kBsnd, kSbnd, kTnd}, [&](const Layout& layout) {
    return layout.dims == x.dim() && valid(layout);
  });
}

void refuse_beyond_aclnn(const Call& call, const Tensor& x, const Tensor& r1, const Tensor& r2,
                         bool half) {
  const auto tables_fit = [&](const Layout& layout) {
    if (r1.dim() != x.dim() || r1.sizes() != r2.sizes()) return false;
    if (r1.size(layout.positions) != x.size(layout.positions)) return false;
    const bool shared = layout.batch_size(r1) == 1 && r1.size(layout.heads) == 1;
    return shared || (half && layout.batch_size(r1) == layout.batch_size(x));
  };
  if (!in_some_layout(x, tables_fit)) {
    call.refuse(rules::kRotaryMulTables, r1.sizes(), " and ", r2.sizes(), " for ", x.sizes());
    return;
  }
  const bool learned = needs_gradient(r1) || needs_gradient(r2);
  const auto small_enough = [&](const Layout& layout) {
    const int64_t batch = layout.batch_size(x);
    const int64_t heads = x.size(layout.heads);
    return tables_fit(layout) &&
           (half ? batch < 1000 && heads < 1000 && (!learned || batch * heads <= 1024)
                 : batch * heads < 1000);
  };
  call.refuse_unless(in_some_layout(x, small_enough), rules::kRotaryMulBatch, "shape ", x.sizes());
  const bool is_bnsd = x.dim() == 4 && x.size(1) > r1.size(1) && r1.size(2) > 1;
  if (!half || !is_bnsd) return;
  call.refuse_unless(x.size(0) * x.size(1) <= 1024 && x.size(3) * x.element_size() % 64 == 0,
                     rules::kRotaryMulHeadsFirst, "shape ", x.sizes());
}

void refuse_beyond_aclop(const Call& call, const Tensor& x, const Tensor& r1, const Tensor& r2) {
  if (x.dim() != 4 || x.size(-1) % 64 != 0) return;
  const auto small_enough = [&](const Layout& layout) {
    return layout.batch_size(x) <= 1000 && x.size(layout.heads) <= 1000;
  };
  call.refuse_unless(
      in_some_layout(x, small_enough) && x.numel() <= 1024 * std::min(r1.numel(), r2.numel()),
      rules::kRotaryMulAclopBatch, r1.sizes(), " and ", r2.sizes(), " for ", x.sizes());
}

// Only the aclnn kernel casts r1 and r2, and chips before A2 never take it.
bool casts_tables(const Call& call) {
  return call.generation() == Generation::kAclnn && runtime::supports(chips::kRotaryCasts);
}

// aclop composes most head sizes from mul and add, which promote.
at::ScalarType result_dtype(const Call& call, const args::RotaryMul& a) {
  const at::ScalarType own = a.self.scalar_type();
  const at::ScalarType promoted =
      at::promote_types(own, at::promote_types(a.r1.scalar_type(), a.r2.scalar_type()));
  return promoted == own || casts_tables(call) || a.self.sym_size(-1) % 64 == 0 ? own : promoted;
}

void check_tables(const Call& call, const Argument& x, const Argument& r1, const Argument& r2,
                  std::string_view mode) {
  if (mode != "half" && mode != "interleave") {
    call.check(runtime::supports(chips::kGeneralRotary), kOpsParam, "The rotary_mode of ",
               call.op(), " should be half or interleave, but got ", mode);
    call.check(mode == "quarter" || mode == kInterleaveHalf, kOpsParam,
               "rotary_mode must be half, interleave, quarter or interleave-half, but got ", mode);
  }
  for (const Argument* tensor : {&x, &r1, &r2}) {
    call.check(tensor->dim() > 0 && tensor->sym_size(-1) == x.sym_size(-1), kOpsParam, tensor->name,
               " must end in the input's head size, but got shape ", tensor->sym_sizes(),
               " for an input of ", x.sym_sizes());
    call.check_broadcasts(*tensor, x.sym_sizes());
  }
  check_pairs_up(call, x, mode);
}

// r1 and r2 are rounded to the input's dtype before they are used.
Tensor table_in_float32(const Tensor& table, const Tensor& x) {
  return table.to(x.scalar_type()).to(at::kFloat);
}

// R(x), for the gradient of r2.
Tensor turned(const Tensor& x, std::string_view mode) {
  const int64_t span = span_of(mode, x.size(-1));
  const Tensor pairs = x.unflatten(-1, {-1, 2, span});
  return at::stack({-pairs.select(-2, 1), pairs.select(-2, 0)}, -2).flatten(-3);
}

// Reads each head as a matrix of these sizes, and transposes it.
Tensor shuffled(const Tensor& x, at::IntArrayRef sizes) {
  return x.unflatten(-1, sizes).mT().flatten(-2).contiguous();
}

ThreeTensors gradients(const Call& call, const Argument& grad, const Tensor& x, const Tensor& r1,
                       const Tensor& r2, std::string_view mode, bool of_tables) {
  call.check_shape(grad, x.sym_sizes());
  call.check_float(grad);
  if (mode == kInterleaveHalf && !call.is_meta() && x.numel() != 0) {
    const auto [dx, dr1, dr2] =
        gradients(call, grad, shuffled(x, {-1, 2}), r1, r2, "half", of_tables);
    return {shuffled(dx, {2, -1}), dr1, dr2};
  }
  const Tensor dx = call.empty_like(x);
  if (!call.is_meta()) rotate(grad.to(x.scalar_type()), r1, r2, dx, mode, /*transposed=*/true);
  if (!of_tables) return {dx, {}, {}};
  const Tensor dr1 = call.empty(r1.sym_sizes(), (casts_tables(call) ? x : r1).scalar_type());
  const Tensor dr2 = call.empty(r2.sym_sizes(), (casts_tables(call) ? x : r2).scalar_type());
  if (x.is_meta()) return {dx, dr1, dr2};
  if (x.numel() == 0) return {dx, dr1.zero_(), dr2.zero_()};
  const Tensor g = grad.to(at::kFloat);
  const Tensor wide = x.to(at::kFloat);
  return {dx, dr1.copy_((g * wide).sum_to_size(r1.sizes())),
          dr2.copy_((g * turned(wide, mode)).sum_to_size(r2.sizes()))};
}

}  // namespace

Tensor rotary_mul(const Call& call, const args::RotaryMul& a) {
  check_tables(call, a.self, a.r1, a.r2, a.rotary_mode);
  if (call.has_known_sizes()) {
    call.generation() == Generation::kAclop
        ? refuse_beyond_aclop(call, a.self, a.r1, a.r2)
        : refuse_beyond_aclnn(call, a.self, a.r1, a.r2, a.rotary_mode == "half");
  }
  const at::ScalarType dtype = result_dtype(call, a);
  const Tensor x = dtype == a.self.scalar_type() ? Tensor(a.self) : a.self.to(dtype);
  if (a.rotate.defined()) {
    call.check_float(a.rotate);
    call.check_shape(a.rotate, {x.sym_size(-1), x.sym_size(-1)});
  }
  Tensor y = call.empty_like(x);
  if (call.is_meta()) return y;
  if (!a.rotate.defined()) {
    rotate(x, a.r1, a.r2, y, a.rotary_mode);
    return y;
  }
  const Tensor wide = x.to(at::kFloat);
  return y.copy_(wide * table_in_float32(a.r1, x) +
                 wide.matmul(a.rotate.to(at::kFloat)) * table_in_float32(a.r2, x));
}

ThreeTensors rotary_mul_backward(const Call& call, const args::RotaryMulBackward& a) {
  check_tables(call, a.self, a.r1, a.r2, a.rotary_mode);
  return gradients(call, a.grad, a.self, a.r1, a.r2, a.rotary_mode, /*of_tables=*/true);
}

ThreeTensors rotary_mul_gradients(const Call& call, const args::RotaryMulGradients& a) {
  if (a.rotate.defined()) {
    runtime::fail("npu_rotary_mul with rotate", kOpsNotSupport, "it has no derivative");
  }
  call.check(a.needs.size() == 3, kOpsParam, "needs must have 3 entries, but has ", a.needs.size());
  check_tables(call, a.self, a.r1, a.r2, a.rotary_mode);
  return gradients(call, a.grad, a.self, a.r1, a.r2, a.rotary_mode, a.needs[1] || a.needs[2]);
}

}  // namespace foothill::ops::rotary
