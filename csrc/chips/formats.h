// Ascend's storage formats: their numbers, and the shapes in which they hold a tensor.
// Sources: Ascend/pytorch, FormatHelper.cpp and InferFormat.cpp.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chips/chip.h"

namespace foothill::chips {

enum class Format : int8_t {
  kNchw = 0,
  kNhwc = 1,
  kNd = 2,
  kNc1hwc0 = 3,
  kFractalZ = 4,
  kNdhwc = 27,
  kFractalNz = 29,
  kNcdhw = 30,
  kNdc1hwc0 = 32,
  kFractalZ3d = 33,
  kFractalNzC016 = 50,
  kFractalNzC032 = 51,
  kFractalNzC02 = 52,
  kFractalNzC04 = 53,
  kFractalNzC08 = 54,
};

using Sizes = std::span<const int64_t>;

// The side of the card's matrix tiles, and the number of channels in a block.
inline constexpr int64_t kCube = 16;

std::optional<Format> find_format(int64_t number);
std::optional<Format> find_format(std::string_view name);
std::string_view name_of(Format format);
std::string format_choices();

// Base formats are labels on row-major data. A private one rearranges its family's base format.
Format base_of(Format format);
constexpr bool is_private(Format format) {
  return format != Format::kNd && format != Format::kNchw && format != Format::kNhwc &&
         format != Format::kNcdhw;
}

// FRACTAL_NZ or one of its variants.
constexpr bool is_nz(Format format) {
  return format == Format::kFractalNz || format >= Format::kFractalNzC016;
}

constexpr Format default_format(size_t rank) {
  if (rank == 4) return Format::kNchw;
  return rank == 5 ? Format::kNcdhw : Format::kNd;
}

// What the card allocates when asked for `format`.
Format corrected(Format format, Sizes sizes);

// The ranks that the format takes, such as "rank 5", or nothing if `rank` is among them.
std::string_view violated_rank_rule(Format format, size_t rank);

// C0, the length of the innermost block.
int64_t block_length(Format format, int64_t element_size);

// [N, C, D, H, W], as the formats that block channels read a shape.
std::vector<int64_t> as_ncdhw(Sizes sizes);

// Padding included. The format must take this rank.
std::vector<int64_t> physical_sizes(Format format, Sizes sizes, int64_t c0);

// Whether the aclnn matmul takes a FRACTAL_NZ right operand (Ascend/op-plugin, OpUtils.cpp).
bool multiplies_nz_weights(const Chip& chip, bool has_float32_operand);

}  // namespace foothill::chips
