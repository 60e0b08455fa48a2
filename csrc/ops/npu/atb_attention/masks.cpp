#include "ops/npu/atb_attention/masks.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/ones_like.h>

#include <limits>

#include "ops/framework/attention/views.h"
#include "runtime/machine.h"
#include "runtime/memory/prepack.h"

namespace foothill::ops::atb_attention {
namespace {

// A mask's matrices, which on some chips are [n, columns / 16, rows, 16].
struct Matrices {
  Matrices(const Call& call, const Argument& mask)
      : mask(mask),
        fractal(mask.dim() == 4 && mask.size(3) == kStripWidth &&
                runtime::supports(kFractalCaches)) {
    call.check(mask.dim() >= 2 && mask.dim() <= 4, kOpsParam, mask.name,
               " must have from 2 to 4 dimensions, but got shape ", mask.sizes());
    rows = mask.size(-2);
    columns = fractal ? mask.size(1) * kStripWidth : mask.size(-1);
  }

  // The top left corner of each, as [..., height, width]. Only a fractal mask is copied.
  Tensor corner(int64_t height, int64_t width) const {
    const Tensor top = mask.narrow(-2, 0, height);
    if (!fractal) return top.narrow(-1, 0, width);
    const Tensor strips = top.narrow(1, 0, kernels::divide_up(width, kStripWidth));
    return strips.transpose(1, 2).flatten(2).narrow(2, 0, width);
  }

  const Argument& mask;
  const bool fractal;
  int64_t rows = 0;
  int64_t columns = 0;
};

// As [batch or 1, heads or 1, rows, columns], where the shape allows it.
Tensor with_batch_and_heads(const Tensor& corner, FullMask kind, int64_t heads) {
  if (corner.dim() == 4) return corner;
  if (corner.dim() == 2) return corner.unsqueeze(0).unsqueeze(0);
  if (kind != FullMask::kByHead || corner.size(0) % heads != 0) return corner.unsqueeze(1);
  return corner.unflatten(0, {corner.size(0) / heads, heads});
}

enum class Pattern { kTriangle, kZeros, kOther };

Pattern pattern_of(const Matrices& matrices) {
  const Tensor hidden = matrices.corner(matrices.rows, matrices.columns).ne(0);
  if (hidden.equal(at::ones_like(hidden).triu_(1))) return Pattern::kTriangle;
  return hidden.any().item<bool>() ? Pattern::kOther : Pattern::kZeros;
}

}  // namespace

void apply_full_mask(const Call& call, AtbCall& atb, const Argument& mask, FullMask kind) {
  call.check_given(mask);
  kernels::Attention& attention = atb.attention;
  const Matrices matrices(call, mask);
  const int64_t rows = kind == FullMask::kByToken ? atb.used_tokens() : atb.longest().queries;
  const int64_t columns = atb.longest().keys;
  call.check(matrices.rows >= rows && matrices.columns >= columns, kOpsParam, mask.name,
             " must cover ", rows, " queries and ", columns, " keys, but got shape ", mask.sizes());
  const Tensor values =
      atb.keep(with_batch_and_heads(matrices.corner(rows, columns), kind, attention.heads));
  const int64_t batch = kind == FullMask::kByToken ? 1 : std::ssize(attention.sequences);
  const int64_t heads = kind == FullMask::kByHead ? attention.heads : 1;
  call.check((values.size(0) == 1 || values.size(0) >= batch) && values.size(1) == heads, kOpsParam,
             mask.name, " must have ", heads, " matrices, or as many for each of ", batch,
             " sequences, but got shape ", mask.sizes());
  attention.packed = kind != FullMask::kByToken;

  const bool is_flags = kind == FullMask::kBySequence && mask.scalar_type() == at::kBFloat16;
  if (is_flags && values.lt(0).any().item<bool>()) call.refuse(rules::kAtbAttentionMaskSign);
  if (!is_flags) attention.bias = {heads_of(values, read(values))};
  if (kind == FullMask::kByHead) return;
  // The kernel skips tiles that flags hide, which repays a pass over a mask that heads share.
  const Tensor flags = atb.keep(
      (is_flags ? values.ne(0) : values.eq(-std::numeric_limits<float>::infinity())).contiguous());
  const kernels::InputMatrix strides = heads_of(flags, kernels::Input{}).matrices;
  attention.excluded = {static_cast<const uint8_t*>(flags.const_data_ptr()), strides.batch_stride,
                        0, strides.row_stride};
}

void make_causal(AtbCall& atb, Diagonal diagonal) {
  for (kernels::Sequence& sequence : atb.attention.sequences) {
    sequence.band.high = diagonal == Diagonal::kToLastKey ? sequence.keys - sequence.queries : 0;
  }
}

void apply_compressed_mask(const Call& call, AtbCall& atb, const Argument& mask,
                           Diagonal diagonal) {
  call.check_given(mask);
  const Matrices matrices(call, mask);
  call.check(matrices.rows == matrices.columns && matrices.rows > 0, kOpsParam, mask.name,
             " must be square, but got shape ", mask.sizes());
  // Reading the mask can cost more than attention does, so the verdict lasts until a write.
  const Pattern pattern = *runtime::prepacked(mask, {matrices.fractal}, sizeof(Pattern),
                                              [&] { return pattern_of(matrices); });
  call.refuse_unless(pattern == Pattern::kTriangle, rules::kAtbAttentionMaskPattern,
                     pattern == Pattern::kZeros ? "zeros" : "another pattern");
  if (pattern != Pattern::kZeros) make_causal(atb, diagonal);
}

void apply_compressed_alibi(const Call& call, AtbCall& atb, const Argument& mask,
                            const Argument& slopes, bool takes_root) {
  kernels::Attention& attention = atb.attention;
  call.check_given(mask);
  call.check_shape(slopes, {attention.heads});
  const Matrices matrices(call, mask);
  const bool is_square = matrices.rows == 256 && matrices.columns == 256;
  const bool is_strip = mask.size(0) == attention.heads && matrices.columns == 128;
  call.refuse_unless(is_square || is_strip, rules::kAtbAttentionAlibiShape, mask.sizes());
  call.refuse_unless(attention.features <= 128, rules::kAtbAttentionAlibiShape, "a head size of ",
                     attention.features);
  make_causal(atb);

  // One row for each head: that of the last key of the longest sequence.
  const int64_t keys = atb.longest().keys;
  Tensor distance = at::arange(keys, slopes.options().dtype(at::kFloat)).flip(0);
  if (takes_root) distance.sqrt_();
  const Tensor row = atb.keep(slopes.to(at::kFloat).neg().view({1, -1, 1, 1}).mul(distance));
  attention.bias = {heads_of(row, read(row)), 1, keys - 1};
  attention.packed = true;
  for (kernels::Sequence& sequence : attention.sequences) {
    sequence.first_mask_row = sequence.keys - sequence.queries;
  }
}

}  // namespace foothill::ops::atb_attention
