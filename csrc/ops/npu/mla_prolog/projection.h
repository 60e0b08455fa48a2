// The products that lead into latent attention, on plain or quantised operands.
#pragma once

#include "ops/framework/call.h"
#include "ops/framework/encoding.h"

namespace foothill::ops::mla_prolog {

// In microscaling, this many values of a row share a power of two.
inline constexpr int64_t kMxBlock = 32;

// A matrix that may be quantised. Then it has a float scale for each token or each output channel,
// or for each of those a row of E8M0 scales.
struct Factor {
  Tensor values;
  Encoding encoding;
  Tensor scale = {};
};

// Quantises each row with its own measured scale, or with microscaling.
Factor quantized_factor(const Call& call, const Tensor& rows, const Encoding& encoding,
                        bool microscaled = false);

// [tokens, k] x [k, n] in float32. Both have one encoding, and neither is empty.
Tensor project(const Call& call, const Factor& x, const Factor& weight);

// (x @ weight + bias) * scale * x's own scale, in float32, for a prepacked int8 weight. The bias
// and x's scale may be absent.
Tensor project_int8(const Call& call, const Factor& x, const void* weight, int64_t columns,
                    const Tensor& scale, const Tensor& bias = {});

// Multiplies each head of [tokens, heads, d] by its own matrix of [heads, d, n], in their dtype.
Tensor absorb(const Call& call, const Tensor& heads, const Tensor& weights);

}  // namespace foothill::ops::mla_prolog
