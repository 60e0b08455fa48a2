#include "kernels/conv/convolution.h"

#include <algorithm>
#include <random>

#include "harness.h"
#include "kernels/conv/depthwise.h"

namespace foothill::kernels {
namespace {

FOOTHILL_TEST_SUITE(Convolution);

// Small integers sum exactly in float32, so each result must be the correctly rounded one.
struct Tensor {
  Array array;
  std::vector<double> values;

  Tensor(Precision precision, int64_t size, std::mt19937& random)
      : array(precision, size), values(size) {
    for (int64_t i = 0; i < size; ++i) {
      values[i] = static_cast<double>(random() % 15) - 7;
      array.set(i, values[i]);
    }
  }
};

template <class Kernel>
void expect_result(Precision precision, const std::vector<double>& exact, const Kernel& kernel) {
  Array rounded(precision, std::ssize(exact));
  for (int64_t i = 0; i < rounded.size(); ++i) rounded.set(i, exact[i]);
  on_every_path([&] {
    Array actual(precision, rounded.size());
    kernel(actual.output());
    for (int64_t i = 0; i < actual.size(); ++i) {
      ASSERT_TRUE(close(actual[i], rounded[i], 0)) << "at " << i;
    }
  });
}

// The position in the input that an output position and a tap meet, or -1 in the padding.
int64_t meeting_point(const ConvolutionShape& s, int64_t output, int64_t tap) {
  int64_t position = 0;
  int64_t scale = 1;
  for (int axis = 2; axis >= 0; --axis) {
    const int64_t at = output % s.output[axis] * s.stride[axis] - s.padding[axis] +
                       tap % s.kernel[axis] * s.dilation[axis];
    if (at < 0 || at >= s.input[axis]) return -1;
    position += at * scale;
    scale *= s.input[axis];
    output /= s.output[axis];
    tap /= s.kernel[axis];
  }
  return position;
}

std::vector<double> broadcast(const Tensor* bias, int64_t size, int64_t positions) {
  std::vector<double> result(size);
  for (int64_t i = 0; i < size && bias != nullptr; ++i) {
    result[i] = bias->values[i / positions % bias->values.size()];
  }
  return result;
}

// Checks all four passes. `poison` is put in the middle of the input.
void check(ConvolutionShape s, Precision precision, bool with_bias, int64_t thread_count,
           double poison = 0) {
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t span = s.dilation[axis] * (s.kernel[axis] - 1) + 1;
    s.input[axis] = std::max(s.input[axis], span - 2 * s.padding[axis]);
    s.output[axis] = (s.input[axis] + 2 * s.padding[axis] - span) / s.stride[axis] + 1;
  }
  const int64_t ins = s.groups * s.in_channels;
  const int64_t outs = s.groups * s.out_channels;
  const int64_t taps = volume(s.kernel);
  const int64_t positions = volume(s.output);
  std::mt19937 random(positions);
  Tensor x(precision, s.batch * ins * volume(s.input), random);
  x.array.set(x.array.size() / 2, x.values[x.array.size() / 2] = poison);
  const Tensor w(precision, outs * s.in_channels * taps, random);
  const Tensor dy(precision, s.batch * outs * positions, random);
  const Tensor y_bias(precision, outs, random);
  const Tensor x_bias(precision, ins, random);

  auto y = broadcast(with_bias ? &y_bias : nullptr, dy.array.size(), positions);
  auto dx = broadcast(with_bias ? &x_bias : nullptr, x.array.size(), volume(s.input));
  std::vector<double> dw(w.array.size());
  std::vector<double> db(outs);
  for (int64_t o = 0; o < dy.array.size(); ++o) {
    const int64_t out = o / positions % outs;
    const int64_t channel = o / positions / outs * ins + out / s.out_channels * s.in_channels;
    db[out] += dy.values[o];
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t position = meeting_point(s, o % positions, tap);
      for (int64_t in = 0; in < s.in_channels && position >= 0; ++in) {
        const int64_t i = (channel + in) * volume(s.input) + position;
        const int64_t k = (out * s.in_channels + in) * taps + tap;
        y[o] += x.values[i] * w.values[k];
        dx[i] += dy.values[o] * w.values[k];
        dw[k] += dy.values[o] * x.values[i];
      }
    }
  }

  const Threads threads = test_threads(thread_count);
  const auto optional = [&](const Tensor& bias) {
    return with_bias ? bias.array.input() : Input{};
  };
  expect_result(precision, y, [&](Output to) {
    convolve(s, x.array.input(), w.array.input(), optional(y_bias), to, threads);
  });
  expect_result(precision, dx, [&](Output to) {
    convolve_transposed(s, dy.array.input(), w.array.input(), optional(x_bias), to, threads);
  });
  expect_result(precision, dw, [&](Output to) {
    convolution_weight_gradient(s, x.array.input(), dy.array.input(), to, threads);
  });
  expect_result(precision, db, [&](Output to) {
    convolution_bias_gradient(s.batch, outs, positions, dy.array.input(), to, threads);
  });
}

TEST_P(Convolution, RandomGeometries) {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed)
  const auto up_to = [&](int limit) { return static_cast<int64_t>(1 + random() % limit); };
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE(trial);
    ConvolutionShape s{up_to(3), up_to(2), up_to(5), up_to(8)};
    const int64_t rank = up_to(3);
    for (int64_t axis = 3 - rank; axis < 3; ++axis) {
      s.input[axis] = up_to(rank == 1 ? 70 : rank == 2 ? 18 : 6);
      s.kernel[axis] = up_to(3);
      s.stride[axis] = up_to(2) == 1 ? 1 : up_to(4);
      s.padding[axis] = up_to(3) - 1;
      s.dilation[axis] = up_to(2);
    }
    ASSERT_NO_FATAL_FAILURE(check(s, kPrecisions[trial % 3], trial % 2 == 0, up_to(3)));
  }
}

TEST_P(Convolution, RandomGeometriesWithoutStride) {
  std::mt19937 random(4);  // NOLINT(bugprone-random-generator-seed)
  const auto up_to = [&](int limit) { return static_cast<int64_t>(1 + random() % limit); };
  for (int trial = 0; trial < 20; ++trial) {
    SCOPED_TRACE(trial);
    ConvolutionShape s{up_to(3), up_to(2), up_to(5), 4 + up_to(12)};
    if (trial % 4 == 0) std::swap(s.in_channels, s.out_channels);
    const int64_t rank = up_to(3);
    for (int64_t axis = 3 - rank; axis < 3; ++axis) {
      s.input[axis] = rank == 1 ? 1000 + up_to(900) : rank == 2 ? 30 + up_to(20) : 9 + up_to(3);
      s.kernel[axis] = up_to(rank == 1 ? 19 : 3);
      s.padding[axis] = up_to(4) - 1;
      s.dilation[axis] = up_to(2);
    }
    ASSERT_NO_FATAL_FAILURE(check(s, kPrecisions[trial % 3], trial % 2 == 0, up_to(3)));
  }
}

TEST_P(Convolution, ManyChannelsWithoutStride) {
  for (const Precision precision : {Precision::kFloat32, Precision::kBFloat16}) {
    check({1, 1, 133, 9, {1, 33, 32}, {}, {1, 3, 3}, {1, 1, 1}, {0, 1, 1}}, precision, true, 2);
    check({1, 1, 5, 70, {1, 1, 1501}, {}, {1, 1, 4}, {1, 1, 1}, {0, 0, 1}}, precision, true, 3);
  }
}

// Strides of 2 and 4 have loads of their own, and long rows need no masks.
TEST_P(Convolution, EveryStrideOnLongRows) {
  for (int64_t stride = 2; stride <= 7; ++stride) {
    for (const Precision precision : kPrecisions) {
      SCOPED_TRACE(stride);
      const int64_t padding = stride % 3;
      check({2, 1, 2, 3, {1, 9, 45 * stride}, {}, {1, 2, 5}, {1, 3, stride}, {0, 1, padding}},
            precision, true, 2);
    }
  }
}

TEST_P(Convolution, TapsFarApart) {
  for (const Precision precision : {Precision::kFloat32, Precision::kBFloat16}) {
    check({1, 1, 3, 8, {4, 40, 45}, {}, {3, 2, 3}, {1, 1, 1}, {1, 0, 1}}, precision, true, 2);
    check({2, 1, 8, 3, {6, 31, 50}, {}, {2, 3, 3}, {1, 1, 1}, {1, 1, 2}, {2, 1, 1}}, precision,
          false, 3);
    check({1, 1, 3, 8, {1, 7, 1301}, {}, {1, 3, 3}, {1, 1, 1}, {0, 1, 1}}, precision, true, 2);
    check({1, 1, 8, 3, {4, 5, 1100}, {}, {2, 2, 4}, {1, 1, 1}, {0, 0, 1}}, precision, true, 1);
  }
}

TEST_P(Convolution, FewFiltersOfManyChannels) {
  for (const Precision precision : kPrecisions) {
    check({1, 2, 19, 3, {1, 33, 35}, {}, {1, 3, 2}, {1, 1, 1}, {0, 1, 0}}, precision, true, 2);
    check({2, 1, 8, 1, {1, 1, 900}, {}, {1, 1, 4}, {1, 1, 1}, {0, 0, 11}, {1, 1, 3}}, precision,
          false, 3);
    check({2, 1, 9, 2, {1, 30, 30}, {}, {1, 3, 3}, {1, 1, 1}, {0, 1, 1}}, precision, false, 2,
          HUGE_VAL);
  }
}

TEST_P(Convolution, DepthwiseOnRandomGeometries) {
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed)
  const auto up_to = [&](int limit) { return static_cast<int64_t>(1 + random() % limit); };
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE(trial);
    ConvolutionShape s{up_to(3), 1 + up_to(trial % 4 == 0 ? 35 : 4)};
    const int64_t rank = up_to(3);
    for (int64_t axis = 3 - rank; axis < 3; ++axis) {
      s.input[axis] = up_to(rank == 1 ? 70 : rank == 2 ? 20 : 6);
      s.kernel[axis] = up_to(rank == 1 ? 21 : rank == 2 ? 5 : 3);
      s.stride[axis] = up_to(2) == 1 ? 1 : up_to(4);
      s.padding[axis] = up_to(trial % 5 == 0 ? 9 : 3) - 1;
      s.dilation[axis] = up_to(3);
    }
    ASSERT_NO_FATAL_FAILURE(
        check(s, kPrecisions[trial % 3], trial % 2 == 0, up_to(3), trial % 7 == 0 ? HUGE_VAL : 0));
  }
}

// Each axis is cut into tiles, of which some lie wholly in the padding.
TEST_P(Convolution, DepthwiseInSeveralTiles) {
  const ConvolutionShape shapes[] = {
      {2, 17, 1, 1, {1, 61, 50}, {}, {1, 3, 3}, {1, 1, 1}, {0, 1, 1}},
      {1, 3, 1, 1, {1, 101, 97}, {}, {1, 5, 3}, {1, 2, 3}, {0, 2, 0}},
      {3, 2, 1, 1, {1, 1, 7001}, {}, {1, 1, 4}, {1, 1, 3}, {0, 0, 3}, {1, 1, 5}},
      {1, 2, 1, 1, {1, 9, 1500}, {}, {1, 3, 3}, {1, 1, 1}, {0, 1, 1}},
      {1, 3, 1, 1, {21, 22, 23}, {}, {3, 2, 3}, {2, 1, 1}, {1, 1, 1}},
      {2, 2, 1, 1, {1, 30, 30}, {}, {1, 3, 3}, {1, 1, 1}, {0, 31, 31}, {1, 31, 31}},
      {1, 2, 1, 1, {1, 1, 5}, {}, {1, 1, 2}, {1, 1, 1}, {0, 0, 5000}}};
  for (int64_t i = 0; i < std::ssize(shapes); ++i) {
    SCOPED_TRACE(i);
    ASSERT_TRUE(depthwise::suits(shapes[i]));
    check(shapes[i], kPrecisions[i % 3], i % 2 == 0, 1 + i % 3);
  }
}

// The middle of two images is a corner, which some taps never meet.
TEST_P(Convolution, InfinityInACornerReachesOnlyItsTaps) {
  for (const Precision precision : kPrecisions) {
    check({2, 1, 3, 8, {1, 30, 30}, {}, {1, 3, 3}, {1, 1, 1}, {0, 1, 1}}, precision, false, 2,
          HUGE_VAL);
  }
}

TEST_P(Convolution, PointwiseOnSmallAndLargeImages) {
  for (const Precision precision : kPrecisions) {
    check({5, 2, 19, 7, {1, 7, 7}}, precision, true, 2);
    check({4, 1, 5, 9, {1, 23, 25}}, precision, true, 2);
    check({1, 1, 6, 7, {1, 16, 32}}, precision, false, 1);
  }
}

TEST_P(Convolution, SeveralBlocksOfK) {
  for (const Precision precision : {Precision::kFloat32, Precision::kBFloat16}) {
    check({2, 1, 120, 7, {1, 5, 7}, {}, {1, 3, 3}, {1, 1, 1}, {0, 1, 1}}, precision, true, 2);
    check({2, 1, 7, 120, {1, 5, 7}, {}, {1, 3, 3}, {1, 1, 1}, {0, 1, 1}}, precision, false, 2);
    check({9, 1, 2, 7, {1, 31, 33}, {}, {1, 3, 3}, {1, 2, 2}, {0, 1, 1}}, precision, false, 2);
    check({1, 1, 2, 3, {1, 1, 640}, {}, {1, 1, 600}}, precision, true, 1);
  }
}

TEST_P(Convolution, EnoughFiltersForAmx) {
  for (const Precision precision : kPrecisions) {
    check({2, 1, 21, 115, {1, 9, 11}, {}, {1, 3, 3}, {1, 1, 1}, {0, 1, 1}}, precision, true, 2);
    check({3, 1, 120, 110, {1, 7, 7}}, precision, false, 1, HUGE_VAL);
  }
}

TEST_P(Convolution, WeightGradientOfManyWindows) {
  check({3, 1, 6, 35, {1, 27, 26}, {}, {1, 3, 3}, {1, 1, 1}, {0, 1, 1}}, Precision::kBFloat16,
        false, 2);
  check({2, 2, 7, 32, {1, 1, 2070}, {}, {1, 1, 5}, {1, 1, 2}, {0, 0, 1}}, Precision::kFloat32,
        false, 1);
}

TEST_P(Convolution, InputGradientInSeveralBoxes) {
  check({1, 1, 1, 2, {1, 1, 270'000}, {}, {1, 1, 3}, {1, 1, 2}, {0, 0, 2}}, Precision::kFloat32,
        true, 1);
  check({1, 1, 1, 3, {1, 70, 90}, {}, {1, 5, 5}, {1, 2, 1}, {0, 2, 3}, {1, 2, 1}},
        Precision::kFloat16, true, 3);
  check({1, 2, 2, 4, {14, 13, 15}, {}, {3, 3, 3}, {1, 2, 1}, {1, 1, 1}}, Precision::kFloat32, false,
        4);
  check({3, 1, 70, 9, {1, 6, 5}, {}, {1, 3, 3}, {1, 1, 1}, {0, 1, 1}}, Precision::kBFloat16, true,
        4);
}

TEST_P(Convolution, NanReachesOnlyItsWindows) {
  for (const Precision precision : kPrecisions) {
    check({2, 1, 3, 7, {1, 7, 7}, {}, {1, 3, 3}, {1, 1, 1}, {0, 1, 1}}, precision, true, 1,
          std::nan(""));
  }
}

}  // namespace
}  // namespace foothill::kernels
