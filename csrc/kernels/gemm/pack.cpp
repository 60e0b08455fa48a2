// Packing into panels of NR columns, as float32 or as bfloat16 pairs. A source is read along its
// *lines*, the direction in which memory is contiguous. Lines that are rows are copied, and lines
// that are columns are transposed in registers.
#include <algorithm>

#include "kernels/common/cache.h"
#include "kernels/gemm/microkernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/pack.cpp"
#include <hwy/foreach_target.h>

#include "kernels/gemm/bf16-inl.h"
#include "kernels/gemm/microkernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

// The lines of a block are too short for the hardware prefetcher.
constexpr int64_t kLinesAhead = 16;
constexpr bool kHasMasks = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;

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
    prefetch<kL2>(from, kLinesAhead * line_stride);
    return kWhole ? load(FloatTag(), from) : load(FloatTag(), from, length - at);
  }
  int64_t whole_length() const { return length; }
  // Whether a whole vector from a line's last element ends before the last line does.
  bool can_overrun(int64_t line) const { return (lines - 1 - line) * line_stride >= kLanes; }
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
  return panels.data + column / kNR * panels.panel_stride + column % kNR;
}

template <class Source>
HWY_INLINE void lines_to_rows(Source& source, const Panels<float> to) {
  const FloatTag d;
  const int64_t in_panels = source.whole_length() / kNR * kNR;
  for (int64_t line = 0; line < source.lines && in_panels > 0; ++line) {
    float* panel = to.data + line * to.row_stride;
    for (int64_t at = 0; at < in_panels; at += kNR, panel += to.panel_stride) {
      unrolled<kNRVectors>([&](int64_t v) FOOTHILL_INLINE_LAMBDA {
        hn::StoreU(source.template words<true>(line, at + v * kLanes), d, panel + v * kLanes);
      });
    }
  }
  const auto copy_vectors = [&]<bool kWhole>(int64_t at) FOOTHILL_INLINE_LAMBDA {
    float* place = column_of(to, at);
    for (int64_t line = 0; line < source.lines; ++line, place += to.row_stride) {
      hn::StoreU(source.template words<kWhole>(line, at), d, place);
    }
  };
  int64_t at = in_panels;
  for (; at + kLanes <= source.whole_length(); at += kLanes) {
    copy_vectors.template operator()<true>(at);
  }
  if (at < source.length) copy_vectors.template operator()<false>(at);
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
    // A short end is as quick, if its loads are masked or can be whole.
    if (lines == kLanes && at < source.length &&
        (kHasMasks || source.can_overrun(line + kLanes - 1))) {
      Floats square[kLanes];
      unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
        square[i] = source.template words<!kHasMasks>(line + i, at);
      });
      transpose(square);
      const int64_t count = source.length - at;
      unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
        if (i < count) hn::StoreU(square[i], d, column + (at + i) * to.row_stride);
      });
      continue;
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

#if FOOTHILL_AVX512_BF16

template <bool kWhole, class D>
HWY_INLINE hn::Vec<D> load_part(D d, const hn::TFromD<D>* from, int64_t count) {
  return kWhole ? hn::LoadU(d, from) : load_first(d, from, count);
}

// Pairs are either neighbours along a line, or made from two lines. T is uint16_t for bfloat16, or
// float for bfloat16 that has been widened.
template <class T, bool kAlongLines>
struct Pairs {
  const T* data;
  int64_t line_stride;
  int64_t element_lines;
  int64_t element_length;
  int64_t lines = kAlongLines ? element_lines : divide_up(element_lines, 2);
  int64_t length = kAlongLines ? divide_up(element_length, 2) : element_length;
  SmallestMagnitude smallest{};

  template <bool kWhole>
  HWY_INLINE Floats words(int64_t line, int64_t at) {
    const HalvesTag d16;
    Halves pairs;
    if constexpr (kAlongLines) {
      const T* from = data + line * line_stride + 2 * at;
      if constexpr (sizeof(T) == 2) prefetch<kL2>(from, kLinesAhead * line_stride);
      pairs = neighbours<kWhole>(from, element_length - 2 * at);
    } else {
      auto both = zero_extended<kWhole>(2 * line, at);
      if (2 * line + 1 < element_lines) {
        both = hn::Or(both, hn::ShiftLeft<16>(zero_extended<kWhole>(2 * line + 1, at)));
      }
      pairs = hn::BitCast(d16, both);
    }
    smallest.include(pairs);
    return hn::BitCast(FloatTag(), pairs);
  }

  template <bool kWhole>
  static HWY_INLINE auto neighbours(const T* from, int64_t count) {
    const HalvesTag d16;
    if constexpr (std::is_same_v<T, float>) {
      const int64_t beyond = std::max<int64_t>(count - kLanes, 0);
      return hn::ConcatOdd(d16,
                           hn::BitCast(d16, load_part<kWhole>(FloatTag(), from + kLanes, beyond)),
                           hn::BitCast(d16, load_part<kWhole>(FloatTag(), from, count)));
    } else {
      return load_part<kWhole>(d16, from, count);
    }
  }

  template <bool kWhole>
  HWY_INLINE auto zero_extended(int64_t line, int64_t at) const {
    const hn::RebindToUnsigned<FloatTag> du;
    const T* from = data + line * line_stride + at;
    const auto v = load_part<kWhole>(hn::Rebind<T, FloatTag>(), from, length - at);
    if constexpr (std::is_same_v<T, float>) {
      return hn::ShiftRight<16>(hn::BitCast(du, v));
    } else {
      prefetch<kL2>(from, kLinesAhead * line_stride);
      return hn::PromoteTo(du, v);
    }
  }

  static bool can_overrun(int64_t /*line*/) { return false; }
  int64_t whole_length() const { return kAlongLines ? element_length / 2 : length; }
};

template <class T, bool kAlongLines>
float pack_pairs_of_lines(const InputMatrix& from, int64_t rows, int64_t columns,
                          const Panels<float>& to) {
  const bool by_rows = from.column_stride == 1;
  Pairs<T, kAlongLines> source{from.data.as<T>(), by_rows ? from.row_stride : from.column_stride,
                               by_rows ? rows : columns, by_rows ? columns : rows};
  if (by_rows) {
    lines_to_rows(source, to);
  } else {
    lines_to_columns(source, to);
  }
  return source.smallest.value();
}

float pack_any_pairs(const InputMatrix& from, int64_t rows, int64_t columns, Paired paired,
                     const Panels<float>& to) {
  const auto pack = [&]<class T>(T) {
    return (from.column_stride == 1) == (paired == Paired::kColumns)
               ? pack_pairs_of_lines<T, true>(from, rows, columns, to)
               : pack_pairs_of_lines<T, false>(from, rows, columns, to);
  };
  return from.data.precision == Precision::kFloat32 ? pack(float{}) : pack(uint16_t{});
}

#else

float pack_any_pairs(const InputMatrix& /*from*/, int64_t /*rows*/, int64_t /*columns*/,
                     Paired /*paired*/, const Panels<float>& /*to*/) {
  HWY_ABORT("this instruction set has no vdpbf16ps");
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
              {to, stride, microkernel_info().nr});
}

}  // namespace foothill::kernels
#endif
