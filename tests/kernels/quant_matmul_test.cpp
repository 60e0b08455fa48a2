#include "kernels/qgemm/matmul.h"
#include "quant_reference.h"

namespace foothill::kernels {
namespace {

FOOTHILL_TEST_SUITE(QuantMatmul);

// The values of a code matrix, as [k][n].
std::vector<double> values_of(const CodeMatrix& b, const std::vector<uint8_t>& bytes) {
  std::vector<double> values(b.k * b.n);
  for (int64_t i = 0; i < b.k * b.n; ++i) {
    const int64_t at = b.transposed ? i % b.n * b.k + i / b.n : i;
    values[i] = value_of(b.codes.code, code_at(bytes, b.codes.code, at));
  }
  return values;
}

std::vector<int32_t> packed(const CodeMatrix& b, const Threads& threads) {
  std::vector<int32_t> words(divide_up(packed_int8_matrix_bytes(b.k, b.n), 4), -1);
  pack_int8_matrix(b, words.data(), threads);
  return words;
}

std::vector<int32_t> sums_of(Int8Matmul job, const Threads& threads) {
  std::vector<int32_t> sums(job.m * job.n);
  job.integer_output = {reinterpret_cast<uint8_t*>(sums.data()), Code::kInt32};
  int8_matmul(job, threads);
  return sums;
}

TEST_P(QuantMatmul, Int8IsExactInEveryOutputType) {
  Dice dice(5);
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    const Threads threads = test_threads(1 + trial % 4);
    const Code format = trial % 3 == 0 ? Code::kInt4 : Code::kInt8;
    const int64_t unit = 8 / bits_of(format);
    const int64_t m = trial == 1 ? 110 : dice.between(1, trial % 5 == 0 ? 70 : 20);
    const int64_t k = trial == 1 ? 8000 : unit * dice.between(1, 90);
    const int64_t n = trial == 1 ? 5 : unit * dice.between(1, trial % 7 == 0 ? 500 : 60);
    const auto a = dice.integers<int8_t>(m * k, -128, 127);
    const auto bytes = dice.integers<uint8_t>(k * n / unit, 0, 255);
    const CodeMatrix b = {{bytes.data(), format}, k, n, dice.between(0, 1) == 0};
    const auto words = packed(b, threads);
    const auto bias = dice.integers<int32_t>(dice.between(0, 1) * n, -9999, 9999);
    const auto scale = dice.reals(n, -0.002F, 0.002F);
    const auto row_scale = dice.reals(dice.between(0, 1) * m, 0.5F, 2);
    const auto addend = dice.reals(dice.between(0, 1) * n, -20, 20);
    const Int8Matmul job = {m,
                            k,
                            n,
                            a.data(),
                            words.data(),
                            data_or_null(bias),
                            scale.data(),
                            data_or_null(row_scale),
                            data_or_null(addend),
                            {},
                            {}};
    const Precision precision = kPrecisions[dice.between(0, 2)];

    const auto w = values_of(b, bytes);
    std::vector<double> exact(m * n);
    for (int64_t i = 0; i < m * n; ++i) {
      exact[i] = bias.empty() ? 0 : bias[i % n];
      for (int64_t j = 0; j < k; ++j) exact[i] += a[i / n * k + j] * w[j * n + i % n];
    }
    on_every_path([&] {
      const auto sums = sums_of(job, threads);
      std::vector<uint8_t> codes(m * n);
      Int8Matmul requantised = job;
      requantised.integer_output = {codes.data(), Code::kInt8};
      int8_matmul(requantised, threads);
      Array y(precision, m * n);
      Int8Matmul dequantised = job;
      dequantised.output = y.output();
      int8_matmul(dequantised, threads);
      for (int64_t i = 0; i < m * n; ++i) {
        ASSERT_EQ(sums[i], exact[i]);
        float value = static_cast<float>(exact[i]) * scale[i % n];
        if (!row_scale.empty()) value *= row_scale[i / n];
        if (!addend.empty()) value += addend[i % n];
        ASSERT_EQ(y[i], rounded_to(precision, value));
        ASSERT_EQ(value_of(Code::kInt8, codes[i]), nearest_in(Code::kInt8, value));
      }
    });
  }
}

TEST_P(QuantMatmul, Int8IsExactAtTheExtremes) {
  constexpr int64_t kK = 65535;
  for (const int8_t x : std::array<int8_t, 2>{-128, 127}) {
    for (const int8_t w : std::array<int8_t, 2>{-128, 127}) {
      const std::vector<int8_t> a(5 * kK, x);
      const std::vector<uint8_t> b(3 * kK, w);
      const auto words = packed({{b.data(), Code::kInt8}, kK, 3}, {});
      Int8Matmul job;
      job.m = 5;
      job.k = kK;
      job.n = 3;
      job.a = a.data();
      job.packed_b = words.data();
      const std::vector<int32_t> exact(15, static_cast<int32_t>(kK * x * w));
      on_every_path([&] { EXPECT_EQ(sums_of(job, {}), exact); });
    }
  }
}

TEST_P(QuantMatmul, WeightOnlyMatchesFloat64) {
  Dice dice(7);
  for (int trial = 0; trial < 48; ++trial) {
    SCOPED_TRACE(trial);
    const Threads threads = test_threads(1 + trial % 5);
    const Code format =
        std::array{Code::kInt8, Code::kInt4, Code::kHiFloat8, Code::kE2M1}[trial % 4];
    const Precision precision = kPrecisions[trial % 3];
    const int64_t m = dice.between(1, 14);
    const int64_t k = 2 * dice.between(1, trial % 7 == 0 ? 700 : 60);
    const int64_t n = 2 * dice.between(1, 80);
    const int64_t group_size = dice.between(0, 1) == 0 ? k : 32;
    const Array x = dice.array(precision, m * k, 1);
    const Array scale = dice.array(precision, divide_up(k, group_size) * n, 0.1F);
    const Array offset = dice.array(precision, dice.between(0, 1) * scale.size(), 3);
    const Array bias = dice.array(precision, dice.between(0, 1) * n, 3);
    const auto bytes = dice.integers<uint8_t>(k * n * bits_of(format) / 8, 0,
                                              format == Code::kHiFloat8 ? 0x5F : 0xFF);
    const CodeMatrix b = {{bytes.data(), format}, k, n, dice.between(0, 1) == 0};
    std::vector<uint8_t> panels(packed_weight_only_bytes(k, n));
    pack_weight_only(b, panels.data(), threads);
    Array y(precision, m * n);
    weight_only_matmul({m,
                        k,
                        n,
                        {x.input(), k},
                        panels.data(),
                        format,
                        group_size,
                        scale.input(),
                        offset.input(),
                        bias.input(),
                        y.output()},
                       threads);

    auto w = values_of(b, bytes);
    for (int64_t i = 0; i < k * n; ++i) {
      const int64_t at = i / n / group_size * n + i % n;
      w[i] = (w[i] + (offset.size() == 0 ? 0 : offset[at])) * scale[at];
    }
    for (int64_t i = 0; i < m * n; ++i) {
      double sum = bias.size() == 0 ? 0 : bias[i % n];
      double magnitude = std::abs(sum);
      for (int64_t j = 0; j < k; ++j) {
        const double product = x[i / n * k + j] * w[j * n + i % n];
        sum += product;
        magnitude += std::abs(product);
      }
      ASSERT_TRUE(close(y[i], sum, std::abs(sum) * rounding_error(precision) + 1e-6 * magnitude));
    }
  }
}

}  // namespace
}  // namespace foothill::kernels
