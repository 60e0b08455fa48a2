// Softmax and log-softmax along any axis, with their derivatives.
//
// All buffers of a call are contiguous and have one precision. Arithmetic is float32, and results
// are rounded once. A NaN, an infinity or nothing but minus infinity makes a whole row NaN.
#pragma once

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"
#include "kernels/reduce/axis.h"

namespace foothill::kernels {

enum class SoftmaxForm { kPlain, kLog };

// The longest row whose exponentials are kept between the passes, and not computed again.
inline constexpr int64_t kShortRow = 4096;

void softmax(SoftmaxForm form, AxisShape shape, Input x, Output y, const Threads& threads);

// dx = y (dy - sum(dy y)), or in the log form dy - exp(y) sum(dy).
void softmax_backward(SoftmaxForm form, AxisShape shape, Input dy, Input y, Output dx,
                      const Threads& threads);

}  // namespace foothill::kernels
