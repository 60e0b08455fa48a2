// A general reduction. Adjacent axes are merged, and the best three become a ChannelBlock for the
// vector loops of moments.h, with plain loops round it. Other layouts are gathered into small dense
// blocks first.
#include "kernels/norm/variance.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "kernels/common/paths.h"
#include "kernels/norm/block.h"
#include "kernels/norm/moments.h"

namespace foothill::kernels {
namespace {

struct Axis {
  int64_t size = 1;
  int64_t stride = 0;
  int64_t output_stride = 0;
};

// Nested loops, innermost first, seen as one flat range.
class Loops {
 public:
  // Adds an outer loop, or lengthens the last one if this continues it.
  void add(const Axis& axis) {
    size_ *= axis.size;
    if (!axes_.empty() && axes_.back().size * axes_.back().stride == axis.stride) {
      axes_.back().size *= axis.size;
    } else {
      axes_.push_back(axis);
    }
  }

  // Removes and returns the loop with the highest score, if that is positive.
  template <class Score>
  Axis take(const Score& score) {
    const auto best = std::ranges::max_element(axes_, {}, score);
    if (best == axes_.end() || score(*best) <= 0) return {};
    const Axis axis = *best;
    axes_.erase(best);
    size_ /= axis.size;
    return axis;
  }

  int64_t size() const { return size_; }

  int64_t offset(int64_t index, int64_t Axis::* stride = &Axis::stride) const {
    int64_t offset = 0;
    for (const Axis& axis : axes_) {
      offset += index % axis.size * axis.*stride;
      index /= axis.size;
    }
    return offset;
  }

  // The offsets of `count` indices from `first`, with divisions only where the inner loop ends.
  void list_offsets(int64_t first, int64_t count, int64_t* offsets) const {
    const Axis inner = axes_.empty() ? Axis() : axes_.front();
    for (int64_t done = 0; done < count;) {
      const int64_t start = offset(first + done);
      const int64_t run = std::min(inner.size - (first + done) % inner.size, count - done);
      for (int64_t i = 0; i < run; ++i) offsets[done++] = start + i * inner.stride;
    }
  }

 private:
  std::vector<Axis> axes_;
  int64_t size_ = 1;
};

struct Layout {
  Loops kept;           // In the order of the output.
  Loops reduced;        // In the order of memory.
  int64_t repeats = 1;  // Reduced axes of stride 0 only count each element several times.
};

Layout layout_of(std::span<const VarianceAxis> axes) {
  Layout layout;
  std::vector<Axis> reduced;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (axis->size == 1) continue;
    if (!axis->reduced) {
      layout.kept.add({axis->size, axis->stride, layout.kept.size()});
    } else if (axis->stride == 0) {
      layout.repeats *= axis->size;
    } else {
      reduced.push_back({axis->size, axis->stride});
    }
  }
  std::ranges::sort(reduced, {}, &Axis::stride);
  for (const Axis& axis : reduced) layout.reduced.add(axis);
  return layout;
}

class Results {
 public:
  Results(const Variance& problem, const Layout& layout, Output spread, Output mean)
      : take_root_(problem.take_root), spread_(spread), mean_(mean) {
    const auto count = static_cast<double>(layout.reduced.size() * layout.repeats);
    factor_ = static_cast<double>(layout.repeats) / std::max(count - problem.correction, 0.0);
  }

  void write(const Moments& moments, int64_t count, int64_t offset, int64_t stride) const {
    if (stride == 1 || count == 1) {
      return write_moments(moments, count, factor_, take_root_, spread_ + offset,
                           mean_ ? mean_ + offset : mean_);
    }
    with_element_type(spread_.precision, [&]<class T>(T) {
      PerChannel<T> spread;
      PerChannel<T> mean;
      write_moments(moments, count, factor_, take_root_, {spread.data(), spread_.precision},
                    {mean.data(), spread_.precision});
      for (int64_t i = 0; i < count; ++i) {
        spread_.as<T>()[offset + i * stride] = spread[i];
        if (mean_) mean_.as<T>()[offset + i * stride] = mean[i];
      }
    });
  }

 private:
  double factor_;
  bool take_root_;
  Output spread_;
  Output mean_;
};

// Up to three axes as a ChannelBlock, and the others as loops around it.
struct Blocked {
  ChannelBlock block;
  int64_t output_stride;
  Layout outer;
};

// Nothing, if the SIMD loops could not read the blocks or would have too little to do in each.
std::optional<Blocked> as_blocks(Layout layout) {
  constexpr int64_t kSmallestBlock = 128;
  constexpr int64_t kFewestRows = 8;
  const int64_t length = layout.reduced.take([](const Axis& a) { return a.stride == 1; }).size;
  const bool long_runs = length >= kShortestRun;
  const Axis channels =
      layout.kept.take([&](const Axis& a) { return long_runs || a.stride == length ? a.size : 0; });
  const Axis rows = layout.reduced.take([](const Axis& a) { return a.size; });
  const ChannelBlock block{rows.size, channels.size, length, rows.stride,
                           long_runs ? channels.stride : length};
  if (block.size() < kSmallestBlock && layout.kept.size() * layout.reduced.size() > 1) return {};
  if (!long_runs) {
    const bool narrow = block.channels * length * folds_of(block) < kShortestRun;
    if (narrow || (length > 1 && block.rows < kFewestRows)) return {};
  }
  return Blocked{block, channels.output_stride, std::move(layout)};
}

void reduce_blocks(const Blocked& blocked, Input x, const Results& results,
                   const Threads& threads) {
  const Loops& kept = blocked.outer.kept;
  const Loops& reduced = blocked.outer.reduced;
  // The outer reduced loops count as rows when threads are shared out.
  const ChannelBlock whole = blocked.block.with_rows(blocked.block.rows * reduced.size());
  for_each_tile(kept.size(), whole, threads, [&](const Tile& tile) {
    const ChannelBlock block = tile.block.with_rows(blocked.block.rows);
    const Input start = x + (kept.offset(tile.sample) + tile.first_channel * block.channel_stride);
    const bool split_block = Shares(block, tile.threads).count() == tile.threads.count();
    const int64_t parts =
        split_block ? 1 : tile.threads.parts(reduced.size(), kElementsPerThread / block.size());
    Moments total;
    add_moments_in_parts(parts, block.channels, total, tile.threads,
                         [&](int64_t part, Moments& found) {
                           for (int64_t i = reduced.size() * part / parts;
                                i < reduced.size() * (part + 1) / parts; ++i) {
                             add_moments(start + reduced.offset(i), block, found,
                                         parts == 1 ? tile.threads : Threads());
                           }
                         });
    const int64_t output = kept.offset(tile.sample, &Axis::output_stride);
    results.write(total, block.channels, output + tile.first_channel * blocked.output_stride,
                  blocked.output_stride);
  });
}

// Copies the reduced indices [begin, end) of some outputs to a small matrix, a few at a time.
template <class T>
void add_gathered(Input x, std::span<const int64_t> columns, const Loops& reduced, int64_t begin,
                  int64_t end, Moments& total) {
  constexpr int64_t kGathered = 4096;
  std::array<T, kGathered> matrix;
  std::array<int64_t, kGathered> rows;
  const auto width = static_cast<int64_t>(columns.size());
  for (int64_t first = begin; first < end; first += kGathered / width) {
    const int64_t height = std::min(kGathered / width, end - first);
    reduced.list_offsets(first, height, rows.data());
    const bool as_runs = height >= width && height >= kShortestRun;
    const auto copy = [&](std::span<const int64_t> outer, std::span<const int64_t> inner) {
      T* to = matrix.data();
      for (const int64_t start : outer) {
        for (const int64_t offset : inner) *to++ = x.as<T>()[start + offset];
      }
    };
    const std::span<const int64_t> listed(rows.data(), height);
    as_runs ? copy(columns, listed) : copy(listed, columns);
    add_moments({matrix.data(), x.precision},
                as_runs ? ChannelBlock{1, width, height, 0, height}
                        : ChannelBlock{height, width, 1, width, 1},
                total);
  }
}

void reduce_gathered(const Layout& layout, Input x, const Results& results,
                     const Threads& threads) {
  constexpr int64_t kWidth = 128;
  const int64_t count = layout.reduced.size();
  const ChannelBlock whole{1, layout.kept.size(), count, 0, count};
  for_each_tile(1, whole, threads, [&](const Tile& tile) {
    for (int64_t done = 0; done < tile.block.channels; done += kWidth) {
      const int64_t width = std::min(kWidth, tile.block.channels - done);
      std::array<int64_t, kWidth> offsets;
      layout.kept.list_offsets(tile.first_channel + done, width, offsets.data());
      const int64_t parts = tile.threads.parts(count, kElementsPerThread / width);
      Moments total;
      add_moments_in_parts(parts, width, total, tile.threads, [&](int64_t part, Moments& found) {
        with_element_type(x.precision, [&]<class T>(T) {
          add_gathered<T>(x, std::span(offsets).first(width), layout.reduced, count * part / parts,
                          count * (part + 1) / parts, found);
        });
      });
      results.write(total, width, tile.first_channel + done, 1);
    }
  });
}

enum class Path { kBlocked, kGathered };

Path select(const std::optional<Blocked>& blocked) {
  return choose_path<Path>({
      {Path::kBlocked, "variance.blocked", blocked.has_value()},
      {Path::kGathered, "variance.gathered"},
  });
}

}  // namespace

void variance(const Variance& problem, Input x, Output variance_or_std, Output mean,
              const Threads& threads) {
  const Layout layout = layout_of(problem.axes);
  const Results results(problem, layout, variance_or_std, mean);
  const std::optional<Blocked> blocked = as_blocks(layout);
  if (select(blocked) == Path::kBlocked && blocked) {
    reduce_blocks(*blocked, x, results, threads);
  } else {
    reduce_gathered(layout, x, results, threads);
  }
}

}  // namespace foothill::kernels
