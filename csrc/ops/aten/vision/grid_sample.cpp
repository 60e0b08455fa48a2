// Grid sampling is PyTorch's, but the aclop kernels also take float16 beside float32.
#include <torch/library.h>

#include "delegate/delegate.h"
#include "delegate/values.h"
#include "dispatch/rules/dtypes.h"
#include "dispatch/rules/formats.h"

namespace foothill::ops {
namespace {

bool mixes_floats_on_aclop(const c10::FunctionSchema& schema, dispatch::ConstValues arguments) {
  using namespace chips::dtypes;
  return dispatch::dtypes_on_npu(arguments) == (kFloat16 | kFloat32) &&
         dispatch::generation_of(chips::stem_of(schema.name()), {.aclop = true, .aclnn = true},
                                 schema, arguments) == chips::Generation::kAclop;
}

void cast_each(dispatch::Values values, at::ScalarType dtype) {
  for (c10::IValue& value : values) {
    delegate::map_tensors(value, [&](const at::Tensor& tensor) { return tensor.to(dtype); });
  }
}

void sample_grid(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const dispatch::Values arguments = dispatch::Values(*stack).last(schema.arguments().size());
  const bool mixed = mixes_floats_on_aclop(schema, arguments);
  // A gradient, which comes first, has the dtype of the input.
  const at::ScalarType dtype = arguments[0].toTensor().scalar_type();
  if (mixed) cast_each(arguments, at::kFloat);
  const delegate::Delegated kernel(schema);
  kernel(op, keys, stack);
  if (mixed) cast_each(dispatch::Values(*stack).last(schema.returns().size()), dtype);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  for (const char* name : {"grid_sampler_2d", "grid_sampler_2d_backward", "grid_sampler_3d",
                           "grid_sampler_3d_backward"}) {
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<sample_grid>());
  }
}

}  // namespace foothill::ops
