// Rotary embedding that looks its cosines and sines up by position.
#include <algorithm>
#include <numeric>

#include "ops/framework/buffers.h"
#include "ops/framework/indices.h"
#include "ops/framework/overlap.h"
#include "ops/framework/rotary/rotation.h"
#include "ops/npu/rotary/operators.h"

namespace foothill::ops::rotary {
namespace {

void check_heads(const Call& call, const Argument& x, const c10::SymInt& tokens,
                 int64_t head_size) {
  call.check(head_size > 0, kOpsValue, "head_size must be positive, but got ", head_size);
  call.check(x.dim() == 2 && x.sym_size(0) == tokens && x.sym_size(1) % head_size == 0, kOpsParam,
             x.name, " must have shape [", tokens, ", heads * ", head_size, "], but got ",
             x.sym_sizes());
}

void check_table(const Call& call, const Argument& table, int64_t head_size) {
  call.check(table.dim() == 2 && table.sym_size(1) <= head_size, kOpsParam, table.name,
             " must be a matrix of at most head_size (", head_size, ") columns, but got shape ",
             table.sym_sizes());
  check_pairs_up(call, table, "half");
}

// The sections, or none for plain rotary embedding.
at::IntArrayRef check_sections(const Call& call, const args::Mrope& a, bool in_turns) {
  const at::IntArrayRef sections = a.mrope_section;
  if (std::ranges::all_of(sections, [](int64_t size) { return size == 0; })) {
    call.check(a.positions.dim() == 1, kOpsParam,
               "without mrope_section, positions must have 1 dimension, but got shape ",
               a.positions.sym_sizes());
    return {};
  }
  call.check(sections.size() == 3 || (sections.size() == 4 && !in_turns), kOpsParam,
             "mrope_section must have 3 entries, or 4 with cache_mode default, but got ", sections);
  call.check(a.positions.dim() == 2 && a.positions.sym_size(0) == std::ssize(sections), kOpsParam,
             "positions must have a row for each of ", sections.size(), " sections, but got shape ",
             a.positions.sym_sizes());
  const c10::SymInt frequencies = a.cos_sin_cache.sym_size(1) / 2;
  const auto fits = [](int64_t size) { return size >= 0 && size <= INT32_MAX; };
  call.check(std::ranges::all_of(sections, fits) &&
                 frequencies == std::reduce(sections.begin(), sections.end()),
             kOpsParam, "mrope_section must divide up the ", frequencies,
             " frequencies of cos_sin_cache, but got ", sections);
  return sections;
}

// For each frequency, the row of positions that it takes.
Indices rows_of_positions(at::IntArrayRef sections, int64_t frequencies, bool in_turns) {
  Indices rows(frequencies);
  if (in_turns && !sections.empty()) {
    // The manual bounds the turns of both later rows by the second section.
    for (int64_t i = 0; i < std::min(frequencies, 3 * sections[1]); ++i) rows[i] = i % 3;
    return rows;
  }
  auto next = rows.begin();
  for (int64_t row = 0; row < std::ssize(sections); ++row) {
    next = std::fill_n(next, sections[row], row);
  }
  return rows;
}

// The cosine and sine of each token's channels, as [tokens, 1, channels].
class Angles {
 public:
  Angles(const Call& call, const Argument& positions, int64_t tokens, const Tensor& table,
         std::string_view mode, at::IntArrayRef sections = {}, bool in_turns = false)
      : mode_(mode),
        cos_(call.empty({tokens, 1, table.size(1)}, table.scalar_type())),
        sin_(call.empty_like(cos_)) {
    const Indices places = read_indices(call, positions, 0, table.size(0) - 1);
    if (cos_.numel() == 0) return;
    const int64_t half = table.size(1) / 2;
    const Indices rows = rows_of_positions(sections, half, in_turns);
    const int64_t span = span_of(mode, 2 * half);
    const int64_t step = mode == "half" ? 1 : 2;
    const int64_t row_stride = table.stride(0);
    const int64_t stride = table.stride(1);
    kernels::with_element_type(precision_of(table.scalar_type()), [&]<class T>(T) {
      const T* entries = read(table).as<T>();
      T* cos = write(cos_).as<T>();
      T* sin = write(sin_).as<T>();
      for (int64_t token = 0; token < tokens; ++token, cos += 2 * half, sin += 2 * half) {
        for (int64_t i = 0; i < half; ++i) {
          const T* entry = entries + places[rows[i] * tokens + token] * row_stride + i * stride;
          cos[i * step] = cos[i * step + span] = entry[0];
          sin[i * step] = sin[i * step + span] = entry[half * stride];
        }
      }
    });
  }

  // x and y are [tokens, heads * head_size], and y has a last stride of 1. It may be x.
  void turn(const Tensor& x, const Tensor& y, int64_t head_size) const {
    if (x.numel() == 0 || cos_.numel() == 0) return;
    const auto heads = [&](const Tensor& rows) {
      return rows.as_strided({rows.size(0), rows.size(1) / head_size, cos_.size(2)},
                             {rows.stride(0), rows.stride(1) * head_size, rows.stride(1)});
    };
    rotate(heads(x), cos_, sin_, heads(y), mode_);
  }

 private:
  std::string_view mode_;
  Tensor cos_;
  Tensor sin_;
};

}  // namespace

TwoTensors mrope(const Call& call, const args::Mrope& a) {
  const std::string_view mode = a.rotary_mode.value_or("half");
  const std::string_view order = a.cache_mode.value_or("default");
  // Programs match on the card's words.
  call.check(mode == "half" || mode == "interleave", kOpsValue,
             "rotary_mode only support half or interleave, but got ", mode);
  call.check(order == "default" || order == "interleave", kOpsValue,
             "cache_mode only support default or interleave, but got ", order);
  const bool in_turns = order == "interleave";
  check_table(call, a.cos_sin_cache, a.head_size);
  const at::IntArrayRef sections = check_sections(call, a, in_turns);
  check_heads(call, a.query, a.positions.sym_size(-1), a.head_size);
  check_heads(call, a.key, a.positions.sym_size(-1), a.head_size);
  const Tensor query = call.empty_like(a.query);
  const Tensor key = call.empty_like(a.key);
  if (call.is_meta()) return {query, key};

  const Angles angles(call, a.positions, a.positions.size(-1), a.cos_sin_cache, mode, sections,
                      in_turns);
  if (a.cos_sin_cache.size(1) < a.head_size) {
    query.copy_(a.query);
    key.copy_(a.key);
  }
  angles.turn(a.query, query, a.head_size);
  angles.turn(a.key, key, a.head_size);
  return {query, key};
}

void rotary_embedding(const Call& call, const args::RotaryEmbedding& a) {
  check_heads(call, a.query, a.positions.sym_numel(), a.head_size);
  check_heads(call, a.key, a.positions.sym_numel(), a.head_size);
  check_table(call, a.cos_sin_cache, a.head_size);
  call.check_shape(a.cos_sin_cache, {a.cos_sin_cache.sym_size(0), a.head_size});
  if (call.is_meta()) return;
  check_writable(call, a.query);
  check_writable(call, a.key);

  const Angles angles(call, a.positions, a.positions.numel(), a.cos_sin_cache,
                      a.is_neox_style ? "half" : "interleave");
  for (const Tensor* x : {&a.query, &a.key}) {
    const Tensor y = x->stride(1) == 1 ? *x : call.empty_like(*x);
    angles.turn(*x, y, a.head_size);
    if (!y.is_same(*x)) x->copy_(y);
  }
}

}  // namespace foothill::ops::rotary
