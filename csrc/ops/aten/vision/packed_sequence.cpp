// Packed sequences are PyTorch's. The card's keep their padding, which shows as these findings.
#include <ATen/core/Tensor.h>
#include <ATen/ops/_pack_padded_sequence_native.h>
#include <ATen/ops/_pad_packed_sequence_native.h>
#include <torch/library.h>

#include "chips/rules/padding.h"
#include "runtime/plain_tensor.h"
#include "runtime/rules.h"

namespace foothill::ops {
namespace {

using Sequences = std::tuple<at::Tensor, at::Tensor>;

// PyTorch has checked that batch_sizes is a vector of int64 on the CPU.
bool has_unequal_lengths(const at::Tensor& batch_sizes) {
  if (!runtime::is_plain(batch_sizes) || batch_sizes.numel() == 0) return false;
  const auto sizes = batch_sizes.accessor<const int64_t, 1>();
  return sizes[0] != sizes[sizes.size(0) - 1];
}

Sequences pack_padded(const at::Tensor& input, const at::Tensor& lengths, bool batch_first) {
  Sequences packed = at::native::_pack_padded_sequence(input, lengths, batch_first);
  if (has_unequal_lengths(std::get<1>(packed))) {
    runtime::apply_rule("_pack_padded_sequence", chips::rules::kPackingKeepsPadding);
  }
  return packed;
}

Sequences pad_packed(const at::Tensor& data, const at::Tensor& batch_sizes, bool batch_first,
                     const at::Scalar& padding_value, int64_t total_length) {
  Sequences padded =
      at::native::_pad_packed_sequence(data, batch_sizes, batch_first, padding_value, total_length);
  if (total_length > batch_sizes.size(0) ||
      (!padding_value.equal(0) && has_unequal_lengths(batch_sizes))) {
    runtime::apply_rule("_pad_packed_sequence", chips::rules::kUnpackingAddsNoPadding);
  }
  return padded;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_pack_padded_sequence", TORCH_FN(pack_padded));
  m.impl("_pad_packed_sequence", TORCH_FN(pad_packed));
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("_pad_packed_sequence", TORCH_FN(pad_packed));
}

}  // namespace foothill::ops
