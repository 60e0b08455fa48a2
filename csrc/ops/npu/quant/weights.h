// The right operand of the quantised matmuls: its shape, and its packed copy.
#pragma once

#include "kernels/qgemm/matmul.h"
#include "ops/npu/quant/formats.h"
#include "runtime/memory/prepack.h"

namespace foothill::ops::quant {

// A plain int32 operand holds packed int4.
inline Format operand_format(const Call& call, std::string_view name, const Tensor& tensor,
                             std::string_view dtype_name, OptionalInt dtype) {
  Format format = format_in(call, tensor, dtype_name, dtype);
  if (format.is(Code::kInt32)) format = kPackedInt4;
  call.check(
      format.is(Code::kInt8) || format == kPackedInt4 || format.is_float8() || format.is_float4(),
      kOpsType, name, " must be int8, int4 packed in int32, or a narrow float, but is ",
      format.name());
  require_format(call, format);
  if (format == kPackedInt4) call.require(chips::kFullQuantisation);
  return format;
}

// A batch of [k, n] matrices. Packed int4 is [k, n / 8], or the transposed view of [n, k / 8].
class Weights {
 public:
  Weights(const Call& call, std::string_view name, const Tensor& tensor, const Format& format,
          const c10::SymInt& k)
      : tensor_(tensor), format_(format), k_(k), n_(tensor.sym_size(-1)) {
    const int64_t per = values_per_element(format);
    packed_along_k_ = per > 1 && tensor.sym_size(-2) != k;
    call.check(tensor.sym_size(-2) * (packed_along_k_ ? per : 1) == k, kOpsParam, name,
               " of shape ", tensor.sym_sizes(), " in ", format.name(), " cannot multiply rows of ",
               k, " values");
    if (!packed_along_k_) n_ *= per;
    call.refuse_unless(!packed_along_k_ || tensor.sym_size(-2) == 1 || tensor.sym_stride(-2) == 1,
                       kPtaAcl, name, " is packed along k, so it must be a transposed view");
  }

  const c10::SymInt& n() const { return n_; }

  class Packed {
   public:
    Packed(int64_t count, int64_t bytes)
        : stride_(kernels::round_up(bytes, 64)), memory_(packed_memory(count * stride_)) {}
    void* matrix(int64_t index) const {
      return static_cast<char*>(memory_.get()) + index * stride_;
    }

   private:
    int64_t stride_;
    c10::DataPtr memory_;
  };

  // For the integer kernel or the weight-only one. Kept until the tensor is written to.
  enum class Use { kInteger, kWeightOnly };
  std::shared_ptr<const Packed> packed(Use use) const {
    const int64_t k = k_.expect_int();
    const int64_t n = n_.expect_int();
    const bool integer = use == Use::kInteger;
    const int64_t count =
        c10::multiply_integers(tensor_.sizes().begin(), tensor_.sizes().end() - 2);
    const int64_t bytes =
        integer ? kernels::packed_int8_matrix_bytes(k, n) : kernels::packed_weight_only_bytes(k, n);
    const int64_t layout = integer ? kernels::int8_layout() : 0;
    return runtime::prepacked(tensor_, {layout, k, n}, count * bytes, [&] {
      const bool transposed = values_per_element(format_) > 1
                                  ? packed_along_k_
                                  : !tensor_.is_contiguous() && tensor_.stride(-2) == 1;
      const Tensor source = (transposed ? tensor_.mT() : tensor_).contiguous();
      Packed all(count, bytes);
      const auto pack = integer ? kernels::pack_int8_matrix : kernels::pack_weight_only;
      for (int64_t i = 0; i < count; ++i) {
        pack({read_codes(source, format_) + i * k * n, k, n, transposed}, all.matrix(i),
             torch_threads());
      }
      return all;
    });
  }

 private:
  const Tensor& tensor_;
  Format format_;
  c10::SymInt k_;
  c10::SymInt n_;
  bool packed_along_k_ = false;
};

inline void refuse_beyond_16_bits(const Call& call, std::string_view what,
                                  const c10::SymInt& size) {
  call.refuse_unless(size > 0 && size <= 65535, kPtaAcl, what, " must be from 1 to 65535, but is ",
                     size);
}

// What a packed scale adds to an int8 result, plus the offset given beside it.
inline std::vector<float> offsets_of(const Tensor& scale, const OptionalTensor& offset, int64_t n) {
  std::vector<float> offsets = floats_of(offset, n);
  if (scale.scalar_type() != at::kLong) return offsets;
  offsets.resize(n);
  const Tensor packed = scale.contiguous();
  const int64_t* words = packed.const_data_ptr<int64_t>();
  for (int64_t i = 0; i < n; ++i)
    offsets[i] += kernels::offset_of(words[packed.numel() == 1 ? 0 : i]);
  return offsets;
}

}  // namespace foothill::ops::quant
