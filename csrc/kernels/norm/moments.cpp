#include "kernels/norm/moments.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/norm/moments.cpp"
#include <hwy/foreach_target.h>

#include "kernels/norm/moments-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

template <class D>
HWY_INLINE hn::Vec<hn::Rebind<float, D>> round_to_floats([[maybe_unused]] D d, hn::Vec<D> v) {
  const hn::Rebind<float, D> floats;
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  // Highway's emulation turns infinities into the largest float.
  HWY_ALIGN double wide[hn::MaxLanes(d)];
  HWY_ALIGN float rounded[hn::MaxLanes(d)];
  hn::Store(v, d, wide);
  std::ranges::transform(wide, rounded, [](double lane) { return static_cast<float>(lane); });
  return hn::Load(floats, rounded);
#else
  return hn::DemoteTo(floats, v);
#endif
}

template <class T>
void add_elements(const T* x, const ChannelBlock& block, Moments& total) {
  add_pieces(x, block, total, sum_piece<Deviations<T>>);
}

void add_block(Input x, const ChannelBlock& block, Moments& total) {
  with_element_type(x.precision, [&]<class T>(T) { add_elements(x.as<T>(), block, total); });
}

struct MergeMoments {
  const Moments& part;
  Merge merge;

  template <class D>
  HWY_INLINE void operator()(D d, int64_t channel) const {
    merge(d, channel, hn::LoadU(d, &part.mean[channel]), hn::LoadU(d, &part.m2[channel]));
  }
};

void merge_channels(const Moments& part, int64_t channels, Moments& total) {
  for_each_channel(channels, MergeMoments{part, Merge(part.count, total)});
}

template <class T>
struct WriteScaled {
  const PerChannel<double>& values;
  double factor;
  bool take_root;
  T* to;

  template <class D>
  HWY_INLINE void operator()(D d, int64_t channel) const {
    const hn::Rebind<float, D> floats;
    auto value = hn::Mul(hn::LoadU(d, &values[channel]), hn::Set(d, factor));
    if (take_root) value = hn::Sqrt(value);
    store(round_to_floats(d, value), floats, to + channel);
  }
};

template <class T>
void write_scaled(int64_t channels, const WriteScaled<T>& step) {
  for_each_channel(channels, step);
}

void write_channels(const PerChannel<double>& values, int64_t channels, double factor,
                    bool take_root, Output to) {
  with_element_type(to.precision, [&]<class T>(T) {
    write_scaled<T>(channels, {values, factor, take_root, to.as<T>()});
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(add_block);
HWY_EXPORT(merge_channels);
HWY_EXPORT(write_channels);

namespace {

// The moments of each channel from those of its columns, which all have the same count.
void pool_columns(const Moments& by_column, const Columns& columns, Moments& by_channel) {
  const int64_t sets = columns.folds * columns.length;
  std::fill_n(&by_channel.mean[columns.first_channel], columns.channels, 0.0);
  std::fill_n(&by_channel.m2[columns.first_channel], columns.channels, 0.0);
  columns.for_each(
      [&](int64_t column, int64_t channel) { by_channel.mean[channel] += by_column.mean[column]; });
  for (int64_t i = 0; i < columns.channels; ++i) {
    by_channel.mean[columns.first_channel + i] /= static_cast<double>(sets);
  }
  columns.for_each([&](int64_t column, int64_t channel) {
    const double delta = by_column.mean[column] - by_channel.mean[channel];
    by_channel.m2[channel] +=
        by_column.m2[column] + delta * delta * static_cast<double>(by_column.count);
  });
  by_channel.count = sets * by_column.count;
}

void add_share(Input x, const ChannelBlock& block, Moments& total) {
  if (suits_vectors(block)) return HWY_DYNAMIC_DISPATCH(add_block)(x, block, total);
  Moments by_channel;
  for_each_matrix(block, [&](const Columns& columns) {
    Moments by_column;
    HWY_DYNAMIC_DISPATCH(add_block)(x + columns.offset, columns.matrix, by_column);
    pool_columns(by_column, columns, by_channel);
    // A block that folds is narrow, so each of its matrices has all the channels.
    if (columns.first_channel + columns.channels == block.channels) {
      merge_moments(by_channel, block.channels, total);
    }
  });
}

}  // namespace

void add_moments(Input x, const ChannelBlock& block, Moments& total, const Threads& threads) {
  const Shares shares(block, threads);
  add_moments_in_parts(shares.count(), block.channels, total, threads,
                       [&](int64_t share, Moments& found) {
                         add_share(x + shares.offset(share), shares[share], found);
                       });
}

void merge_moments(const Moments& part, int64_t channels, Moments& total) {
  HWY_DYNAMIC_DISPATCH(merge_channels)(part, channels, total);
}

void write_moments(const Moments& moments, int64_t channels, double factor, bool take_root,
                   Output spread, Output mean) {
  HWY_DYNAMIC_DISPATCH(write_channels)(moments.m2, channels, factor, take_root, spread);
  if (mean) HWY_DYNAMIC_DISPATCH(write_channels)(moments.mean, channels, 1.0, false, mean);
}

}  // namespace foothill::kernels
#endif
