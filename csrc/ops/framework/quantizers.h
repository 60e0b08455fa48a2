// From floating-point tensors to codes. block_scales.h has the quantisers for blocks.
//
// The functions that give tensors work on meta tensors too, and their results are contiguous.
#pragma once

#include <vector>

#include "kernels/quantize/quantize.h"
#include "ops/framework/buffers.h"
#include "ops/framework/encoding.h"

namespace foothill::ops {

using kernels::Rounding;
using kernels::Scaling;

// The encoding that a quantiser is asked for. They hold int4 in int32, whichever number names it.
Encoding target_named(const Call& call, std::string_view name, int64_t number);

// The same for those that give int8, which is their default, int4 or an 8-bit float.
Encoding narrow_target(const Call& call, std::string_view name, std::optional<int64_t> number);

// The argument round_mode.
Rounding rounding_named(const Call& call, std::string_view mode, const Encoding& to);

// The largest magnitude that scaled values may reach: dst_type_max, or the type's own if that is 0.
float target_maximum(const Call& call, double dst_type_max, const Encoding& to);

// Room for the codes of values of these sizes.
Tensor empty_codes(const Call& call, c10::SymIntArrayRef sizes, const Encoding& to);

// The values, clamped to the encoding's finite range and rounded.
Tensor encoded(const Call& call, const Tensor& values, const Encoding& to,
               Rounding rounding = Rounding::kNearest);

struct Quantized {
  Tensor codes;
  Tensor scales;
};

// Gives each row of `values` the float32 scale max |row| / top, and the codes of row / scale.
Quantized quantized_rows(const Call& call, const Tensor& values, const Encoding& to, float top);

// A result that a fused operator fills one float32 row at a time, from any thread.
class CodeRows {
 public:
  // `codes` is contiguous, and holds rows of `length` values.
  CodeRows(const Tensor& codes, const Encoding& to, int64_t length,
           Rounding rounding = Rounding::kNearest)
      : codes_(write_codes(codes, to)), length_(length), rounding_(rounding) {}

  // The scale and the offset are optional, and have a value for each column.
  void quantize(int64_t row, const float* values, const float* scale, const float* offset,
                Scaling scaling) const;

  // Returns the scale that takes the largest of |values * smooth| to the largest code.
  float quantize_dynamically(int64_t row, const float* values, const float* smooth) const;

 private:
  kernels::CodeOutput codes_;
  int64_t length_;
  Rounding rounding_;
};

// Calls body(row, scratch) for each row, on PyTorch's threads. The steps of a fused operator hand a
// row on through the `floats` of scratch, where it stays in cache.
template <class Body>
void for_each_row(int64_t rows, int64_t floats, const Body& body) {
  constexpr int64_t kGrain = 1 << 15;
  torch_threads().split(rows, kGrain / (floats + 64), [&](int64_t begin, int64_t end) {
    std::vector<float> scratch(floats);
    for (int64_t row = begin; row < end; ++row) body(row, scratch.data());
  });
}

}  // namespace foothill::ops
