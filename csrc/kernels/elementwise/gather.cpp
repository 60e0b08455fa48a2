#include "kernels/elementwise/gather.h"

#include <cstring>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/gather.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

template <class T>
void mix_elements(std::span<const RowMix::Term> terms, const T* from, int64_t width, T* to) {
  const FloatTag d;
  int64_t i = 0;
  for (; i + kLanes <= width; i += kLanes) {
    Floats sum = hn::Zero(d);
    for (const auto& [row, weight] : terms) {
      sum = hn::MulAdd(load(d, from + row * width + i), hn::Set(d, weight), sum);
    }
    store(sum, d, to + i);
  }
  if (i == width) return;
  Floats sum = hn::Zero(d);
  for (const auto& [row, weight] : terms) {
    sum = hn::MulAdd(load(d, from + row * width + i, width - i), hn::Set(d, weight), sum);
  }
  store(sum, d, to + i, width - i);
}

template <class T>
float dot_elements(const T* a, const T* b, int64_t width) {
  const FloatTag d;
  Floats sum = hn::Zero(d);
  int64_t i = 0;
  for (; i + kLanes <= width; i += kLanes) sum = hn::MulAdd(load(d, a + i), load(d, b + i), sum);
  if (i < width) sum = hn::MulAdd(load(d, a + i, width - i), load(d, b + i, width - i), sum);
  return sum_of_lanes(d, sum);
}

void mix_row(std::span<const RowMix::Term> terms, Input from, int64_t width, Output to) {
  with_element_type(from.precision,
                    [&]<class T>(T) { mix_elements(terms, from.as<T>(), width, to.as<T>()); });
}

float dot_row(Input a, Input b, int64_t width) {
  return with_element_type(a.precision,
                           [&]<class T>(T) { return dot_elements(a.as<T>(), b.as<T>(), width); });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {
namespace {

int64_t grain_for(int64_t width) {
  return (1 << 15) / (width + 1);
}

}  // namespace

HWY_EXPORT(mix_row);
HWY_EXPORT(dot_row);

RowMix RowMix::transposed(int64_t columns) const {
  RowMix result{std::vector<Term>(terms.size()), std::vector<int64_t>(columns + 1)};
  for (const Term& term : terms) ++result.starts[term.row + 1];
  std::partial_sum(result.starts.begin(), result.starts.end(), result.starts.begin());
  std::vector<int64_t> next = result.starts;
  for (int64_t row = 0; row < rows(); ++row) {
    for (int64_t i = starts[row]; i < starts[row + 1]; ++i) {
      result.terms[next[terms[i].row]++] = {row, terms[i].weight};
    }
  }
  return result;
}

void gather_rows(const void* from, std::span<const int64_t> sources, int64_t row_bytes, void* to,
                 const Threads& threads) {
  if (row_bytes == 0) return;
  threads.split(std::ssize(sources), grain_for(row_bytes / 4), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      char* row = static_cast<char*>(to) + i * row_bytes;
      if (sources[i] == kNoRow) {
        std::memset(row, 0, row_bytes);
      } else {
        std::memcpy(row, static_cast<const char*>(from) + sources[i] * row_bytes, row_bytes);
      }
    }
  });
}

void mix_rows(const RowMix& mix, Input from, int64_t width, Output to, const Threads& threads) {
  threads.split(mix.rows(), grain_for(width), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto terms =
          std::span(mix.terms).subspan(mix.starts[i], mix.starts[i + 1] - mix.starts[i]);
      HWY_DYNAMIC_DISPATCH(mix_row)(terms, from, width, to + i * width);
    }
  });
}

void dot_rows(Input a, int64_t per_row, Input b, std::span<const int64_t> sources, int64_t width,
              float* dots, const Threads& threads) {
  threads.split(std::ssize(sources), grain_for(width), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      dots[i] = sources[i] == kNoRow ? 0
                                     : HWY_DYNAMIC_DISPATCH(dot_row)(a + i / per_row * width,
                                                                     b + sources[i] * width, width);
    }
  });
}

}  // namespace foothill::kernels
#endif
