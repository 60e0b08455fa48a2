#include "kernels/attention/decode.h"

#include <algorithm>

#include "kernels/quantize/codes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/decode.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

// The scales or the offsets of some rows, from one feature on.
class Factors {
 public:
  HWY_INLINE Factors(const InputHeads& heads, const float* absent, const EncodedRows& from,
                     int64_t feature)
      : data_(absent) {
    if (!heads) return;
    const auto [item, head, row] = from.first_scale;
    const int64_t group = from.cache.scaling.group;
    const InputMatrix matrix = heads.from(item, head, row, group == 1 ? feature : feature / group);
    data_ = matrix.data.as<float>();
    row_stride_ = matrix.row_stride;
    by_column_ = group == 1 && matrix.column_stride != 0;
  }

  template <class... Count>
  HWY_INLINE Floats at(int64_t row, int64_t column, Count... count) const {
    const float* first = data_ + row * row_stride_;
    return by_column_ ? load(FloatTag(), first + column, count...) : hn::Set(FloatTag(), *first);
  }

 private:
  const float* data_;
  int64_t row_stride_ = 0;
  bool by_column_ = false;
};

// `columns` features from `feature` on, which lie in one strip and, if grouped, in one group.
void decode_piece(const EncodedRows& from, const uint8_t* first, int64_t feature, int64_t columns,
                  float* to, int64_t stride) {
  static constexpr float kOne = 1;
  static constexpr float kZero = 0;
  const FloatTag d;
  const hn::RebindToSigned<FloatTag> di;
  const Code code = from.cache.code;
  const int64_t step = from.cache.codes.row_stride;
  const Factors scales(from.cache.scaling.scales, &kOne, from, feature);
  const Factors offsets(from.cache.scaling.offsets, &kZero, from, feature);
  for (int64_t row = 0, rows = from.rows; row < rows; ++row, first += step, to += stride) {
    const auto put = [&](Floats codes, int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
      const Floats shifted = hn::Add(codes, offsets.at(row, i, count...));
      hn::StoreU(hn::Mul(shifted, scales.at(row, i, count...)), d, to + i);
    };
    int64_t i = 0;
    if (code == Code::kInt8) {
      const auto* codes = reinterpret_cast<const int8_t*>(first);
      for (; i + kLanes <= columns; i += kLanes) {
        const auto wide = hn::PromoteTo(di, hn::LoadU(hn::Rebind<int8_t, FloatTag>(), codes + i));
        put(hn::ConvertTo(d, wide), i);
      }
    }
    if (i < columns) kernels::decode(CodeInput{first, code} + i, {to + i}, columns - i);
    for (; i < columns; i += kLanes) {
      const int64_t count = std::min(kLanes, columns - i);
      put(load(d, to + i, count), i, count);
    }
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(decode_piece);

void decode_rows(const EncodedRows& from, float* to, int64_t stride) {
  const Cache& cache = from.cache;
  const auto [item, head, row] = from.first;
  const int64_t width = cache.strips.size == 0 ? from.features : cache.strips.size;
  const int64_t group = cache.scaling.group;
  for (int64_t feature = 0, columns = 0; feature < from.features; feature += columns) {
    const int64_t strip = feature / width * cache.strips.stride;
    const int64_t column = feature % width;
    columns = std::min(width - column, from.features - feature);
    if (group > 1) columns = std::min(columns, group - feature % group);
    if (cache.codes) {
      const CodeInput codes{cache.codes.row(item, head, row) + strip, cache.code};
      HWY_DYNAMIC_DISPATCH(decode_piece)
      (from, (codes + column).data, feature, columns, to + feature, stride);
    } else {
      InputMatrix floats = cache.floats.from(item, head, row);
      floats.data = floats.data + strip;
      read_block(floats, {0, 0, 0, from.rows, columns}, to + feature, stride);
    }
  }
}

}  // namespace foothill::kernels
#endif
