#include "ops/framework/rotary/rotation.h"
#include "ops/npu/rotary/operators.h"

namespace foothill::ops::rotary {

Tensor interleave_rope(const Call& call, const args::InterleaveRope& a) {
  check_angles(call, a.cos, a.sin, a.x.sym_sizes());
  call.check_dtype(a.cos, {a.x.scalar_type()});
  return call.is_meta() ? call.empty_like(a.x) : rotated(call, a.x, a.cos, a.sin, kInterleaveHalf);
}

}  // namespace foothill::ops::rotary
