// The order in which an elementwise kernel visits strided operands.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"

namespace foothill::kernels {

// Axes from the innermost outwards. The elements along the innermost are a *row*.
class Loop {
 public:
  static constexpr int kMostAxes = 8;
  // In elements: the result's, and then those of up to three inputs.
  using Offsets = std::array<int64_t, 4>;

  // Over contiguous operands.
  explicit Loop(int64_t count = 1) : count_(count) { axes_[0] = {count, {1, 1, 1, 1}}; }

  // Outside those so far. It joins the last one if it continues that in every operand.
  void add_axis(int64_t size, const Offsets& strides) {
    if (size == 1) return;
    Axis& last = axes_[rank_ - 1];
    const auto continues = [&](int64_t inner, int64_t outer) { return outer == inner * last.size; };
    if (count_ == 1) {
      last = {size, strides};
    } else if (std::ranges::equal(last.strides, strides, continues)) {
      last.size *= size;
    } else {
      axes_[rank_++] = {size, strides};
    }
    count_ *= size;
  }

  // The strides within a row.
  const Offsets& steps() const { return axes_[0].strides; }

  // Whether the result's rows are contiguous, and each input's are too or repeat one element.
  bool suits_vectors() const {
    return steps()[0] == 1 && std::ranges::all_of(steps(), [](int64_t step) { return step <= 1; });
  }

  // Calls visit(offsets, length) for each row, or each thread's part of one.
  template <class Visit>
  void for_each_row(const Threads& threads, const Visit& visit) const {
    if (count_ == 0) return;
    if (count_ < kSharedElements) return visit_range(0, count_, visit);
    constexpr int64_t kUnit = 64;  // Shares of a contiguous result start on cache lines.
    threads.split(divide_up(count_, kUnit), kSharedElements / 2 / kUnit,
                  [&](int64_t begin, int64_t end) {
                    visit_range(begin * kUnit, std::min(end * kUnit, count_), visit);
                  });
  }

  // Fewer elements than this stay on the calling thread.
  static constexpr int64_t kSharedElements = 1 << 16;

 private:
  struct Axis {
    int64_t size;
    Offsets strides;
  };

  template <class Visit>
  void visit_range(int64_t begin, int64_t end, const Visit& visit) const {
    std::array<int64_t, kMostAxes> index{};
    Offsets offsets{};
    const auto move = [&](int axis, int64_t distance) {
      index[axis] += distance;
      for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += distance * axes_[axis].strides[i];
    };
    int64_t rest = begin;
    for (int axis = 0; axis < rank_ && rest != 0; ++axis) {
      move(axis, rest % axes_[axis].size);
      rest /= axes_[axis].size;
    }
    while (true) {
      const int64_t length = std::min(axes_[0].size - index[0], end - begin);
      visit(offsets, length);
      begin += length;
      if (begin == end) return;
      if (index[0] != 0) move(0, -index[0]);
      int axis = 1;
      for (; index[axis] + 1 == axes_[axis].size; ++axis) move(axis, -index[axis]);
      move(axis, 1);
    }
  }

  int64_t count_;
  int rank_ = 1;
  std::array<Axis, kMostAxes> axes_;  // NOLINT(*-member-init): only `rank_` of them are read.
};

}  // namespace foothill::kernels
