// The overflow status of a chip that saturates: eight numbers, of which the first is the flag.
#include <ATen/ops/zeros.h>

#include "ops/framework/boxed.h"
#include "ops/npu/overflow/operators.h"
#include "runtime/debug_overflow.h"
#include "runtime/device/device.h"
#include "runtime/machine.h"

namespace foothill::ops::overflow {
namespace {

Tensor clear_status(const Call& call, at::ScalarType dtype) {
  return call.empty({8}, dtype).zero_();
}

bool is_debug(const Call& call, int64_t mode) {
  call.check(mode == 0 || mode == 1, kOpsParam, "mode must be 0, or 1 for the debug flag, but got ",
             mode);
  return mode == 1;
}

}  // namespace

Tensor alloc_float_status(const Call& call, const args::AllocFloatStatus& /*a*/) {
  return clear_status(call, at::kFloat);
}

Tensor get_float_status(const Call& call, const args::GetFloatStatus& a) {
  const auto flag = is_debug(call, a.mode) ? runtime::debug_overflow_flag : runtime::overflow_flag;
  Tensor status = clear_status(call, at::kInt);
  if (!call.is_meta()) *status.mutable_data_ptr<int32_t>() = flag(call.device().index());
  return status;
}

Tensor clear_float_status(const Call& call, const args::ClearFloatStatus& a) {
  const bool debug = is_debug(call, a.mode);
  if (!call.is_meta() && debug) runtime::clear_debug_overflow_flag(call.device().index());
  if (!call.is_meta() && !debug) runtime::take_overflow_flag(call.device().index());
  return clear_status(call, at::kFloat);
}

bool take_flag(const Call& /*call*/, const args::TakeFlag& /*a*/) {
  const Tensor status = at::zeros({8}, at::device(runtime::kNpu).dtype(at::kFloat));
  const bool set =
      call_operator("npu::npu_get_float_status", {status, 0})[0].toTensor()[0].item<bool>();
  if (set) call_operator("npu::npu_clear_float_status", {status, 0});
  return set;
}

}  // namespace foothill::ops::overflow
