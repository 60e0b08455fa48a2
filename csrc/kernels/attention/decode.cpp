#include "kernels/attention/decode.h"

#include <algorithm>

#include "kernels/quantize/codes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/decode.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

// The scales or the offsets of some rows, from one feature on. `absent` stands in if there are
// none.
HWY_INLINE InputMatrix factors_of(const InputHeads& heads, const float& absent,
                                  const EncodedRows& from, int64_t feature) {
  if (!heads) return {{&absent}, 0, 0};
  const auto [item, head, row] = from.first_scale;
  const int64_t group = from.cache.scaling.group;
  if (group == 1) return heads.from(item, head, row, feature);
  InputMatrix one_column = heads.from(item, head, row, feature / group);
  one_column.column_stride = 0;
  return one_column;
}

template <class... Count>
HWY_INLINE Floats factors_at(const InputMatrix& factors, int64_t row, int64_t column,
                             Count... count) {
  const float* first = factors.data.as<float>() + row * factors.row_stride;
  if (factors.column_stride == 0) return hn::Set(FloatTag(), *first);
  return load(FloatTag(), first + column, count...);
}

HWY_INLINE Floats load_int8(const uint8_t* codes) {
  const auto bytes =
      hn::LoadU(hn::Rebind<int8_t, FloatTag>(), reinterpret_cast<const int8_t*>(codes));
  return hn::ConvertTo(FloatTag(), hn::PromoteTo(hn::RebindToSigned<FloatTag>(), bytes));
}

// `columns` features from `feature` on, which lie in one strip and, if grouped, in one group.
void decode_piece(const EncodedRows& from, const uint8_t* first, int64_t feature, int64_t columns,
                  float* to, int64_t stride) {
  static constexpr float kOne = 1;
  static constexpr float kZero = 0;
  const FloatTag d;
  const Code code = from.cache.code;
  const int64_t rows = from.rows;
  const int64_t step = from.cache.codes.row_stride;
  const InputMatrix scales = factors_of(from.cache.scaling.scales, kOne, from, feature);
  const InputMatrix offsets = factors_of(from.cache.scaling.offsets, kZero, from, feature);
  const auto scaled = [&](Floats codes, int64_t row, int64_t i, auto... count)
                          FOOTHILL_INLINE_LAMBDA {
                            return hn::Mul(hn::Add(codes, factors_at(offsets, row, i, count...)),
                                           factors_at(scales, row, i, count...));
                          };
  // Whole vectors of int8 go column by column, which keeps a column's factors in registers.
  int64_t done = 0;
  for (; code == Code::kInt8 && done + kLanes <= columns; done += kLanes) {
    if (scales.row_stride == 0 && offsets.row_stride == 0) {
      const Floats scale = factors_at(scales, 0, done);
      const Floats offset = factors_at(offsets, 0, done);
      for (int64_t row = 0; row < rows; ++row) {
        const Floats codes = load_int8(first + row * step + done);
        hn::StoreU(hn::Mul(hn::Add(codes, offset), scale), d, to + row * stride + done);
      }
    } else {
      for (int64_t row = 0; row < rows; ++row) {
        const Floats codes = load_int8(first + row * step + done);
        hn::StoreU(scaled(codes, row, done), d, to + row * stride + done);
      }
    }
  }
  for (int64_t row = 0; row < rows && done < columns; ++row, first += step, to += stride) {
    kernels::decode(CodeInput{first, code} + done, {to + done}, columns - done);
    for (int64_t i = done; i < columns; i += kLanes) {
      const int64_t count = std::min(kLanes, columns - i);
      hn::StoreU(scaled(load(d, to + i, count), row, i, count), d, to + i);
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
