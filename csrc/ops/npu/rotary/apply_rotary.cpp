// npu_apply_rotary_pos_emb, which rotates query and key in place.
#include "ops/framework/overlap.h"
#include "ops/framework/rotary/rotation.h"
#include "ops/npu/rotary/operators.h"

namespace foothill::ops::rotary {
namespace {

Layout layout_named(std::string_view name) {
  return name == "BNSD" ? kBnsd : name == "SBND" ? kSbnd : name == "TND" ? kTnd : kBsnd;
}

void check_shapes(const Call& call, const args::ApplyRotaryPosEmb& a) {
  const Layout layout = layout_named(a.layout);
  for (const Argument& input : call.inputs()) {
    call.check(input.dim() == layout.dims, kOpsParam, input.name, " must have ", layout.dims,
               " dimensions in the layout ", a.layout, ", but got shape ", input.sym_sizes());
  }
  c10::SymDimVector shape(a.query.sym_sizes());
  shape[layout.heads] = a.key.sym_size(layout.heads);
  call.check_shape(a.key, shape);
  shape[layout.heads] = 1;
  if (layout.batch && TORCH_GUARD_OR_FALSE(a.cos.sym_size(*layout.batch).sym_eq(1))) {
    shape[*layout.batch] = 1;
  }
  if (a.cos.sym_size(-1) < shape.back()) shape.back() = a.cos.sym_size(-1);
  call.check_shape(a.cos, shape);
  call.check_shape(a.sin, shape);
  check_pairs_up(call, a.query, a.rotary_mode);
  check_pairs_up(call, a.cos, a.rotary_mode);
}

}  // namespace

void apply_rotary_pos_emb(const Call& call, const args::ApplyRotaryPosEmb& a) {
  const std::string_view mode = a.rotary_mode;
  // The card's message does say "layout".
  call.check(mode == "half" || mode == "quarter" || mode == "interleave", kOpsParam,
             "The layout should be half/quarter/interleave, but got ", mode);
  check_shapes(call, a);
  if (call.is_meta()) return;
  check_writable(call, a.query);
  check_writable(call, a.key);

  for (const Tensor* whole : {&a.query, &a.key}) {
    const int64_t covered = a.cos.size(-1);
    const Tensor x = whole->size(-1) == covered ? *whole : whole->narrow(-1, 0, covered);
    const Tensor y = x.stride(-1) == 1 ? x : call.empty_like(x);
    rotate(x, a.cos, a.sin, y, mode);
    if (!y.is_same(x)) x.copy_(y);
  }
}

}  // namespace foothill::ops::rotary
