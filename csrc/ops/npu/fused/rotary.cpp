// Rotary position embedding: y = x cos + R(x) sin.
//
// Source: the manual page of npu_rotary_mul and the help text of npu_apply_rotary_pos_emb, in
// Ascend/op-plugin.
#include "kernels/elementwise/rotary.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/TensorOperators.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/stack.h>

#include "ops/framework/gradient.h"
#include "ops/framework/operands.h"
#include "runtime/kernel_scope.h"
#include "runtime/machine.h"
#include "runtime/plain_tensor.h"

namespace foothill::ops::fused {
namespace {

// How far apart the two elements of a pair lie.
int64_t span_of(std::string_view mode, int64_t length) {
  if (mode == "interleave") return 1;
  return length / (mode == "quarter" ? 4 : 2);
}

// The card's message does say "layout".
void check_any_mode(const Call& call, std::string_view mode) {
  call.check(mode == "half" || mode == "quarter" || mode == "interleave", kOpsParam,
             "The layout should be half/quarter/interleave, but got ", mode);
}

void check_pairs_up(const Call& call, std::string_view name, const Tensor& tensor,
                    std::string_view mode) {
  const int multiple = mode == "quarter" ? 4 : 2;
  call.check(tensor.sym_size(-1) % multiple == 0, kOpsParam, "the last size of ", name,
             " must be a multiple of ", multiple, ", but got shape ", tensor.sym_sizes());
}

bool has_whole_rows(const Tensor& tensor) {
  return tensor.stride(-1) == 1;
}

// At most four dimensions, and whole rows.
Tensor addressable(const Tensor& tensor, const Tensor& x) {
  const Tensor cast = tensor.scalar_type() == x.scalar_type() ? tensor : tensor.to(x.scalar_type());
  const Tensor folded = x.dim() <= 4 ? cast : cast.expand_as(x).flatten(0, -4);
  return has_whole_rows(folded) ? folded : folded.contiguous();
}

// y has the shape and dtype of x, at most four dimensions and whole rows. It may be x.
void run_kernel(const Tensor& x, const Tensor& cos, const Tensor& sin, const Tensor& y,
                std::string_view mode, bool transposed) {
  const auto strides = [](const Tensor& tensor) {
    std::array<int64_t, 3> result{};
    for (int64_t dim = -tensor.dim(); dim < -1; ++dim) {
      result[dim + 4] = tensor.size(dim) == 1 ? 0 : tensor.stride(dim);
    }
    return result;
  };
  const auto grid = [&](const Tensor& tensor) {
    return kernels::RowGrid<kernels::Input>{read(tensor), strides(tensor)};
  };
  std::array<int64_t, 3> sizes{1, 1, 1};
  std::ranges::copy_backward(y.sizes().slice(0, y.dim() - 1), sizes.end());
  kernels::rotate({.sizes = sizes,
                   .length = y.size(-1),
                   .span = span_of(mode, y.size(-1)),
                   .transposed = transposed,
                   .x = grid(addressable(x, x)),
                   .cos = grid(addressable(cos, x)),
                   .sin = grid(addressable(sin, x)),
                   .y = {write(y), strides(y)}},
                  torch_threads());
}

Tensor rotated(const Call& call, const Tensor& x, const Tensor& cos, const Tensor& sin,
               std::string_view mode, bool transposed) {
  Tensor y = result_like(call, x);
  if (!x.is_meta()) run_kernel(x, cos, sin, addressable(y, y), mode, transposed);
  return y;
}

void check_operands(const Call& call, const Argument& input, const Argument& cos,
                    const Argument& sin, std::string_view mode) {
  for (const auto& [name, tensor] : {input, cos, sin}) {
    check_float(call, name, tensor == nullptr ? Tensor() : *tensor);
    call.check(tensor->dim() > 0 && tensor->sym_size(-1) == input.tensor->sym_size(-1), kOpsParam,
               name, " must end in the input's head size, but got shape ", tensor->sym_sizes(),
               " for an input of ", input.tensor->sym_sizes());
    check_broadcasts(call, name, *tensor, input.tensor->sym_sizes());
  }
  check_pairs_up(call, input.name, *input.tensor, mode);
}

// The kernel as an operator of its own, with none of the card's limits, so that it can be traced.
Tensor rotary_embedding(const Tensor& x, const Tensor& cos, const Tensor& sin,
                        std::string_view mode, bool transposed) {
  const Call call("rotary_embedding", {{"x", x}, {"cos", cos}, {"sin", sin}});
  check_any_mode(call, mode);
  check_operands(call, {"x", x}, {"cos", cos}, {"sin", sin}, mode);
  const runtime::KernelScope scope;
  return rotated(call, x, cos, sin, mode, transposed);
}

// Where a layout has each dimension. TND has no batch.
struct Layout {
  int64_t dims;
  std::optional<int64_t> batch;
  int64_t heads;
  int64_t positions;

  int64_t batch_size(const Tensor& tensor) const { return batch ? tensor.size(*batch) : 1; }
};

constexpr Layout kBnsd{4, 0, 1, 2};
constexpr Layout kBsnd{4, 0, 2, 1};
constexpr Layout kSbnd{4, 1, 2, 0};
constexpr Layout kTnd{3, {}, 1, 0};

// npu_rotary_mul is not told the layout, so a call passes if it is valid in any of them.
template <class Valid>
bool in_some_layout(const Tensor& x, const Valid& valid) {
  return std::ranges::any_of(std::array{kBnsd, kBsnd, kSbnd, kTnd}, [&](const Layout& layout) {
    return layout.dims == x.dim() && valid(layout);
  });
}

void refuse_beyond_aclnn(const Call& call, const Tensor& x, const Tensor& r1, const Tensor& r2,
                         bool half) {
  call.refuse_unless(x.size(-1) < 896, kOpsParam, "the head size must be below 896, but got ",
                     x.size(-1));
  const auto tables_fit = [&](const Layout& layout) {
    if (r1.dim() != x.dim() || r1.sizes() != r2.sizes()) return false;
    if (r1.size(layout.positions) != x.size(layout.positions)) return false;
    const bool shared = layout.batch_size(r1) == 1 && r1.size(layout.heads) == 1;
    return shared || (half && layout.batch_size(r1) == layout.batch_size(x));
  };
  if (!in_some_layout(x, tables_fit)) {
    call.refuse_unless(
        false, kOpsParam, "r1 and r2 must both be ",
        half ? "11SD, B1SD or BNSD for a BNSD input (likewise for BSND and SBND), or T1D or TND"
             : "11SD for a BNSD input (likewise for BSND and SBND), or T1D",
        ", but got ", r1.sizes(), " and ", r2.sizes(), " for ", x.sizes());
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
  call.refuse_unless(
      in_some_layout(x, small_enough), kOpsParam,
      half ? "B and N must be below 1000, and B * N at most 1024 if r1 or r2 needs a gradient"
           : "B * N must be below 1000 with interleave",
      ", but got shape ", x.sizes());
}

void refuse_beyond_aclop(const Call& call, const Tensor& x, const Tensor& r1, const Tensor& r2,
                         std::string_view mode) {
  constexpr std::string_view kWhen = "with jit_compile, ";
  call.refuse_unless(mode == "half", kOpsParam, kWhen, "rotary_mode must be half, but got ", mode);
  const auto small_enough = [&](const Layout& layout) {
    return layout.batch_size(x) <= 1000 && x.size(layout.heads) <= 1000;
  };
  call.refuse_unless(x.dim() == 4 && x.size(-1) == 128 && in_some_layout(x, small_enough),
                     kOpsParam, kWhen,
                     "self must have 4 dimensions, a head size of 128, and B and N of at most "
                     "1000, but got shape ",
                     x.sizes());
  call.refuse_unless(x.numel() <= 1024 * std::min(r1.numel(), r2.numel()), kOpsParam, kWhen,
                     "r1 and r2 may be broadcast at most 1024 times, but got ", r1.sizes(), " and ",
                     r2.sizes(), " for ", x.sizes());
}

Generation check_rotary_mul(const Call& call, const Tensor& x, const Tensor& r1, const Tensor& r2,
                            std::string_view mode) {
  call.require(chips::kFusedPointwise);
  const Generation generation = call.choose(Kernels::kBoth);
  if (mode != "half" && mode != "interleave") {
    if (runtime::supports(chips::kGeneralRotary)) {
      runtime::not_implemented(c10::str(call.op(), " with rotary_mode ", mode));
    }
    call.fail(kOpsParam, "The rotary_mode of npu_rotary_mul should be half or interleave, but got ",
              mode);
  }
  check_operands(call, {"self", x}, {"r1", r1}, {"r2", r2}, mode);
  call.refuse_unless(x.dim() == 3 || x.dim() == 4, kOpsParam,
                     "self must have 3 or 4 dimensions, but got ", x.dim());
  if (r1.scalar_type() != x.scalar_type() || r2.scalar_type() != x.scalar_type()) {
    call.require(chips::kRotaryCasts);
  }
  return generation;
}

// r1 and r2 are rounded to the input's dtype before they are used.
Tensor table_in_float32(const Tensor& table, const Tensor& x) {
  return table.to(x.scalar_type()).to(at::kFloat);
}

Tensor rotary_mul(const Tensor& x, const Tensor& r1, const Tensor& r2, std::string_view mode,
                  const OptionalTensor& rotate) {
  const Call call("npu_rotary_mul", {{"self", x}, {"r1", r1}, {"r2", r2}, {"rotate", rotate}});
  const Generation generation = check_rotary_mul(call, x, r1, r2, mode);
  if (has_known_sizes(call) && !runtime::supports(chips::kGeneralRotary)) {
    generation == Generation::kAclop ? refuse_beyond_aclop(call, x, r1, r2, mode)
                                     : refuse_beyond_aclnn(call, x, r1, r2, mode == "half");
  }
  const Tensor matrix = rotate.value_or(Tensor());
  if (!matrix.defined()) return rotated(call, x, r1, r2, mode, /*transposed=*/false);

  check_float(call, "rotate", matrix);
  check_shape(call, "rotate", matrix, {x.sym_size(-1), x.sym_size(-1)});
  Tensor y = result_like(call, x);
  if (x.is_meta()) return y;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const Tensor wide = x.to(at::kFloat);
  return y.copy_(wide * table_in_float32(r1, x) +
                 wide.matmul(matrix.to(at::kFloat)) * table_in_float32(r2, x));
}

// R(x), for the gradient of r2.
Tensor turned(const Tensor& x, std::string_view mode) {
  const int64_t span = span_of(mode, x.size(-1));
  const Tensor pairs = x.unflatten(-1, {-1, 2, span});
  return at::stack({-pairs.select(-2, 1), pairs.select(-2, 0)}, -2).flatten(-3);
}

ThreeTensors rotary_mul_backward(const Tensor& grad, const Tensor& x, const Tensor& r1,
                                 const Tensor& r2, std::string_view mode) {
  const Call call("npu_rotary_mul_backward", {{"self", x}, {"grad", grad}, {"r1", r1}, {"r2", r2}});
  check_rotary_mul(call, x, r1, r2, mode);
  check_like(call, "grad", grad, x.sym_sizes(), x.scalar_type());
  const Tensor dx = rotated(call, grad, r1, r2, mode, /*transposed=*/true);
  const Tensor dr1 = call.empty(r1.sym_sizes(), x.scalar_type());
  const Tensor dr2 = call.empty(r2.sym_sizes(), x.scalar_type());
  if (x.is_meta()) return {dx, dr1, dr2};
  if (x.numel() == 0) return {dx, dr1.zero_(), dr2.zero_()};
  const Tensor g = grad.to(at::kFloat);
  const Tensor wide = x.to(at::kFloat);
  return {dx, dr1.copy_((g * wide).sum_to_size(r1.sizes())),
          dr2.copy_((g * turned(wide, mode)).sum_to_size(r2.sizes()))};
}

Tensor rotary_mul_with_autograd(const Tensor& x, const Tensor& r1, const Tensor& r2,
                                std::string_view mode, const OptionalTensor& rotate) {
  Tensor y = below_autograd<rotary_mul>("npu::npu_rotary_mul", x, r1, r2, mode, rotate);
  if (given(rotate)) {
    set_backward(y, {x, r1, r2, rotate.value_or(Tensor())},
                 {.missing = "npu_rotary_mul with rotate"});
  } else if (needs_gradient(r1) || needs_gradient(r2) || runtime::saturates()) {
    // Only the results of npu:: operators are saturated.
    set_backward(y, {x, r1, r2}, {"npu::npu_rotary_mul_backward", {x, r1, r2}, {mode}});
  } else {
    set_backward(y, x, {"foothill::rotary_embedding", {r1, r2}, {mode, true}});
  }
  return y;
}

// Rotates the channels that cos covers. Autograd and tracing must see the write, so they get a
// copy.
void rotate_in_place(const Tensor& whole, const Tensor& cos, const Tensor& sin,
                     std::string_view mode) {
  static const auto op = find_operator<decltype(rotary_embedding)>("foothill::rotary_embedding");
  const Tensor x =
      whole.sym_size(-1) == cos.sym_size(-1) ? whole : whole.narrow_symint(-1, 0, cos.sym_size(-1));
  const auto observed = [](const Tensor& tensor) {
    return at::isTensorSubclassLike(tensor) || needs_gradient(tensor) || tensor.is_neg();
  };
  if (observed(x) || observed(cos) || observed(sin) || !has_whole_rows(x)) {
    x.copy_(op.call(x, cos, sin, mode, /*transposed=*/false));
    return;
  }
  x.unsafeGetTensorImpl()->bump_version();
  run_kernel(x, cos, sin, x, mode, /*transposed=*/false);
}

void check_writable(const Call& call, const Tensor& query, const Tensor& key) {
  if (query.is_meta() || !runtime::is_plain(query) || !runtime::is_plain(key)) return;
  for (const Argument& written : call.inputs().slice(0, 2)) {
    at::assert_no_internal_overlap(*written.tensor);
    for (const auto& [name, other] : call.inputs()) {
      if (name == written.name || !written.tensor->is_alias_of(*other) ||
          written.tensor->numel() == 0)
        continue;
      // PyTorch cannot tell for strided views, such as the slices of one projection.
      const at::MemOverlapStatus overlap = at::get_overlap_status(*written.tensor, *other);
      call.check(overlap == at::MemOverlapStatus::No ||
                     (overlap == at::MemOverlapStatus::TooHard &&
                      written.tensor->storage_offset() != other->storage_offset()),
                 kOpsParam, written.name, " is written in place, so it must not overlap ", name);
    }
  }
}

// A compiled graph never returns here, so symbolic sizes are checked too.
void refuse_beyond_basic_rotation(const Call& call, const Tensor& query, const Tensor& key,
                                  const Tensor& cos, std::string_view layout,
                                  std::string_view mode) {
  const c10::SymInt head_size = query.sym_size(-1);
  if (runtime::supports(chips::kGeneralRotary)) {
    call.refuse_unless(head_size <= 1024, kOpsParam, "the head size must be at most 1024, but got ",
                       head_size);
    return;
  }
  const auto require_unless = [&](bool holds, const auto&... what) {
    if (holds) return;
    const std::string description = c10::str(what...);
    call.require({description, chips::kGeneralRotary.families, chips::kGeneralRotary.source});
  };
  require_unless(layout != "BNSD" && layout != "SBND", "the layout ", layout);
  require_unless(mode == "half", "the rotary_mode ", mode);
  require_unless(head_size == 64 || head_size == 128, "a head size of ", head_size,
                 ", only 64 or 128");
  require_unless(cos.sym_size(0) == query.sym_size(0) && cos.sym_size(-1) == head_size, "a cos of ",
                 cos.sym_sizes(), " with another batch or head size than a query of ",
                 query.sym_sizes());
  for (const Tensor& tensor : {query, key}) {
    require_unless(TORCH_GUARD_OR_TRUE(tensor.sym_numel().sym_ne(0)), "an empty query or key");
  }
}

TwoTensors apply_rotary_pos_emb(const Tensor& query, const Tensor& key, const Tensor& cos,
                                const Tensor& sin, std::string_view layout_name,
                                std::string_view mode) {
  const Call call("npu_apply_rotary_pos_emb",
                  {{"query", query}, {"key", key}, {"cos", cos}, {"sin", sin}});
  call.require(chips::kRotaryInPlace);
  call.choose(Kernels::kAclnnOnly);
  check_any_mode(call, mode);
  const Layout layout = layout_name == "BNSD"   ? kBnsd
                        : layout_name == "SBND" ? kSbnd
                        : layout_name == "TND"  ? kTnd
                                                : kBsnd;
  for (const auto& [name, tensor] :
       {Argument("query", query), {"key", key}, {"cos", cos}, {"sin", sin}}) {
    check_float(call, name, tensor == nullptr ? Tensor() : *tensor);
    refuse_other_dtype(call, name, *tensor, query.scalar_type());
    call.check(tensor->dim() == layout.dims, kOpsParam, name, " must have ", layout.dims,
               " dimensions in the layout ", layout_name, ", but got shape ", tensor->sym_sizes());
  }
  c10::SymDimVector shape(query.sym_sizes());
  shape[layout.heads] = key.sym_size(layout.heads);
  check_shape(call, "key", key, shape);
  shape[layout.heads] = 1;
  if (layout.batch && TORCH_GUARD_OR_FALSE(cos.sym_size(*layout.batch).sym_eq(1))) {
    shape[*layout.batch] = 1;
  }
  if (cos.sym_size(-1) < shape.back()) shape.back() = cos.sym_size(-1);
  check_shape(call, "cos", cos, shape);
  check_shape(call, "sin", sin, shape);
  check_pairs_up(call, "query", query, mode);
  check_pairs_up(call, "cos", cos, mode);
  check_writable(call, query, key);
  refuse_beyond_basic_rotation(call, query, key, cos, layout_name, mode);

  rotate_in_place(query, cos, sin, mode);
  rotate_in_place(key, cos, sin, mode);
  return {query, key};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(foothill, m) {
  define_for_inference<rotary_embedding>(
      m, "rotary_embedding(Tensor x, Tensor cos, Tensor sin, str mode, bool transposed) -> Tensor");
}

TORCH_LIBRARY_FRAGMENT(npu, m) {
  define_with_gradient<rotary_mul, rotary_mul_with_autograd>(
      m,
      "npu_rotary_mul(Tensor self, Tensor r1, Tensor r2, str rotary_mode='half', Tensor? "
      "rotate=None) -> Tensor");
  define_for_inference<rotary_mul_backward>(
      m,
      "npu_rotary_mul_backward(Tensor grad, Tensor self, Tensor r1, Tensor r2, str "
      "rotary_mode='half') -> (Tensor, Tensor, Tensor)");
  // The schema hides the writes. As a composite with this tag, it is taken apart before a compiler
  // relies on the schema.
  m.def(
      "npu_apply_rotary_pos_emb(Tensor query, Tensor key, Tensor cos, Tensor sin, str "
      "layout='BSND', str rotary_mode='half') -> (Tensor, Tensor)",
      apply_rotary_pos_emb, {at::Tag::maybe_aliasing_or_mutating});
}

}  // namespace foothill::ops::fused
