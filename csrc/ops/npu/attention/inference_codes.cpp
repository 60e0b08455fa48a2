#include "ops/npu/attention/inference_codes.h"

#include <algorithm>

#include "ops/framework/attention/sequences.h"
#include "ops/framework/attention/views.h"
#include "ops/framework/buffers.h"
#include "ops/framework/scales.h"
#include "runtime/machine.h"

namespace foothill::ops::attention {
namespace {

constexpr int64_t kFeaturesInGroup = 32;

at::IntArrayRef without_leading_ones(at::IntArrayRef sizes, size_t rank) {
  while (sizes.size() > rank && sizes[0] == 1) sizes = sizes.slice(1);
  return sizes;
}

}  // namespace

bool InferenceCodes::shares_scales() const {
  // npu_incre_flash_attention has no others.
  return family_ == Family::kDecoding || a_.antiquant_scale.defined() ||
         a_.antiquant_offset.defined();
}

InferenceCodes::Side InferenceCodes::keys() const {
  const bool shared = shares_scales();
  return {
      a_.key,
      a_.key_shared_prefix,
      encoding_of_cache(call_, a_.key, "key_dtype", a_.key_dtype),
      shape_.q.features,
      shared ? a_.antiquant_scale : labelled(a_.key_antiquant_scale, a_.dequant_scale_key_dtype),
      shared ? a_.antiquant_offset : a_.key_antiquant_offset,
      shared ? a_.antiquant_mode : a_.key_antiquant_mode,
      shared ? 2 : 1,
      0};
}

InferenceCodes::Side InferenceCodes::values() const {
  const bool shared = shares_scales();
  return {a_.value,
          a_.value_shared_prefix,
          shape_.value,
          shape_.v.features,
          shared ? a_.antiquant_scale
                 : labelled(a_.value_antiquant_scale, a_.dequant_scale_value_dtype),
          shared ? a_.antiquant_offset : a_.value_antiquant_offset,
          shared ? a_.antiquant_mode : a_.value_antiquant_mode,
          shared ? 2 : 1,
          shared ? 1 : 0};
}

// Bytes may be labelled as float8_e8m0.
Argument InferenceCodes::labelled(const Argument& scale, std::optional<int64_t> label) const {
  if (!scale.defined() || !label) return scale;
  const at::ScalarType dtype = encoding_in(call_, scale, "the dtype of a scale", label).storage;
  return {scale.name, dtype == scale.scalar_type() ? Tensor(scale) : scale.view(dtype)};
}

// Checks.

void InferenceCodes::check() const {
  const bool key_has_own = a_.key_antiquant_scale.defined() || a_.key_antiquant_offset.defined();
  const bool has_own =
      key_has_own || a_.value_antiquant_scale.defined() || a_.value_antiquant_offset.defined();
  call_.check(!has_own || !shares_scales(), kOpsParam,
              "antiquant_scale and antiquant_offset cannot be given with those of ",
              key_has_own ? "key" : "value", " alone");
  call_.check(a_.antiquant_mode == kByChannel || a_.antiquant_mode == kByToken, kOpsValue,
              "antiquant_mode must be 0 or 1, but got ", a_.antiquant_mode);
  check_product_scales();
  check_query();
  if (!scales_products()) {
    check_side(keys());
    check_side(values());
    check_modes();
  }
  for (const Argument* floats : {&a_.query_rope, &a_.key_rope, &a_.pse_shift}) {
    if (floats->defined()) check_floats(*floats);
  }
  check_output();
}

void InferenceCodes::check_floats(const Argument& tensor) const {
  call_.check_dtype(tensor, {at::kFloat, at::kHalf, at::kBFloat16});
  if (!shape_.query.code) refuse_unless_like_query(call_, tensor, a_.query);
}

void InferenceCodes::check_product_scales() const {
  for (const Argument* scale : {&a_.dequant_scale1, &a_.quant_scale1, &a_.dequant_scale2}) {
    if (!scales_products()) {
      call_.check(!scale->defined(), kOpsParam, scale->name, " needs an int8 query");
      continue;
    }
    call_.check(scale->defined(), kOpsParam, "a quantised query needs ", scale->name,
                family_ == Family::kFused ? ", or in the second version dequant_scale_query" : "");
    call_.check(scale->numel() == 1, kOpsParam, scale->name, " must have one value, but got shape ",
                scale->sizes());
  }
  if (!scales_products()) return;
  if (shape_.has_rope) {
    runtime::not_implemented(c10::str("dequant_scale1 of ", call_.op(),
                                      " with rope inputs, whose meaning is unpublished"));
  }
  for (const Side& side : {keys(), values()}) {
    call_.check_dtype(side.tensor, {at::kChar});
    call_.check(!side.scale.defined() && !side.offset.defined() && !side.prefix.defined(),
                kOpsParam, "with an int8 query, ", side.tensor.name,
                " takes no scale, offset or prefix");
  }
  call_.refuse_unless(!shape_.is_decoding(family_) && !shape_.paged && !shape_.input.packed(),
                      rules::kInferenceAttentionInt8Query);
}

void InferenceCodes::check_query() const {
  // Only the 950's kernel is given it.
  if (a_.quant_scale_p.defined() && runtime::supports(chips::kNarrowFloats)) {
    runtime::not_implemented(
        c10::str("quant_scale_p of ", call_.op(), ", whose meaning is unpublished"));
  }
  const Argument scale = labelled(a_.dequant_scale_query, a_.dequant_scale_query_dtype);
  if (!scale.defined()) return;
  call_.check(shape_.query.code.has_value(), kOpsParam, scale.name, " needs a quantised query");
  call_.check_dtype(scale, {at::kFloat});
  if (a_.query_quant_mode == kByTokenAndHead) {
    Extent one_for_each = shape_.q;
    one_for_each.features = 1;
    c10::SymDimVector sizes = shape_.input.sizes(one_for_each);
    if (!shape_.input.joins_heads() && scale.dim() < shape_.input.rank()) sizes.pop_back();
    call_.check_shape(scale, sizes);
  } else if (a_.query_quant_mode == kByChannel) {
    call_.check(scale.numel() == 1, kOpsParam, "in query_quant_mode 0, ", scale.name,
                " must have one value, but got shape ", scale.sizes());
  } else {
    runtime::not_implemented(c10::str("query_quant_mode ", a_.query_quant_mode, " of ", call_.op(),
                                      ", whose meaning is unpublished"));
  }
  const Side key = keys();
  const bool has_one_scale = key.scale.defined() && key.scale.numel() == 1;
  call_.check(!shape_.has_rope || has_one_scale, kOpsParam,
              "with a quantised query and rope inputs, ", key.scale.name, " must have one value");
  call_.refuse_unless(shape_.has_rope && attention_.features == 512 &&
                          a_.query_quant_mode == kByTokenAndHead && !key.offset.defined() &&
                          !a_.quant_scale2.defined(),
                      rules::kFusedAttentionQuantisedQuery);
}

void InferenceCodes::check_side(const Side& side) const {
  const Argument& tensor = side.tensor;
  if (!side.encoding.code && !side.scale.defined() && !side.offset.defined()) {
    check_floats(tensor);
    if (side.prefix.defined()) check_floats(side.prefix);
    return;
  }
  call_.check(family_ != Family::kPrompt, kOpsParam, "an int8 ", tensor.name,
              " needs an int8 query");
  call_.check(side.scale.defined(), kOpsParam, "a quantised ", tensor.name,
              " or its offset needs a scale, such as ", side.scale.name);
  call_.check(side.encoding.code.has_value(), kOpsType, "with ", side.scale.name, ", ", tensor.name,
              " must be int8, or otherwise quantised, but got ", side.encoding.name());
  call_.check(family_ == Family::kFused || side.encoding == kInt8, kOpsType, tensor.name,
              " must be int8, but got ", side.encoding.name());
  require_encoding(call_, side.encoding);
  if (side.mode < kByChannel || side.mode > kByGroup ||
      (side.prefix.defined() && side.mode != kByChannel && side.mode != kByHead)) {
    runtime::not_implemented(c10::str(
        "scale mode ", side.mode, " for ", tensor.name, " of ", call_.op(),
        side.prefix.defined() ? " with a shared prefix" : "", ", whose meaning is unpublished"));
  }
  if (side.prefix.defined()) call_.check_dtype(side.prefix, {tensor.scalar_type()});
  call_.check_dtype(side.scale, {at::kFloat, at::kHalf, at::kBFloat16, at::kFloat8_e8m0fnu});
  for (const Argument* factor : {&side.scale, &side.offset}) {
    if (!factor->defined()) continue;
    side.mode == kByChannel ? check_by_channel(*factor, side) : check_by_mode(*factor, side);
  }
}

void InferenceCodes::check_by_channel(const Argument& tensor, const Side& side) const {
  const int64_t heads = shape_.v.heads;
  const int64_t features = side.features;
  const int64_t copies = side.copies;
  const bool by_head = tensor.dim() > 0 && tensor.numel() == copies * heads * features &&
                       (tensor.size(-1) == features || tensor.size(-1) == heads * features);
  call_.check((tensor.numel() == copies || by_head) && (copies == 1 || tensor.size(0) == 2),
              kOpsParam, tensor.name, " must have ",
              copies == 2 ? "a first size of 2, and then " : "", "one value, or ", features,
              " for each of ", heads, " heads, but got shape ", tensor.sizes());
  if (family_ != Family::kDecoding || tensor.numel() == 2) return;
  const Layout& layout = shape_.input;
  c10::SymDimVector sizes = layout.sizes({2, heads, 1, features});
  if (layout.name() != "BNSD") sizes.erase(sizes.begin() + 1);
  call_.refuse_unless(tensor.sym_sizes() == c10::SymIntArrayRef(sizes),
                      rules::kDecodingAttentionScaleShape, tensor.sizes(), " in layout ",
                      layout.name());
}

void InferenceCodes::check_by_mode(const Argument& tensor, const Side& side) const {
  const int64_t mode = side.mode;
  const bool by_slot = mode == kBySlot || mode == kBySlotAndHead;
  const bool by_sequence = mode != kByHead && !by_slot;
  call_.check(shape_.paged || !by_slot, kOpsParam, "scale mode ", mode, " needs block_table");
  call_.check(shape_.paged || !shape_.input.packed() || !by_sequence, kOpsParam, "scale mode ",
              mode, " cannot be used with packed keys");
  if (mode == kByGroup) call_.require(chips::kNarrowFloats);

  c10::DimVector sizes;
  if (side.copies == 2) sizes.push_back(2);
  if (by_slot) sizes.push_back(concrete(shape_.v.batch));
  if (by_sequence) sizes.push_back(std::ssize(attention_.sequences));
  if (mode != kByToken && mode != kBySlot) sizes.push_back(shape_.v.heads);
  const size_t key_axis = sizes.size();
  if (mode != kByHead) {
    sizes.push_back(by_sequence && shape_.paged ? longest(attention_.sequences).keys
                                                : concrete(shape_.v.rows));
  }
  if (mode == kByGroup) sizes.push_back(kernels::divide_up(side.features, kFeaturesInGroup));
  const at::IntArrayRef given = without_leading_ones(tensor.sizes(), sizes.size());
  if (by_sequence && given.size() == sizes.size()) {
    sizes[key_axis] = std::max(sizes[key_axis], given[key_axis]);  // It may cover more keys.
  }
  call_.check(given == at::IntArrayRef(sizes), kOpsParam, "in scale mode ", mode, ", ", tensor.name,
              " must have shape ", at::IntArrayRef(sizes), ", but got ", tensor.sizes());
  call_.refuse_unless(mode == kByHead || mode == kByGroup || tensor.scalar_type() == at::kFloat,
                      rules::kFusedAttentionTokenScales, tensor.name, " in ",
                      dtype_name(tensor.scalar_type()));
}

void InferenceCodes::check_modes() const {
  if (!shape_.value.code) return;
  const int64_t key = keys().mode;
  const int64_t value = values().mode;
  const bool decoding = shape_.is_decoding(family_);
  const bool is_listed = key == value ? decoding || key <= kByToken
                                      : decoding && key == kByChannel && value == kByToken;
  call_.refuse_unless(is_listed, rules::kFusedAttentionScaleModes, key, " and ", value);
  const bool is_plain =
      !shape_.paged && !a_.kv_padding_size.defined() && !a_.quant_scale2.defined();
  call_.refuse_unless(!shape_.value.is(Code::kInt4) || (is_plain && attention_.features % 64 == 0),
                      rules::kFusedAttentionInt4Cache);
}

void InferenceCodes::check_output() const {
  call_.check(a_.quant_scale2.defined() || !a_.quant_offset2.defined(), kOpsParam,
              a_.quant_offset2.name, " needs ", a_.quant_scale2.name);
  const int64_t channels = attention_.heads * attention_.value_features;
  for (const Argument* tensor : {&a_.quant_scale2, &a_.quant_offset2}) {
    if (!tensor->defined()) continue;
    call_.check(tensor->numel() == 1 || tensor->numel() == channels, kOpsParam, tensor->name,
                " must have 1 or ", channels, " values, but got shape ", tensor->sizes());
  }
}

// The run.

Tensor InferenceCodes::decoded(const Tensor& tensor, const Encoding& encoding) const {
  Tensor floats = call_.empty(unpacked_sizes(call_, tensor, encoding), at::kFloat);
  kernels::decode(read_codes(tensor.contiguous(), encoding), write(floats), floats.numel(),
                  torch_threads());
  return floats;
}

// A scale or an offset, in float32, as one that broadcasts to [items, heads, rows, groups].
Tensor InferenceCodes::factors(const Tensor& tensor, const Side& side) const {
  const Tensor own = (side.copies == 2 ? tensor[side.copy] : tensor).to(at::kFloat).contiguous();
  const int64_t heads = shape_.v.heads;
  if (side.mode == kByChannel) return own.view({1, own.numel() == 1 ? 1 : heads, 1, -1});
  if (side.mode == kByHead) return own.view({1, heads, 1, 1});
  if (side.mode == kByGroup) return own.view(without_leading_ones(own.sizes(), 4));
  if (side.mode == kByToken || side.mode == kBySlot) {
    return own.view({own.size(-2), 1, own.size(-1), 1});
  }
  return own.view({own.size(-3), heads, own.size(-1), 1});
}

// In place, of contiguous floats in the query's layout.
Tensor InferenceCodes::times_query_scale(const Tensor& floats) const {
  if (floats.numel() == 0) return floats;
  const Tensor scale = labelled(a_.dequant_scale_query, a_.dequant_scale_query_dtype);
  floats.view({scale.numel(), -1}).mul_(scale.reshape({-1, 1}));
  return floats;
}

kernels::Cache InferenceCodes::view_cache(const Tensor& tensor, std::optional<Code> code) {
  const Tensor dense_rows = code ? keep(with_dense_rows(tensor)) : tensor;
  if (shape_.fractal) return cache_of(dense_rows, code);
  const int64_t stored = shape_.cache.extent(call_, {"", tensor}, shape_.v.heads).features;
  if (!code) return {shape_.cache.read_heads(tensor, stored)};
  kernels::ByteHeads codes = shape_.cache.read_bytes(dense_rows, stored);
  for (int64_t* stride : {&codes.batch_stride, &codes.head_stride, &codes.row_stride}) {
    *stride *= tensor.element_size();
  }
  return {.codes = codes, .code = *code};
}

kernels::Cache InferenceCodes::read_side(const Side& side) {
  kernels::Cache cache = view_cache(side.tensor, side.encoding.code);
  const Layout& layout = shape_.input;
  Tensor prefix = side.prefix;
  if (side.scale.defined()) {
    const Tensor scales = keep(factors(side.scale, side));
    const Tensor offsets = side.offset.defined() ? keep(factors(side.offset, side)) : Tensor();
    const auto broadcast = [](const Tensor& tensor) {
      if (!tensor.defined()) return kernels::InputHeads{};
      kernels::InputHeads heads = heads_of(tensor, read(tensor));
      if (tensor.size(3) == 1) heads.matrices.column_stride = 0;
      return heads;
    };
    cache.scaling = {broadcast(scales), broadcast(offsets),
                     side.mode == kByGroup ? kFeaturesInGroup : 1,
                     side.mode != kBySlot && side.mode != kBySlotAndHead};
    if (prefix.defined()) {
      const auto aligned = [&](const Tensor& tensor) {
        return tensor.expand({1, shape_.v.heads, 1, side.features})
            .reshape_symint(layout.sizes({1, shape_.v.heads, 1, side.features}));
      };
      prefix = keep(decoded(prefix, side.encoding));
      if (offsets.defined()) prefix.add_(aligned(offsets));
      prefix.mul_(aligned(scales));
    }
  }
  if (prefix.defined()) cache.shared = layout.read_heads(prefix, side.features);
  return cache;
}

void InferenceCodes::read_inputs() {
  attention_.key = read_side(keys());
  attention_.value = read_side(values());
  Tensor query = a_.query;
  Tensor rope = a_.query_rope;
  if (scales_products()) {
    query = keep(decoded(query, shape_.query));
    attention_.scale *= floats_of(a_.dequant_scale1, 1)[0];
    // The card rounds the probabilities to int8 between these two, and Foothill does not.
    const float scale = floats_of(a_.quant_scale1, 1)[0] * floats_of(a_.dequant_scale2, 1)[0];
    attention_.value.scaling.scales = {
        {read(keep(call_.empty({1}, at::kFloat).fill_(scale))), 0, 0}};
  } else if (shape_.query.code) {
    query = keep(times_query_scale(decoded(query, shape_.query)));
    // npu_mla_prolog has divided it by both scales, so that the card can scale the two sums as one.
    if (shape_.has_rope) {
      rope = keep(times_query_scale(call_.empty(rope.sizes(), at::kFloat).copy_(rope)));
      rope.mul_(keys().scale.to(at::kFloat).reshape({1}));
    }
  }
  attention_.query = shape_.input.read_heads(query, attention_.features);
  if (!shape_.has_rope) return;
  attention_.query_rope = shape_.input.read_heads(rope, attention_.rope_features);
  attention_.key_rope = view_cache(a_.key_rope, std::nullopt);
}

void InferenceCodes::quantise(const Tensor& floats, const Tensor& output) const {
  const auto aligned = [&](const Tensor& tensor) {
    if (tensor.numel() == 1) return tensor.reshape({1});
    return tensor.reshape_symint(
        shape_.output.sizes({1, attention_.heads, 1, attention_.value_features}));
  };
  floats.mul_(aligned(a_.quant_scale2));
  if (a_.quant_offset2.defined()) floats.add_(aligned(a_.quant_offset2));
  kernels::encode(read(floats), write_codes(output, shape_.result), floats.numel(),
                  torch_threads());
}

}  // namespace foothill::ops::attention
