#include "kernels/quantize/quantize.h"
#include "quant_reference.h"

namespace foothill::kernels {
namespace {

FOOTHILL_TEST_SUITE(QuantCodes);

constexpr Code kFormats[] = {Code::kInt8, Code::kUInt8, Code::kHiFloat8, Code::kE4M3,
                             Code::kE5M2, Code::kInt4,  Code::kE2M1,     Code::kE1M2};

void expect_nearest(const Array& from, Code format) {
  std::vector<uint8_t> codes(from.size() * bits_of(format) / 8);
  encode(from.input(), {codes.data(), format}, from.size(), test_threads(3));
  for (int64_t i = 0; i < from.size(); ++i) {
    ASSERT_TRUE(close(value_of(format, code_at(codes, format, i)), nearest_in(format, from[i]), 0))
        << "format " << static_cast<int>(format) << " from " << from[i];
  }
}

TEST_P(QuantCodes, DecodesEveryCode) {
  std::vector<uint8_t> bytes(256);
  for (int i = 0; i < 256; ++i) bytes[i] = i;
  for (const Code format : kFormats) {
    for (const Precision precision : kPrecisions) {
      Array values(precision, int64_t{256} * 8 / bits_of(format));
      decode({bytes.data(), format}, values.output(), values.size());
      for (int64_t i = 0; i < values.size(); ++i) {
        ASSERT_TRUE(close(values[i], value_of(format, code_at(bytes, format, i)), 0)) << i;
      }
    }
  }
}

// What does not fill a vector of bytes has a decoder of its own.
TEST_P(QuantCodes, DecodesEveryHiFloat8CodeAlone) {
  for (int code = 0; code < 256; ++code) {
    const auto byte = static_cast<uint8_t>(code);
    float value = 0;
    decode({&byte, Code::kHiFloat8}, {&value}, 1);
    ASSERT_TRUE(close(value, value_of(Code::kHiFloat8, code), 0)) << code;
  }
}

TEST_P(QuantCodes, HiFloat8MatchesPublishedExamples) {
  const std::vector<float> values = {1.0625F, 0.3F,  -0.3F, 15.5F,    18,         100,   240, 1000,
                                     40959,   40960, -1e9F, 0x1p-23F, 0x1.8p-16F, -0.0F, NAN};
  const std::vector<uint8_t> expected = {0x09, 0x32, 0xB2, 0x40, 0x41, 0x4A, 0x60, 0x64,
                                         0x6E, 0x6F, 0xEF, 0x01, 0x7E, 0x00, 0x80};
  std::vector<uint8_t> codes(values.size());
  encode({values.data()}, {codes.data(), Code::kHiFloat8}, std::ssize(values));
  EXPECT_EQ(codes, expected);
}

TEST_P(QuantCodes, EncodesEveryHalfPrecisionValue) {
  for (const Precision precision : {Precision::kFloat16, Precision::kBFloat16}) {
    Array all(precision, 1 << 16);
    for (int64_t i = 0; i < all.size(); ++i) all.output().as<uint16_t>()[i] = i;
    for (const Code format : kFormats) expect_nearest(all, format);
  }
}

TEST_P(QuantCodes, EncodesBothSidesOfEveryMidpoint) {
  for (const Code format : kFormats) {
    std::vector<double> values = {-49152, 49152};
    for (int code = 0; code < 1 << bits_of(format); ++code) {
      if (std::isfinite(value_of(format, code))) values.push_back(value_of(format, code));
    }
    std::ranges::sort(values);
    Array probes(Precision::kFloat32, 4 * (std::ssize(values) - 1));
    for (int64_t i = 0; i + 1 < std::ssize(values); ++i) {
      const auto midpoint = static_cast<float>((values[i] + values[i + 1]) / 2);
      probes.set(4 * i, values[i]);
      probes.set(4 * i + 1, std::nextafter(midpoint, -HUGE_VALF));
      probes.set(4 * i + 2, midpoint);
      probes.set(4 * i + 3, std::nextafter(midpoint, HUGE_VALF));
    }
    expect_nearest(probes, format);
  }
}

TEST_P(QuantCodes, KeepsNaNWhosePayloadIsInTheLowestBit) {
  const std::vector<uint32_t> bits = {0x7F800001, 0xFF800001, 0x7F800000};
  std::vector<uint8_t> codes(3);
  encode({bits.data()}, {codes.data(), Code::kHiFloat8}, 3);
  EXPECT_EQ(codes, (std::vector<uint8_t>{0x80, 0x80, 0x6F}));
}

TEST_P(QuantCodes, Int32Saturates) {
  const std::vector<float> values = {2.5F, -3.5F, 0x1p31F, -1e20F, NAN, 0x1.FFFFFEp30F};
  std::vector<int32_t> codes(values.size());
  encode({values.data()}, {reinterpret_cast<uint8_t*>(codes.data()), Code::kInt32}, 6);
  EXPECT_EQ(codes, (std::vector<int32_t>{2, -4, INT32_MAX, INT32_MIN, 0, 0x7FFFFF80}));
}

double saturated(Code format, float x) {
  return nearest_in(format, std::clamp(x, lowest(format), largest(format)));
}

TEST_P(QuantCodes, QuantizesAndDequantizesAlongAnyAxis) {
  Dice dice(1);
  for (int trial = 0; trial < 96; ++trial) {
    const Code format = kFormats[trial % 8];
    const Precision precision = kPrecisions[trial % 3];
    const int64_t channels = trial % 5 == 0 ? 1 : dice.between(1, 70);
    const int64_t inner = dice.between(0, 1) == 0 ? 1 : dice.between(1, 40);
    const int64_t count = 2 * channels * inner * dice.between(0, 20);
    const Array x = dice.array(precision, count, 100);
    const auto scale = dice.reals(channels, 0.001F, 2);
    const auto offset = dice.reals(dice.between(0, 1) * channels, -9, 9);
    const ChannelScales scales = {scale.data(), data_or_null(offset), channels, inner};
    const Scaling scaling = dice.between(0, 1) == 0 ? Scaling::kDivide : Scaling::kMultiply;
    std::vector<uint8_t> codes(count * bits_of(format) / 8);
    Array back(precision, count);
    quantize(x.input(), scales, scaling, {codes.data(), format}, count, test_threads(3));
    dequantize({codes.data(), format}, scales, back.output(), count, test_threads(2));
    for (int64_t i = 0; i < count; ++i) {
      const float s = scale[i / inner % channels];
      const float shift = offset.empty() ? 0 : offset[i / inner % channels];
      const auto scaled = static_cast<float>(scaling == Scaling::kDivide ? x[i] / s : x[i] * s);
      const auto q = static_cast<float>(value_of(format, code_at(codes, format, i)));
      ASSERT_EQ(q, saturated(format, scaled + shift)) << "trial " << trial;
      ASSERT_EQ(back[i], rounded_to(precision, (q + shift) * s)) << "trial " << trial;
    }
  }
}

TEST_P(QuantCodes, FindsEachRowsScale) {
  Dice dice(2);
  for (int trial = 0; trial < 60; ++trial) {
    const Code format = std::array{Code::kInt8, Code::kInt4, Code::kHiFloat8}[trial % 3];
    const int64_t rows = dice.between(1, 24);
    const int64_t columns = 2 * dice.between(1, trial % 5 == 0 ? 1200 : 30);
    const Array x = dice.array(Precision::kFloat16, rows * columns, 50);
    const auto smooth = dice.reals(dice.between(0, 1) * columns, 0.5F, 2);
    const bool symmetric = trial % 2 == 0;
    std::vector<float> scale(rows);
    std::vector<float> offset(rows);
    std::vector<uint8_t> codes(x.size() * bits_of(format) / 8);
    quantize_rows(x.input(),
                  {rows, columns, data_or_null(smooth), lowest(format), largest(format),
                   scale.data(), symmetric ? nullptr : offset.data()},
                  {codes.data(), format}, test_threads(3));
    for (int64_t row = 0; row < rows; ++row) {
      std::vector<float> z(columns);
      for (int64_t i = 0; i < columns; ++i) {
        z[i] = static_cast<float>(x[row * columns + i] * (smooth.empty() ? 1 : smooth[i]));
      }
      const auto [low, high] = std::ranges::minmax(z);
      ASSERT_EQ(scale[row], symmetric ? std::max(-low, high) / largest(format)
                                      : (high - low) / (largest(format) - lowest(format)));
      ASSERT_EQ(offset[row], symmetric ? 0 : largest(format) - high / scale[row]);
      for (int64_t i = 0; i < columns; ++i) {
        ASSERT_EQ(value_of(format, code_at(codes, format, row * columns + i)),
                  saturated(format, z[i] / scale[row] + offset[row]));
      }
    }
  }
}

TEST_P(QuantCodes, RowsOfZerosConstantsAndNaN) {
  const std::vector<float> x = {0, 0, 255, 255, 1, NAN};
  std::vector<float> scale(3);
  std::vector<float> offset(3);
  std::vector<uint8_t> codes(6);
  quantize_rows({x.data()}, {3, 2, nullptr, -128, 127, scale.data(), offset.data()},
                {codes.data(), Code::kInt8});
  EXPECT_EQ(codes, (std::vector<uint8_t>{0, 0, 127, 127, 0, 0}));
  EXPECT_EQ(scale[0], 0);
  EXPECT_EQ(offset[0], 0);
  EXPECT_EQ((127 - offset[1]) * scale[1], 255);
  EXPECT_TRUE(std::isnan(scale[2]));
}

}  // namespace
}  // namespace foothill::kernels
