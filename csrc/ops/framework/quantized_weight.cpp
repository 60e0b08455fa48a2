#include "ops/framework/quantized_weight.h"

#include <c10/core/CPUAllocator.h>
#include <c10/util/accumulate.h>

#include "chips/rules/quant_matmul.h"
#include "kernels/qgemm/matmul.h"
#include "ops/framework/buffers.h"
#include "runtime/memory/prepack.h"

namespace foothill::ops {

Encoding operand_encoding(const Call& call, const Argument& tensor, std::string_view number_name,
                          std::optional<int64_t> number) {
  Encoding encoding = encoding_in(call, tensor, number_name, number);
  if (encoding.is(Code::kInt32)) encoding = kPackedInt4;
  call.check(
      encoding == kInt8 || encoding == kPackedInt4 || encoding.is_float8() || encoding.is_float4(),
      kOpsType, tensor.name, " must be int8, int4 packed in int32, or a narrow float, but is ",
      encoding.name());
  require_encoding(call, encoding);
  return encoding;
}

c10::SymInt last_size_in_memory(const Tensor& matrices) {
  const bool transposed = matrices.sym_stride(-2) == 1 && matrices.sym_stride(-1) != 1;
  return matrices.sym_size(transposed ? -2 : -1);
}

QuantizedWeight::QuantizedWeight(const Call& call, const Argument& tensor, const Encoding& encoding,
                                 const c10::SymInt& k)
    : tensor_(tensor), encoding_(encoding), k_(k), n_(tensor.sym_size(-1)) {
  const int64_t per = encoding.values_per_element();
  packed_along_k_ = per > 1 && tensor.sym_size(-2) != k;
  call.check(tensor.sym_size(-2) * (packed_along_k_ ? per : 1) == k, kOpsParam, tensor.name,
             " of shape ", tensor.sym_sizes(), " in ", encoding.name(), " cannot multiply rows of ",
             k, " values");
  if (!packed_along_k_) n_ *= per;
  call.refuse_unless(!packed_along_k_ || tensor.sym_size(-2) == 1 || tensor.sym_stride(-2) == 1,
                     chips::rules::kInt4PackedAlongK, "strides ", tensor.sym_strides());
}

std::shared_ptr<const QuantizedWeight::Packed> QuantizedWeight::packed(Use use) const {
  constexpr int64_t kCacheLine = 64;
  const int64_t k = k_.expect_int();
  const int64_t n = n_.expect_int();
  const bool integer = use == Use::kInteger;
  const int64_t count = c10::multiply_integers(tensor_.sizes().begin(), tensor_.sizes().end() - 2);
  const int64_t stride = kernels::round_up(
      integer ? kernels::packed_int8_matrix_bytes(k, n) : kernels::packed_weight_only_bytes(k, n),
      kCacheLine);
  const int64_t layout = integer ? kernels::int8_layout() : 0;
  return runtime::prepacked(tensor_, {layout, k, n}, count * stride, [&] {
    const bool transposed = encoding_.values_per_element() > 1
                                ? packed_along_k_
                                : !tensor_.is_contiguous() && tensor_.stride(-2) == 1;
    const Tensor source = (transposed ? tensor_.mT() : tensor_).contiguous();
    Packed all{c10::GetCPUAllocator()->allocate(count * stride), stride};
    const auto pack = integer ? kernels::pack_int8_matrix : kernels::pack_weight_only;
    for (int64_t i = 0; i < count; ++i) {
      pack({read_codes(source, encoding_) + i * k * n, k, n, transposed}, all.matrix(i),
           torch_threads());
    }
    return all;
  });
}

}  // namespace foothill::ops
