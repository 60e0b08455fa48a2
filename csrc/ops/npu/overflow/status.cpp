// The overflow status of a chip that saturates: eight numbers, of which the first is the flag.
#include "ops/npu/overflow/operators.h"
#include "runtime/machine.h"

namespace foothill::ops::overflow {
namespace {

Tensor clear_status(const Call& call, at::ScalarType dtype) {
  return call.empty({8}, dtype).zero_();
}

}  // namespace

Tensor alloc_float_status(const Call& call, const args::AllocFloatStatus& /*a*/) {
  return clear_status(call, at::kFloat);
}

Tensor get_float_status(const Call& call, const args::GetFloatStatus& /*a*/) {
  Tensor status = clear_status(call, at::kInt);
  if (!call.is_meta())
    *status.mutable_data_ptr<int32_t>() = runtime::overflow_flag(call.device().index());
  return status;
}

Tensor clear_float_status(const Call& call, const args::ClearFloatStatus& /*a*/) {
  if (!call.is_meta()) runtime::take_overflow_flag(call.device().index());
  return clear_status(call, at::kFloat);
}

}  // namespace foothill::ops::overflow
