// The epilogue: C = alpha * sums + beta * addend, rounded once, for any strides.
#include <algorithm>

#include "kernels/gemm/matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "kernels/gemm/bf16-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

template <class T>
HWY_INLINE Floats load_strided(const T* from, int64_t stride, int64_t count) {
  const FloatTag d;
  if (stride == 1) return count == kLanes ? load(d, from) : load(d, from, count);
  if (stride == 0) return hn::Set(d, hn::GetLane(load(hn::CappedTag<float, 1>(), from)));
  T lanes[kLanes] = {};
  for (int64_t i = 0; i < count; ++i) lanes[i] = from[i * stride];
  return load(d, lanes);
}

template <class T>
HWY_INLINE void store_strided(Floats v, T* to, int64_t stride, int64_t count) {
  const FloatTag d;
  if (stride == 1) return count == kLanes ? store(v, d, to) : store(v, d, to, count);
  T lanes[kLanes];
  store(v, d, lanes);
  for (int64_t i = 0; i < count; ++i) to[i * stride] = lanes[i];
}

// Addend is void when there is none.
template <class T, class Addend>
struct RowWriter {
  float alpha;
  float beta;
  int64_t step;
  int64_t addend_step;

  HWY_INLINE Floats value(const float* sums, const Addend* addend, int64_t at,
                          int64_t count) const {
    const FloatTag d;
    Floats v = hn::Mul(hn::LoadU(d, sums + at), hn::Set(d, alpha));
    if constexpr (!std::is_void_v<Addend>) {
      v = hn::MulAdd(load_strided(addend + at * addend_step, addend_step, count), hn::Set(d, beta),
                     v);
    }
    return v;
  }

  HWY_INLINE void write(const float* sums, const Addend* addend, T* c, int64_t at,
                        int64_t count) const {
    store_strided(value(sums, addend, at, count), c + at * step, step, count);
  }

  // Rounds to bfloat16 in hardware, up to the first subnormal number, which that would flush.
  // Returns how many elements it wrote.
  HWY_INLINE int64_t write_by_cvtne2([[maybe_unused]] const float* sums,
                                     [[maybe_unused]] const Addend* addend, [[maybe_unused]] T* c,
                                     [[maybe_unused]] int64_t columns) const {
    int64_t at = 0;
#if FOOTHILL_AVX512_BF16
    for (; at + 2 * kLanes <= columns; at += 2 * kLanes) {
      const __m512 low = value(sums, addend, at, kLanes).raw;
      const __m512 high = value(sums, addend, at + kLanes, kLanes).raw;
      if (has_subnormal(low, high)) break;
      _mm512_storeu_si512(c + at, cvtne2ps2bf16(low, high));
    }
#endif
    return at;
  }
};

template <class T, class Addend>
HWY_INLINE void write_rows(const Epilogue& to, const Block& block, const float* sums,
                           int64_t stride, int64_t step, int64_t addend_step) {
  const RowWriter<T, Addend> writer{to.alpha, to.beta, step, addend_step};
  const int64_t columns = block.columns;
  T* c = to.c.from(block.batch, block.row, block.column).data.as<T>();
  const Addend* addend = nullptr;
  if constexpr (!std::is_void_v<Addend>) {
    addend = to.addend.from(block.batch, block.row, block.column).data.as<Addend>();
  }
  const int64_t row_stride = to.c.row_stride;
  const int64_t addend_stride = to.addend.row_stride;
  const bool has_cvtne2 = std::is_same_v<T, BFloat16> && writer.step == 1 && has_avx512_bf16();
  for (int64_t left = block.rows; left > 0; --left, sums += stride, c += row_stride) {
    if (columns < kLanes) {
      writer.write(sums, addend, c, 0, columns);
    } else {
      // The last vector overlaps the one before. It is read first, as the addend may be `c`.
      const int64_t last = columns - kLanes;
      const Floats end = writer.value(sums, addend, last, kLanes);
      int64_t at = has_cvtne2 ? writer.write_by_cvtne2(sums, addend, c, columns) : 0;
      for (; at < last; at += kLanes) writer.write(sums, addend, c, at, kLanes);
      if (at < columns) store_strided(end, c + last * writer.step, writer.step, kLanes);
    }
    if constexpr (!std::is_void_v<Addend>) addend += addend_stride;
  }
}

// The usual steps are passed as constants, which takes the branches out of the loops.
template <class T, class Addend>
HWY_NOINLINE void write_rows(const Epilogue& to, const Block& block, const float* sums,
                             int64_t stride) {
  const int64_t step = to.c.column_stride;
  const int64_t addend_step = std::is_void_v<Addend> ? 0 : to.addend.column_stride;
  if (step == 1 && addend_step == 0) return write_rows<T, Addend>(to, block, sums, stride, 1, 0);
  if (step == 1 && addend_step == 1) return write_rows<T, Addend>(to, block, sums, stride, 1, 1);
  write_rows<T, Addend>(to, block, sums, stride, step, addend_step);
}

void write_any_block(const Epilogue& to, const Block& block, const float* sums, int64_t stride) {
  with_element_type(to.c.data.precision, [&]<class T>(T) {
    if (!to.has_addend()) return write_rows<T, void>(to, block, sums, stride);
    with_element_type(to.addend.data.precision, [&]<class Addend>(Addend) {
      write_rows<T, Addend>(to, block, sums, stride);
    });
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(write_any_block);

void write_block(const Epilogue& to, const Block& block, const float* sums, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(write_any_block)(to, block, sums, stride);
}

}  // namespace foothill::kernels
#endif
