// The writing half of pipelined group norm. Each advance() normalises four vectors of a group, so
// the loop that sums the next group can drive it. Stores are whole cache lines, even across
// channels.
#if defined(FOOTHILL_KERNELS_NORM_GROUP_WRITER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_NORM_GROUP_WRITER_INL_H_
#undef FOOTHILL_KERNELS_NORM_GROUP_WRITER_INL_H_
#else
#define FOOTHILL_KERNELS_NORM_GROUP_WRITER_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "kernels/common/cache.h"
#include "kernels/common/exponential-inl.h"
#include "kernels/norm/affine.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

// The block is one contiguous row. Its channels share a centre, and are four vectors long or more.
template <class T, bool kSwish>
class GroupWriter {
 public:
  GroupWriter(const T* x, const ChannelBlock& block, const Affine& affine, T* y)
      : x_(x),
        y_(y),
        affine_(&affine),
        length_(block.length),
        size_(block.size()),
        at_(elements_before_line(y)),
        end_(length_),
        streams_(affine.streams),
        swish_(affine.swish_scale.value_or(0)),
        centre_(hn::Set(FloatTag(), affine.centre[0])),
        now_(coefficients(0)) {
    for (int64_t at = 0; at < at_; at += kLanes) write_vector(at);
  }

  // The next four vectors, if so many are left.
  HWY_INLINE void advance() {
    if (HWY_UNLIKELY(at_ + 4 * kLanes > end_)) {
      if (at_ + 4 * kLanes > size_) return;
      const Coefficients old = now_;
      now_ = coefficients(++channel_);
      const int64_t left = std::exchange(end_, end_ + length_) - at_;
      if (left > 0) {
        return write_four([&](int i) FOOTHILL_INLINE_LAMBDA {
          const auto before = hn::Lt(places(i), hn::Set(FloatTag(), static_cast<float>(left)));
          return Coefficients{hn::IfThenElse(before, old.scale, now_.scale),
                              hn::IfThenElse(before, old.shift, now_.shift)};
        });
      }
    }
    write_four([&](int /*vector*/) FOOTHILL_INLINE_LAMBDA { return now_; });
  }

  // What advance() has left, which is all in the last channel.
  HWY_INLINE void finish() {
    now_ = coefficients(size_ / length_ - 1);
    for (; at_ < size_; at_ += kLanes) write_vector(std::min(at_, size_ - kLanes));
  }

 private:
  static constexpr bool kInPairs = HWY_TARGET != HWY_SCALAR && std::is_same_v<T, BFloat16>;

  struct Coefficients {
    Floats scale;
    Floats shift;
  };

  // BFloat16Pairs would round a NaN whose payload is all ones to zero.
  HWY_INLINE Coefficients coefficients(int64_t channel) const {
    const auto splat = [](float value) HWY_ATTR {
      return hn::Set(FloatTag(), kInPairs && std::isnan(value) ? NAN : value);
    };
    return {splat(affine_->scale[channel]), splat(affine_->shift[channel])};
  }

  HWY_INLINE Floats result(Floats x, const Coefficients& with) const {
    const Floats z = hn::MulAdd(hn::Sub(x, centre_), with.scale, with.shift);
    return kSwish ? swish_.value(z) : z;
  }

  HWY_INLINE void write_vector(int64_t at) const {
    store(result(load(FloatTag(), x_ + at), now_), FloatTag(), y_ + at);
  }

  // With the stores last, the compiler is free to interleave the four long chains of swish.
  template <class CoefficientsOf>
  HWY_INLINE void write_four(const CoefficientsOf& of) {
    const std::array<Floats, 4> x = load_four();
    store_four(
        {result(x[0], of(0)), result(x[1], of(1)), result(x[2], of(2)), result(x[3], of(3))});
    at_ += 4 * kLanes;
  }

  // Which elements load_four() puts in its i-th vector.
  static HWY_INLINE Floats places(int i) {
    const FloatTag d;
    if (!kInPairs) return hn::Iota(d, static_cast<float>(i * kLanes));
    const int64_t first = (i - i % 2) * kLanes + i % 2;
    return hn::Add(hn::Iota(d, 0), hn::Iota(d, static_cast<float>(first)));
  }

  HWY_INLINE std::array<Floats, 4> load_four() const {
    const FloatTag d;
    const T* const x = x_ + at_;
#if HWY_TARGET != HWY_SCALAR
    if constexpr (kInPairs) {
      const BFloat16Pairs first(x);
      const BFloat16Pairs second(x + 2 * kLanes);
      return {first.even(), first.odd(), second.even(), second.odd()};
    }
#endif
    return {load(d, x), load(d, x + kLanes), load(d, x + 2 * kLanes), load(d, x + 3 * kLanes)};
  }

  HWY_INLINE void store_four(const std::array<Floats, 4>& v) const {
    T* const y = y_ + at_;
#if HWY_TARGET != HWY_SCALAR
    if constexpr (kInPairs) {
      BFloat16Pairs::store(v[0], v[1], y);
      return BFloat16Pairs::store(v[2], v[3], y + 2 * kLanes);
    }
#endif
    const auto put = [&](bool streams) HWY_ATTR {
      for (int64_t i = 0; i < 4; ++i) store_or_stream(streams, v[i], y + i * kLanes);
    };
    streams_ ? put(true) : put(false);
  }

  const T* x_;
  T* y_;
  const Affine* affine_;
  int64_t length_;
  int64_t size_;
  int64_t at_;
  int64_t channel_ = 0;
  int64_t end_;  // Of that channel.
  bool streams_;
  Swish swish_;
  Floats centre_;
  Coefficients now_;
};

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
