// Compressed sparse and strided nested tensors are gaps, as are quantized ones beyond
// quantized.cpp.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "runtime/errors.h"

namespace foothill::ops {
namespace {

using c10::DispatchKey;

// PyTorch's own error would name a backend such as "SparseCsrnpu", and list all of the others.
void refuse_sparse_or_quantized(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                c10::Stack* /*stack*/) {
  runtime::not_implemented(
      c10::str(keys.has(DispatchKey::Quantized) ? "quantized" : "compressed sparse",
               " tensors on the npu (", op.operator_name(), "): keep them on the CPU"));
}

void refuse_nested(const c10::OperatorHandle& op, c10::Stack* /*stack*/) {
  runtime::not_implemented(c10::str("strided nested tensors on the npu (", op.operator_name(),
                                    "): use layout=torch.jagged"));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_nested_view_from_buffer", torch::CppFunction::makeFromBoxedFunction<refuse_nested>());
}

TORCH_LIBRARY_IMPL(_, SparseCsrPrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<refuse_sparse_or_quantized>());
}

TORCH_LIBRARY_IMPL(_, QuantizedPrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<refuse_sparse_or_quantized>());
}

TORCH_LIBRARY_IMPL(_, NestedTensorPrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<refuse_nested>());
}

}  // namespace foothill::ops
