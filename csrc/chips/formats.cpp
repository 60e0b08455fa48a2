#include "chips/formats.h"

#include <algorithm>
#include <array>

namespace foothill::chips {
namespace {

using enum Format;

struct Traits {
  Format format;
  std::string_view name;
  Format base;
  int64_t c0;  // 0 where it depends on the dtype.
};

constexpr std::array<Traits, 15> kFormats{{
    {kNchw, "NCHW", kNchw, 1},
    {kNhwc, "NHWC", kNhwc, 1},
    {kNd, "ND", kNd, 1},
    {kNc1hwc0, "NC1HWC0", kNchw, kCube},
    {kFractalZ, "FRACTAL_Z", kNchw, kCube},
    {kNdhwc, "NDHWC", kNcdhw, kCube},
    {kFractalNz, "FRACTAL_NZ", kNd, 0},
    {kNcdhw, "NCDHW", kNcdhw, 1},
    {kNdc1hwc0, "NDC1HWC0", kNcdhw, kCube},
    {kFractalZ3d, "FRACTAL_Z_3D", kNcdhw, kCube},
    {kFractalNzC016, "FRACTAL_NZ_C0_16", kNd, 16},
    {kFractalNzC032, "FRACTAL_NZ_C0_32", kNd, 32},
    {kFractalNzC02, "FRACTAL_NZ_C0_2", kNd, 2},
    {kFractalNzC04, "FRACTAL_NZ_C0_4", kNd, 4},
    {kFractalNzC08, "FRACTAL_NZ_C0_8", kNd, 8},
}};

const Traits& traits(Format format) {
  return *std::ranges::find(kFormats, format, &Traits::format);
}

int64_t blocks(int64_t size, int64_t length) {
  return size / length + (size % length != 0 ? 1 : 0);
}

std::vector<int64_t> nz_sizes(Sizes sizes, int64_t c0) {
  std::vector<int64_t> result(sizes.begin(), sizes.end());
  if (result.size() < 2) result.resize(2, 1);
  const int64_t columns = result.back();
  const int64_t rows = result[result.size() - 2];
  result.resize(result.size() - 2);
  result.insert(result.end(), {blocks(columns, c0), blocks(rows, kCube), kCube, c0});
  return result;
}

}  // namespace

std::optional<Format> find_format(int64_t number) {
  for (const Traits& each : kFormats) {
    if (static_cast<int64_t>(each.format) == number) return each.format;
  }
  return std::nullopt;
}

std::optional<Format> find_format(std::string_view name) {
  const auto* found = std::ranges::find(kFormats, name, &Traits::name);
  return found == kFormats.end() ? std::nullopt : std::optional(found->format);
}

std::string_view name_of(Format format) {
  return traits(format).name;
}

std::string format_choices() {
  std::string choices;
  for (const Traits& each : kFormats) {
    if (!choices.empty()) choices += ", ";
    choices += std::string(each.name) + " (" + std::to_string(static_cast<int>(each.format)) + ")";
  }
  return choices;
}

Format base_of(Format format) {
  return traits(format).base;
}

Format corrected(Format format, Sizes sizes) {
  const size_t rank = sizes.size();
  if (format == kFractalNz && rank < 2) format = kNd;
  if (format == kNcdhw && rank != 5) format = kNd;
  if (format == kNchw && rank != 4) format = kNd;
  if (rank == 0 || (rank == 1 && sizes[0] == 1 && base_of(format) == kNd)) format = kNd;
  return format == kNd && rank == 4 ? kNchw : format;
}

std::string_view violated_rank_rule(Format format, size_t rank) {
  if (format == kNhwc && rank != 4) return "rank 4";
  if (!is_private(format)) return "";
  if (base_of(format) == kNchw && rank > 4) return "rank 4 or less";
  return base_of(format) == kNcdhw && rank != 5 ? "rank 5" : "";
}

int64_t block_length(Format format, int64_t element_size) {
  if (format == kFractalNz) return element_size == 1 ? 2 * kCube : kCube;
  return traits(format).c0;
}

// Below rank 4 the first axis is the channel.
std::vector<int64_t> as_ncdhw(Sizes sizes) {
  std::vector<int64_t> result(sizes.begin(), sizes.end());
  if (result.size() < 4) {
    result.insert(result.begin(), 1);
    result.resize(4, 1);
  }
  if (result.size() == 4) result.insert(result.begin() + 2, 1);
  return result;
}

std::vector<int64_t> physical_sizes(Format format, Sizes sizes, int64_t c0) {
  if (!is_private(format)) return {sizes.begin(), sizes.end()};
  if (is_nz(format)) return nz_sizes(sizes, c0);
  const std::vector<int64_t> s = as_ncdhw(sizes);
  const int64_t c1 = blocks(s[1], kCube);
  if (format == kNc1hwc0) return {s[0], c1, s[3], s[4], kCube};
  if (format == kNdc1hwc0) return {s[0], s[2], c1, s[3], s[4], kCube};
  if (format == kNdhwc) return {s[0], s[2], s[3], s[4], s[1]};
  return {s[2] * c1 * s[3] * s[4], blocks(s[0], kCube), kCube, kCube};
}

bool multiplies_nz_weights(const Chip& chip, bool has_float32_operand) {
  return chip.family == k950 || (chip.name == "Ascend910_9363" && !has_float32_operand);
}

}  // namespace foothill::chips
