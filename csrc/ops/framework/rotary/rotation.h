// Rotary position embedding, y = x cos + R(x) sin, as its operators share it.
#pragma once

#include <optional>
#include <string_view>

#include "ops/framework/call.h"

namespace foothill::ops::rotary {

// Where a layout has each dimension. TND has no batch.
struct Layout {
  int64_t dims;
  std::optional<int64_t> batch;
  int64_t heads;
  int64_t positions;

  int64_t batch_size(const Tensor& tensor) const { return batch ? tensor.size(*batch) : 1; }
};

inline constexpr Layout kBnsd{4, 0, 1, 2};
inline constexpr Layout kBsnd{4, 0, 2, 1};
inline constexpr Layout kSbnd{4, 1, 2, 0};
inline constexpr Layout kTnd{3, {}, 1, 0};

// The even channels move before the odd ones, and then the halves turn.
inline constexpr std::string_view kInterleaveHalf = "interleave-half";

// How far apart the two elements of a pair lie.
int64_t span_of(std::string_view mode, int64_t length);

void check_pairs_up(const Call& call, const Argument& tensor, std::string_view mode);

// cos and sin are alike, hold whole pairs, and serve heads of this shape.
void check_angles(const Call& call, const Argument& cos, const Argument& sin,
                  c10::SymIntArrayRef heads);

// y has the shape and dtype of x, and is either contiguous or has at most four dimensions and a
// last stride of 1. The transposed rotation is the gradient of x. kInterleaveHalf has none, and in
// the other modes y may be x.
void rotate(const Tensor& x, const Tensor& cos, const Tensor& sin, const Tensor& y,
            std::string_view mode, bool transposed = false);

// The same into a new tensor.
Tensor rotated(const Call& call, const Tensor& x, const Tensor& cos, const Tensor& sin,
               std::string_view mode);

}  // namespace foothill::ops::rotary
