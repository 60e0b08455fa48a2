// Packing. A source yields vectors of words along its *lines*, the direction in which memory is
// contiguous; those lines become either the rows or the columns of the panels.
#include <algorithm>
#include <bit>

#include "kernels/matmul/panels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/pack.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

// In each source, `at` is the position of a vector in its line, and kWhole says that the line
// does not end within that vector.
template <class T>
struct Widened {
  const T* data;
  int64_t line_stride;
  int64_t lines;
  int64_t length;

  template <bool kWhole>
  HWY_INLINE Floats words(int64_t line, int64_t at) const {
    const T* from = data + line * line_stride + at;
    return kWhole ? load(FloatTag(), from) : load(FloatTag(), from, length - at);
  }
  int64_t whole_length() const { return length; }
};

template <class T>
struct Gathered {
  const T* data;
  int64_t line_stride;
  int64_t step;
  int64_t lines;
  int64_t length;

  template <bool kWhole>
  HWY_INLINE Floats words(int64_t line, int64_t at) const {
    T lanes[kLanes] = {};
    const int64_t count = kWhole ? kLanes : length - at;
    for (int64_t i = 0; i < count; ++i) lanes[i] = data[line * line_stride + (at + i) * step];
    return load(FloatTag(), lanes);
  }
  int64_t whole_length() const { return length; }
};

HWY_INLINE float* column_of(const Panels<float>& panels, uint64_t column) {
  return panels.data + column / kPanelWidth * panels.panel_stride + column % kPanelWidth;
}

template <class Source>
HWY_INLINE void lines_to_rows(Source& source, const Panels<float> to) {
  const FloatTag d;
  for (int64_t line = 0; line < source.lines; ++line) {
    const int64_t row = line * to.row_stride;
    int64_t at = 0;
    for (; at + kPanelWidth <= source.whole_length(); at += kPanelWidth) {
      float* panel = column_of(to, at) + row;
      unrolled<kTileVectors>([&](int64_t v) FOOTHILL_INLINE_LAMBDA {
        hn::StoreU(source.template words<true>(line, at + v * kLanes), d, panel + v * kLanes);
      });
    }
    float* rest = column_of(to, at) + row;
    for (; at + kLanes <= source.whole_length(); at += kLanes, rest += kLanes) {
      hn::StoreU(source.template words<true>(line, at), d, rest);
    }
    if (at < source.length) hn::StoreU(source.template words<false>(line, at), d, rest);
  }
}

template <class Source>
HWY_INLINE void lines_to_columns(Source& source, const Panels<float> to) {
  const FloatTag d;
  for (int64_t line = 0; line < source.lines; line += kLanes) {
    const int64_t lines = std::min(kLanes, source.lines - line);
    float* column = column_of(to, line);
    int64_t at = 0;
    for (; lines == kLanes && at + kLanes <= source.whole_length(); at += kLanes) {
      Floats square[kLanes];
      unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
        square[i] = source.template words<true>(line + i, at);
      });
      transpose(square);
      unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
        hn::StoreU(square[i], d, column + (at + i) * to.row_stride);
      });
    }
    for (; at < source.length; at += kLanes) {
      const bool whole = at + kLanes <= source.whole_length();
      Floats square[kLanes];
      for (int64_t i = 0; i < kLanes; ++i) {
        square[i] = i >= lines ? hn::Zero(d)
                    : whole    ? source.template words<true>(line + i, at)
                               : source.template words<false>(line + i, at);
      }
      transpose(square);
      for (int64_t i = 0; i < std::min(kLanes, source.length - at); ++i) {
        hn::StoreU(square[i], d, column + (at + i) * to.row_stride);
      }
    }
  }
}

template <class T>
void pack_elements(const InputMatrix& from, int64_t rows, int64_t columns,
                   const Panels<float>& to) {
  const T* data = from.data.as<T>();
  if (from.column_stride == 1) {
    Widened<T> source{data, from.row_stride, rows, columns};
    lines_to_rows(source, to);
  } else if (from.row_stride == 1) {
    Widened<T> source{data, from.column_stride, columns, rows};
    lines_to_columns(source, to);
  } else {
    Gathered<T> source{data, from.row_stride, from.column_stride, rows, columns};
    lines_to_rows(source, to);
  }
}

void pack_any_floats(const InputMatrix& from, int64_t rows, int64_t columns,
                     const Panels<float>& to) {
  with_element_type(from.data.precision,
                    [&]<class T>(T) { pack_elements<T>(from, rows, columns, to); });
}

#if FOOTHILL_PAIRS

using HalvesTag = hn::ScalableTag<uint16_t>;

// Pairs are either neighbours along a line, or made from two lines.
template <bool kAlongLines>
struct Pairs {
  const uint16_t* data;
  int64_t line_stride;
  int64_t element_lines;
  int64_t element_length;
  int64_t lines = kAlongLines ? element_lines : divide_up(element_lines, 2);
  int64_t length = kAlongLines ? divide_up(element_length, 2) : element_length;
  // Of 2 * magnitude - 1, which drops the sign and wraps zero round to the largest value.
  hn::Vec<HalvesTag> smallest = hn::Set(HalvesTag(), 0xFFFF);

  template <bool kWhole>
  HWY_INLINE Floats words(int64_t line, int64_t at) {
    const HalvesTag d16;
    hn::Vec<HalvesTag> pairs;
    if constexpr (kAlongLines) {
      const uint16_t* from = data + line * line_stride + 2 * at;
      pairs = kWhole ? hn::LoadU(d16, from) : load_first(d16, from, element_length - 2 * at);
    } else {
      auto both = zero_extended<kWhole>(2 * line, at);
      if (2 * line + 1 < element_lines) {
        both = hn::Or(both, hn::ShiftLeft<16>(zero_extended<kWhole>(2 * line + 1, at)));
      }
      pairs = hn::BitCast(d16, both);
    }
    smallest = hn::Min(smallest, hn::Sub(hn::Add(pairs, pairs), hn::Set(d16, 1)));
    return hn::BitCast(FloatTag(), pairs);
  }

  template <bool kWhole>
  HWY_INLINE auto zero_extended(int64_t line, int64_t at) const {
    const BitsTag<BFloat16, FloatTag> d16;
    const uint16_t* from = data + line * line_stride + at;
    return hn::PromoteTo(hn::RebindToUnsigned<FloatTag>(),
                         kWhole ? hn::LoadU(d16, from) : load_first(d16, from, length - at));
  }

  int64_t whole_length() const { return kAlongLines ? element_length / 2 : length; }
};

template <bool kAlongLines>
float pack_pairs_of_lines(const InputMatrix& from, int64_t rows, int64_t columns,
                          const Panels<float>& to) {
  const bool by_rows = from.column_stride == 1;
  Pairs<kAlongLines> source{from.data.as<uint16_t>(),
                            by_rows ? from.row_stride : from.column_stride,
                            by_rows ? rows : columns, by_rows ? columns : rows};
  if (by_rows) {
    lines_to_rows(source, to);
  } else {
    lines_to_columns(source, to);
  }
  const uint32_t smallest = hn::GetLane(hn::MinOfLanes(HalvesTag(), source.smallest));
  return std::bit_cast<float>(std::min((smallest + 1) / 2, 0x7F80U) << 16);
}

float pack_any_pairs(const InputMatrix& from, int64_t rows, int64_t columns, Paired paired,
                     const Panels<float>& to) {
  return (from.column_stride == 1) == (paired == Paired::kColumns)
             ? pack_pairs_of_lines<true>(from, rows, columns, to)
             : pack_pairs_of_lines<false>(from, rows, columns, to);
}

#else

float pack_any_pairs(const InputMatrix& /*from*/, int64_t /*rows*/, int64_t /*columns*/,
                     Paired /*paired*/, const Panels<float>& /*to*/) {
  HWY_ABORT("this instruction set has no bfloat16 dot product");
}

#endif

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(pack_any_floats);
HWY_EXPORT(pack_any_pairs);

void pack_floats(const InputMatrix& from, int64_t rows, int64_t columns, const Panels<float>& to) {
  HWY_DYNAMIC_DISPATCH(pack_any_floats)(from, rows, columns, to);
}

float pack_pairs(const InputMatrix& from, int64_t rows, int64_t columns, Paired paired,
                 const Panels<float>& to) {
  return HWY_DYNAMIC_DISPATCH(pack_any_pairs)(from, rows, columns, paired, to);
}

void read_block(const InputMatrix& from, const Block& block, float* to, int64_t stride) {
  pack_floats(from.from(block.batch, block.row, block.column), block.rows, block.columns,
              {to, stride, tile_geometry().panel_width});
}

}  // namespace foothill::kernels
#endif
