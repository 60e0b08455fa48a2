#include <map>

#include "kernels/gemm/matrix.h"
#include "kernels/qconv/conv.h"
#include "kernels/quantize/packed_scale.h"
#include "quant_reference.h"

namespace foothill::kernels {
namespace {

FOOTHILL_TEST_SUITE(QuantConv);

ConvAxis random_axis(Dice& dice, int64_t longest) {
  ConvAxis axis = {.kernel = dice.between(1, 4),
                   .stride = std::max<int64_t>(dice.between(0, 3), 1),
                   .padding = dice.between(0, 3),
                   .dilation = dice.between(1, 2)};
  const int64_t shortest = axis.dilation * (axis.kernel - 1) + 1 - 2 * axis.padding;
  axis.size = std::max(shortest, dice.between(1, longest));
  return axis;
}

QuantConvShape random_shape(Dice& dice) {
  const bool depthwise = dice.between(0, 3) == 0;
  return {.batch = dice.between(1, 3),
          .groups = dice.between(1, depthwise ? 19 : 2),
          .channels = depthwise ? 1 : dice.between(1, 21),
          .filters = dice.between(1, depthwise ? 3 : 19),
          .y = random_axis(dice, 9),
          .x = random_axis(dice, 40)};
}

int64_t output_size(const QuantConvShape& s) {
  return s.batch * s.groups * s.filters * s.output_plane();
}

int64_t filter_of(const QuantConvShape& s, int64_t output) {
  return output / s.output_plane() % (s.groups * s.filters);
}

// Float64 holds every sum in these tests exactly.
template <class T>
double reference_sum(const QuantConvShape& s, const T* x, const T* w, T padding, int64_t output) {
  const int64_t filter = filter_of(s, output);
  const int64_t image = output / s.output_plane() / (s.groups * s.filters);
  const int64_t top = output % s.output_plane() / s.x.outputs() * s.y.stride - s.y.padding;
  const int64_t left = output % s.x.outputs() * s.x.stride - s.x.padding;
  x += (image * s.groups + filter / s.filters) * s.channels * s.input_plane();
  w += filter * s.channels * s.taps();
  double sum = 0;
  for (int64_t c = 0; c < s.channels; ++c, x += s.input_plane()) {
    for (int64_t row = top; row < top + s.y.kernel * s.y.dilation; row += s.y.dilation) {
      for (int64_t at = left; at < left + s.x.kernel * s.x.dilation; at += s.x.dilation) {
        const bool inside = row >= 0 && row < s.y.size && at >= 0 && at < s.x.size;
        sum += *w++ * (inside ? x[row * s.x.size + at] : padding);
      }
    }
  }
  return sum;
}

struct Int8Case {
  QuantConvShape shape;
  std::vector<int8_t> x;
  std::vector<int8_t> w;
  int8_t padding;
  std::vector<int32_t> bias;
  std::vector<int64_t> scale;

  int32_t sum(int64_t output) const {
    const auto exact =
        static_cast<int64_t>(reference_sum(shape, x.data(), w.data(), padding, output));
    return static_cast<int32_t>(exact + (bias.empty() ? 0 : bias[filter_of(shape, output)]));
  }

  std::vector<int32_t> packed(const Threads& threads) const {
    std::vector<int32_t> words(packed_int8_conv_bytes(shape) / 4, -1);
    pack_int8_conv(shape, w.data(), words.data(), threads);
    return words;
  }

  std::vector<double> expected() const {
    std::vector<double> y(output_size(shape));
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const float value = static_cast<float>(sum(i)) * scale_of(scale[filter_of(shape, i)]);
      y[i] = rounded_to(Precision::kFloat16, value);
    }
    return y;
  }

  void check_with(const std::vector<int32_t>& weights, const std::vector<double>& exact,
                  const Threads& threads) const {
    Array y(Precision::kFloat16, output_size(shape));
    int8_conv({shape, x.data(), padding, weights.data(), data_or_null(bias), scale.data(),
               y.output().as<Float16>()},
              threads);
    for (int64_t i = 0; i < y.size(); ++i) ASSERT_EQ(y[i], exact[i]) << "output " << i;
  }

  void check(int64_t thread_count) const {
    const Threads threads = test_threads(thread_count);
    const std::vector<double> exact = expected();
    on_every_path([&] { check_with(packed(threads), exact, threads); });
  }
};

// With small values and a scale of one, float16 shows an error of a single unit.
Int8Case random_case(Dice& dice, const QuantConvShape& shape, bool small) {
  const int64_t bound = small ? 4 : 128;
  const int64_t filters = shape.groups * shape.filters;
  Int8Case test = {shape,
                   dice.integers<int8_t>(shape.input_size(), -bound, bound - 1),
                   dice.integers<int8_t>(shape.weight_size(), -bound, bound - 1),
                   static_cast<int8_t>(dice.between(-bound, bound - 1)),
                   dice.integers<int32_t>(dice.between(0, 1) * filters, -900, 900),
                   {}};
  for (const float scale : dice.reals(filters, -0.1F, 0.1F)) {
    test.scale.push_back(pack_scale(small ? 1 : scale, 5));
  }
  return test;
}

TEST_P(QuantConv, Int8IsExactOnRandomGeometry) {
  Dice dice(3);
  for (int trial = 0; trial < 150 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    random_case(dice, random_shape(dice), trial % 2 == 0).check(1 + trial % 5);
  }
}

// Wide kernels span several words, and far taps or wide padding leave a vector's reach.
TEST_P(QuantConv, Int8IsExactOnWideKernelsAndPadding) {
  Dice dice(5);
  const auto wide_axis = [&](int64_t longest) {
    ConvAxis axis = {.kernel = dice.between(1, 9),
                     .stride = dice.between(1, 4),
                     .padding = dice.between(0, 1) * dice.between(0, longest),
                     .dilation = std::max<int64_t>(dice.between(-20, 20), 1)};
    const int64_t shortest = axis.dilation * (axis.kernel - 1) + 1 - 2 * axis.padding;
    axis.size = std::max(shortest, dice.between(1, longest));
    return axis;
  };
  for (int trial = 0; trial < 120 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    QuantConvShape shape = {dice.between(1, 3), dice.between(1, 2), 1 + trial % 3 / 2,
                            dice.between(1, 3), wide_axis(6),       wide_axis(80)};
    if (trial % 4 == 0) std::swap(shape.y, shape.x);
    random_case(dice, shape, trial % 2 == 0).check(1 + trial % 3);
  }
}

// Channels then leave part of each word empty. Depthwise, the last word holds any number of taps.
TEST_P(QuantConv, Int8IsExactOnFewChannels) {
  Dice dice(13);
  for (int64_t channels = 1; channels <= 3; ++channels) {
    for (const int64_t taps : {2, 3, 4, 5, 8, 9, 23, 49}) {
      SCOPED_TRACE(testing::Message() << channels << " channels, " << taps << " taps");
      const ConvAxis x = {dice.between(taps, 130), taps, dice.between(1, 2), taps / 2};
      const QuantConvShape shape = {2, dice.between(1, 2), channels, dice.between(5, 20), {3}, x};
      for (const bool small : {false, true}) random_case(dice, shape, small).check(1 + small);
    }
  }
}

// On AMX, taps share rows of B where the channels fill whole tiles of 64.
TEST_P(QuantConv, Int8IsExactOnManyChannels) {
  Dice dice(8);
  for (int trial = 0; trial < 60 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const QuantConvShape shape = {.batch = dice.between(1, 3),
                                  .groups = 1 + (trial % 5 == 0),
                                  .channels = trial % 7 == 0 ? 128 : dice.between(60, 64),
                                  .filters = dice.between(1, trial % 6 == 0 ? 70 : 5),
                                  .y = random_axis(dice, 24),
                                  .x = random_axis(dice, 36)};
    random_case(dice, shape, trial % 2 == 0).check(1 + trial % 3);
  }
}

// Blocks of every width start anywhere in a row, and the last loads would pass the input's end.
TEST_P(QuantConv, Int8IsExactOnPointwiseKernels) {
  Dice dice(11);
  for (int trial = 0; trial < 200 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const int64_t longest = trial % 3 == 0 ? 70 : 15;
    const QuantConvShape shape = {.batch = dice.between(1, 4),
                                  .groups = 1 + (trial % 5 == 0),
                                  .channels = dice.between(2, trial % 3 == 0 ? 9 : 150),
                                  .filters = dice.between(1, trial % 7 == 0 ? 40 : 4),
                                  .y = {dice.between(1, 15), 1, trial % 4 < 2 ? 1 : trial % 3 + 1},
                                  .x = {dice.between(1, longest), 1, dice.between(1, 2)}};
    random_case(dice, shape, trial % 2 == 0).check(dice.between(1, 3));
  }
}

// Every micro-kernel width, with only a few pixels in its last vector.
TEST_P(QuantConv, Int8IsExactOnTailsOfN) {
  Dice dice(12);
  for (int64_t step = 0; step < 36 && !HasFailure(); ++step) {
    const int64_t width = step < 28 ? 8 * step + 1 : 16 * (step - 28) + 2 + step % 3;
    SCOPED_TRACE(width);
    const int64_t height = dice.between(1, 3);
    const QuantConvShape shape = {
        1,      dice.between(1, 2), dice.between(30, 140), dice.between(1, 20), {height, height},
        {width}};
    for (const bool small : {false, true}) random_case(dice, shape, small).check(1 + small);
  }
}

// Odd sizes leave half of a tile over, and tiles run on from row to row and from image to image.
TEST_P(QuantConv, Int8IsExactInWinogradTiles) {
  Dice dice(9);
  const auto axis = [&](int64_t longest) {
    const int64_t padding = dice.between(0, 4);
    return ConvAxis{dice.between(padding == 0 ? 3 : 1, longest), 3, 1, padding};
  };
  for (int trial = 0; trial < 60 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const QuantConvShape shape = {dice.between(1, 3),
                                  1 + (trial % 5 == 0),
                                  dice.between(16, 23),
                                  dice.between(1, 17),
                                  axis(9),
                                  axis(trial % 10 == 0 ? 300 : 20)};
    random_case(dice, shape, trial % 2 == 0).check(1 + trial % 3);
  }
}

TEST_P(QuantConv, Int8IsExactAcrossBlocksAndThreads) {
  Dice dice(4);
  const QuantConvShape shapes[] = {{2, 1, 8, 20, {30, 3, 1, 1}, {31, 3, 1, 1}},
                                   {1, 1, 300, 70, {7, 3, 1, 1}, {7, 3, 1, 1}},
                                   {1, 1, 300, 70, {7, 3, 1, 2, 2}, {7, 3, 1, 2, 2}},
                                   {1, 1, 64, 37, {14}, {14}},
                                   {3, 2, 130, 9, {15, 3, 2, 1}, {15, 3, 2, 1}},
                                   {9, 1, 70, 9, {4, 3, 2, 1}, {6, 3, 2, 1}},
                                   {3, 2, 7, 9, {13}, {23}},
                                   {2, 1, 5, 8, {8}, {16}},
                                   {2, 1, 6, 8, {40}, {40}},
                                   {2, 2, 101, 9, {16}, {48}},
                                   {1, 1, 5, 1030, {8}, {16}},
                                   {70, 2, 33, 9, {1}, {1}},
                                   {2, 20, 1, 1, {30, 3, 1, 1}, {31, 3, 1, 1}},
                                   {1, 2, 1, 2, {70, 3, 2, 1}, {150, 2, 1, 1}},
                                   {1, 3, 1, 1, {40, 33, 5, 1}, {40, 33}},
                                   {2, 1, 64, 3, {40, 3}, {41, 3}},
                                   {1, 1, 128, 2, {7, 3, 1, 1}, {900, 3, 1, 1}},
                                   {1, 1, 2048, 70, {4, 3, 1, 1}, {15, 3, 1, 1}},
                                   {2, 1, 17, 3, {3, 2}, {700, 2, 70, 1}},
                                   {1, 1, 0, 5, {3}, {3}}};
  for (const QuantConvShape& shape : shapes) {
    for (const int64_t threads : {1, 4}) random_case(dice, shape, threads == 1).check(threads);
  }
}

// The bias cancels the sum, so that the last unit of a huge one is seen. 3640 channels are the most
// for Winograd's tiles, and 16384 wrap.
TEST_P(QuantConv, Int8IsExactAtTheExtremes) {
  for (const int64_t channels : {1, 3640, 3641, 16384}) {
    for (const auto& [x, w] : {std::pair<int8_t, int8_t>{-128, -128}, {127, -128}, {127, 127}}) {
      const QuantConvShape shape = {1, 1, channels, 2, {2, 3, 1, 1}, {3, 3, 1, 1}};
      Int8Case test = {
          shape, std::vector(shape.input_size(), x),   std::vector(shape.weight_size(), w), x,
          {},    {pack_scale(1), pack_scale(0x1p-16F)}};
      test.bias = {static_cast<int32_t>(int64_t{7} - test.sum(0)), 0};
      test.check(2);
    }
  }
}

// Every mix of signs meets the largest products. Odd filters show the last unit of their first sum.
TEST_P(QuantConv, Int8IsExactOnMixedExtremes) {
  constexpr int8_t kExtremes[] = {-128, -128, -127, -1, 0, 1, 127, 127};
  Dice dice(7);
  const QuantConvShape shapes[] = {{1, 1, 4, 1100, {3}, {3}},
                                   {1, 1, 203, 1030, {1}, {70}},
                                   {2, 2, 15, 50, {5, 3, 1, 1}, {9, 3, 1, 1}},
                                   {2, 2, 23, 50, {5, 3, 1, 1}, {9, 3, 1, 1}}};
  for (const QuantConvShape& shape : shapes) {
    Int8Case test = random_case(dice, shape, false);
    for (auto* values : {&test.x, &test.w}) {
      for (int8_t& value : *values) value = kExtremes[dice.between(0, 7)];
    }
    test.bias.assign(test.scale.size(), 0);
    for (int64_t filter = 1; filter < std::ssize(test.bias); filter += 2) {
      test.bias[filter] = 7 - test.sum(filter * shape.output_plane());
      test.scale[filter] = pack_scale(1);
    }
    for (const int64_t threads : {1, 3}) test.check(threads);
  }
}

// The operator keeps one prepacked copy of a weight for each value of int8_conv_packing().
TEST_P(QuantConv, Int8WeightsServeEveryShapeWithTheSamePacking) {
  Dice dice(14);
  for (const int64_t channels : {1, 17}) {
    std::map<int64_t, std::vector<int32_t>> cache;
    const auto weight = dice.integers<int8_t>(channels * 2 * 3 * 9, -128, 127);
    for (const int64_t stride : {1, 2, 5}) {
      for (const int64_t size : {3, 20}) {
        const ConvAxis axis = {size, 3, stride, 1};
        Int8Case test = random_case(dice, {2, 2, channels, 3, axis, axis}, false);
        test.w = weight;
        on_every_path([&] {
          const auto [kept, is_new] = cache.try_emplace(int8_conv_packing(test.shape));
          if (is_new) kept->second = test.packed({});
          test.check_with(kept->second, test.expected(), {});
        });
      }
    }
  }
}

// Multiples of 1/8 up to 2, whose products float32 sums exactly in any order.
std::vector<uint8_t> coarse_codes(Dice& dice, Code format, int64_t count,
                                  std::vector<float>& values) {
  values = dice.integers<float>(count, -16, 16);
  for (float& value : values) value /= 8;
  std::vector<uint8_t> codes(count);
  encode({values.data()}, {codes.data(), format}, count);
  return codes;
}

TEST_P(QuantConv, Float8IsExactWhereItsSumsAre) {
  Dice dice(6);
  const QuantConvShape deep = {2, 2, 131, 13, {9, 3, 1, 1}, {8, 3, 1, 1}};
  const QuantConvShape chosen[] = {
      deep,
      deep,
      // Two of these images are decoded at once, and then the third.
      {3, 2, 1, 4, {600, 2, 1, 0, 597}, {700, 2, 1, 1, 690}},
      // These are decoded in bands. In the second, some bands are all padding.
      {2, 2, 2, 2, {301, 3, 2, 2, 3}, {2000, 2, 63}},
      {1, 1, 2, 2, {5, 2, 1, 9}, {220000, 1, 6300}},
      // The same two cases for the depthwise kernel.
      {3, 50, 1, 2, {128, 2, 4, 1}, {130, 1, 4}},
      {1, 3, 1, 2, {9, 2, 4, 8}, {80000, 1, 4}}};
  for (int trial = 0; trial < 80; ++trial) {
    SCOPED_TRACE(trial);
    const QuantConvShape shape = trial < std::ssize(chosen) ? chosen[trial] : random_shape(dice);
    const Code format = trial % 2 == 0 ? Code::kHiFloat8 : Code::kE4M3;
    const Threads threads = test_threads(1 + trial % 5);
    std::vector<float> x;
    std::vector<float> w;
    const auto x_codes = coarse_codes(dice, format, shape.input_size(), x);
    const auto w_codes = coarse_codes(dice, format, shape.weight_size(), w);
    const auto bias = dice.reals(dice.between(0, 1) * shape.groups * shape.filters, -5, 5);
    std::vector<int64_t> scale(shape.groups * shape.filters);
    for (int64_t& word : scale) word = pack_scale(dice.reals(1, -2, 2)[0]);
    std::vector<float> packed(packed_float8_conv_bytes(shape) / 4, NAN);
    pack_float8_conv(shape, {w_codes.data(), format}, packed.data(), threads);

    std::vector<float> expected(output_size(shape));
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      const int64_t filter = filter_of(shape, i);
      const auto sum = static_cast<float>(reference_sum(shape, x.data(), w.data(), 0.0F, i));
      expected[i] = (sum + (bias.empty() ? 0 : bias[filter])) * scale_of(scale[filter]);
    }
    const Precision precision = kPrecisions[trial % 3];
    on_every_path([&] {
      Array y(precision, output_size(shape));
      std::vector<uint8_t> y_codes(y.size());
      Float8Conv conv = {shape,         {x_codes.data(), format},
                         packed.data(), data_or_null(bias),
                         scale.data(),  y.output()};
      float8_conv(conv, threads);
      conv.hifloat8_output = y_codes.data();
      float8_conv(conv, threads);
      for (int64_t i = 0; i < y.size(); ++i) {
        ASSERT_EQ(y[i], rounded_to(precision, expected[i])) << "output " << i;
        ASSERT_EQ(value_of(Code::kHiFloat8, y_codes[i]), nearest_hifloat8(expected[i]));
      }
    });
  }
}

// Such a result is written past the caches where its runs are whole lines, as in the first shape.
TEST_P(QuantConv, Float8IsExactOnALargeResult) {
  Dice dice(10);
  for (const int64_t width : {528, 531}) {
    const QuantConvShape shape = {2, 1, 2, 8, {513}, {width}};
    std::vector<float> x;
    std::vector<float> w;
    const auto x_codes = coarse_codes(dice, Code::kHiFloat8, shape.input_size(), x);
    const auto w_codes = coarse_codes(dice, Code::kHiFloat8, shape.weight_size(), w);
    const std::vector scale(shape.filters, pack_scale(1));
    std::vector<float> packed(packed_float8_conv_bytes(shape) / 4);
    pack_float8_conv(shape, {w_codes.data(), Code::kHiFloat8}, packed.data());
    const AlignedFloats y = allocate_floats(output_size(shape));
    float8_conv(
        {shape, {x_codes.data(), Code::kHiFloat8}, packed.data(), nullptr, scale.data(), {y.get()}},
        test_threads(2));
    for (int64_t i = 0; i < output_size(shape); ++i) {
      ASSERT_EQ(y[i], reference_sum(shape, x.data(), w.data(), 0.0F, i)) << "output " << i;
    }
  }
}

TEST(PackedScale, MatchesPublishedValues) {
  EXPECT_EQ(pack_scale(1), 70369809530880);
  EXPECT_EQ(pack_scale(0.1F), 70369781006336);
  EXPECT_EQ(pack_scale(-0.5F), 70371948625920);
  EXPECT_EQ(pack_scale(1, -1), 140601114755072);
  EXPECT_EQ(scale_of(70507248869376), 1.0458984375);
  EXPECT_EQ(offset_of(70507248869376), 1);
  EXPECT_EQ(offset_of(pack_scale(1, -1000)), -256);
}

}  // namespace
}  // namespace foothill::kernels
