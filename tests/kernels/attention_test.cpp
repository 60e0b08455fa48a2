#include "kernels/attention/attention.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "harness.h"
#include "kernels/attention/decode.h"
#include "kernels/attention/softmax.h"

namespace foothill::kernels {
namespace {

FOOTHILL_TEST_SUITE(FlashAttention);

// [batch, rows, heads, columns], as a transformer lays it out.
struct Tensor {
  int64_t heads;
  int64_t rows;
  int64_t columns;
  Array array;
  std::vector<double> values;

  Tensor(Precision precision, int64_t batch, int64_t heads, int64_t rows, int64_t columns)
      : heads(heads),
        rows(rows),
        columns(columns),
        array(precision, batch * heads * rows * columns),
        values(array.size()) {}

  void set(int64_t i, double value) {
    array.set(i, value);
    values[i] = array[i];
  }
  double* row(int64_t batch, int64_t head, int64_t index) {
    return &values[((batch * rows + index) * heads + head) * columns];
  }
  template <class Void>
  Heads<Void> view(Buffer<Void> data) const {
    return {{data, heads * columns, 1, rows * heads * columns}, columns};
  }
  InputHeads input() const { return view(array.input()); }
  OutputHeads output() { return view(array.output()); }
  OutputHeads fresh_output() {
    array = Array(array.input().precision, array.size());
    return output();
  }

  // The kernel wrote `array`, and the reference `values`.
  void verify(const char* name) const {
    for (int64_t i = 0; i < array.size(); ++i) {
      const double rounding = std::abs(values[i]) * rounding_error(array.input().precision);
      ASSERT_TRUE(close(array[i], values[i], rounding + 2e-5)) << name << " at " << i;
    }
  }
};

struct Case {
  int64_t batch, heads, key_heads, queries, keys, features;
  bool causal;
  bool masked;
};

double dot(const double* a, const double* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

void add_scaled(double* to, double factor, const double* from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
}

void check(const Case& c, Precision precision, int64_t threads) {
  const Tensor like_query(precision, c.batch, c.heads, c.queries, c.features);
  const Tensor like_key(precision, c.batch, c.key_heads, c.keys, c.features);
  Tensor q = like_query, dy = like_query, y = like_query, dq = like_query;
  Tensor k = like_key, v = like_key, dk = like_key, dv = like_key;
  Tensor mask(precision, c.batch, c.heads, c.queries, c.keys);
  Tensor log_sum_exp(Precision::kFloat32, c.batch, c.heads, c.queries, 1);
  Tensor exact_y(Precision::kFloat32, c.batch, c.heads, c.queries, c.features);

  std::mt19937 random(c.keys);
  std::normal_distribution<double> normal;
  for (Tensor* t : {&q, &k, &v, &dy}) {
    for (int64_t i = 0; i < t->array.size(); ++i) t->set(i, normal(random));
  }
  // The first query sees nothing, and the second nothing until after a whole tile of keys.
  for (int64_t i = 0; i < mask.array.size() && c.masked; ++i) {
    mask.set(
        i, i < c.keys + (c.keys > 520 ? 520 : 0) || random() % 4 == 0 ? -HUGE_VAL : normal(random));
  }

  const float scale = 0.3F;
  for (int64_t job = 0; job < c.batch * c.heads * c.queries; ++job) {
    const int64_t n = job / c.queries / c.heads, h = job / c.queries % c.heads, i = job % c.queries;
    const int64_t kh = h / (c.heads / c.key_heads);
    std::vector<double> p(c.causal ? std::min(i + 1, c.keys) : c.keys);
    double sum = 0;
    for (int64_t j = 0; j < std::ssize(p); ++j) {
      p[j] =
          std::exp(scale * dot(q.row(n, h, i), k.row(n, kh, j), c.features) + mask.row(n, h, i)[j]);
      sum += p[j];
    }
    if (sum == 0) continue;
    *log_sum_exp.row(n, h, i) = std::log(sum);
    for (int64_t j = 0; j < std::ssize(p); ++j) {
      add_scaled(y.row(n, h, i), p[j] /= sum, v.row(n, kh, j), c.features);
    }
    const double mean = dot(dy.row(n, h, i), y.row(n, h, i), c.features);
    for (int64_t j = 0; j < std::ssize(p); ++j) {
      const double ds = scale * p[j] * (dot(dy.row(n, h, i), v.row(n, kh, j), c.features) - mean);
      add_scaled(dv.row(n, kh, j), p[j], dy.row(n, h, i), c.features);
      add_scaled(dk.row(n, kh, j), ds, q.row(n, h, i), c.features);
      add_scaled(dq.row(n, h, i), ds, k.row(n, kh, j), c.features);
    }
  }
  for (int64_t i = 0; i < y.array.size(); ++i) exact_y.set(i, y.values[i]);

  const Sequence sequence{c.queries, c.keys, 0, 0, c.causal ? Band{.high = 0} : Band{}};
  const Attention attention{
      c.heads,   c.key_heads, c.features,  c.features, std::vector(c.batch, sequence),
      q.input(), {k.input()}, {v.input()}, scale,      {c.masked ? mask.input() : InputHeads{}}};
  const auto log_of = [&](const Row& row) {
    return log_sum_exp.output().from(row.sequence, row.head, row.query).data.as<float>();
  };
  const auto save = [&](const Row& row, RowSoftmax softmax) {
    *log_of(row) = softmax.sum == 0 ? 0 : softmax.largest + std::log(softmax.sum);
  };
  const auto saved = [&](const Row& row) { return RowSoftmax{*log_of(row), 1}; };
  on_every_path([&] {
    log_sum_exp.fresh_output();
    attend(attention, y.fresh_output(), save, test_threads(threads));
    y.verify("output");
    log_sum_exp.verify("log_sum_exp");
  });
  on_every_path([&] {
    attend_backward(attention,
                    {exact_y.input(), saved, dy.input(), dq.fresh_output(), dk.fresh_output(),
                     dv.fresh_output()},
                    test_threads(threads));
    dq.verify("grad_query");
    dk.verify("grad_key");
    dv.verify("grad_value");
  });
}

TEST_P(FlashAttention, SmallShapes) {
  for (const Precision precision : kPrecisions) {
    for (const bool causal : {false, true}) {
      for (const bool masked : {false, true}) {
        check({2, 4, 2, 7, 19, 16, causal, masked}, precision, 1);
        check({1, 2, 2, 21, 5, 19, causal, masked}, precision, 2);
        check({2, 3, 1, 1, 70, 32, causal, masked}, precision, 2);
        check({1, 1, 1, 1, 1, 1, causal, masked}, precision, 1);
      }
    }
  }
}

TEST_P(FlashAttention, SeveralTiles) {
  check({1, 2, 2, 100, 530, 8, false, true}, Precision::kBFloat16, 3);
  check({1, 1, 1, 590, 560, 4, true, false}, Precision::kFloat32, 2);
}

// Blocks of 5 tokens, stored in reverse, put runs at every alignment. The window starts within one.
TEST_P(FlashAttention, PagesGiveWhatTheWholeCacheGives) {
  constexpr int64_t kKeyHeads = 3, kKeys = 530, kBlock = 5, kFeatures = 19;
  Tensor whole(Precision::kBFloat16, 1, kKeyHeads, kKeys, kFeatures);
  Tensor paged(Precision::kBFloat16, kKeys / kBlock, kKeyHeads, kBlock, kFeatures);
  std::vector<int32_t> table(kKeys / kBlock);
  std::iota(table.rbegin(), table.rend(), 0);
  constexpr int64_t kInBlock = kBlock * kKeyHeads * kFeatures;
  for (int64_t i = 0; i < whole.array.size(); ++i) {
    whole.set(i, std::sin(i));
    paged.set(table[i / kInBlock] * kInBlock + i % kInBlock, std::sin(i));
  }
  for (const int64_t group : {1, 7, 12}) {
    Tensor q(Precision::kFloat32, 1, kKeyHeads * group, 1, kFeatures);
    Tensor y = q, expected = q;
    for (int64_t i = 0; i < q.array.size(); ++i) q.set(i, std::cos(i));
    Attention a{kKeyHeads * group,
                kKeyHeads,
                kFeatures,
                kFeatures,
                {{1, kKeys, 0, 0, {.low = 3}}},
                q.input(),
                {whole.input()},
                {whole.input()},
                0.3F};
    attend(a, expected.output(), {});
    for (int64_t i = 0; i < y.array.size(); ++i) y.values[i] = expected.array[i];
    a.key = a.value = {paged.input()};
    a.pages = {table.data(), std::ssize(table), kBlock};
    on_every_path([&] {
      attend(a, y.fresh_output(), {}, test_threads(2));
      y.verify("output");
    });
  }
}

TEST_P(FlashAttention, AnyFlagButZeroExcludes) {
  std::vector<uint8_t> flags(37);
  for (size_t i = 0; i < flags.size(); ++i) flags[i] = i % 3 == 0 ? 0 : 255 - 6 * i;
  std::vector<float> scores(flags.size(), 1);
  exclude_scores(flags.data(), scores.data(), std::ssize(flags));
  for (size_t i = 0; i < flags.size(); ++i) EXPECT_EQ(scores[i], i % 3 == 0 ? 1 : -HUGE_VALF) << i;
}

TEST_P(FlashAttention, DropoutDependsOnNeitherTilesNorVectors) {
  constexpr int64_t kCount = 4096;
  constexpr uint64_t kStream = 0x0123456789ABCDEF;
  std::vector<float> together(kCount, 1);
  drop_at_random(kStream, 0, 0.25F, together.data(), kCount);
  EXPECT_NEAR(std::ranges::count(together, 4.0F), kCount * 0.25, 100);

  cap_isa(available_isas().back());
  for (int64_t i = 0; i < kCount; ++i) {
    std::vector<float> alone(kMaxLanes, 1);
    drop_at_random(kStream, i, 0.25F, alone.data(), 1);
    ASSERT_EQ(alone[0], together[i]) << i;
  }
}

TEST_P(FlashAttention, DecodesEveryInt8) {
  constexpr int64_t kRows = 7;
  constexpr int64_t kColumns = 37;
  constexpr int64_t kStride = kColumns + kMaxLanes;
  std::vector<uint8_t> codes(kRows * kColumns);
  std::vector<float> scales(kColumns), offsets(kColumns), decoded(kRows * kStride);
  std::iota(codes.begin(), codes.end(), 0);
  std::iota(scales.begin(), scales.end(), 0.5F);
  std::iota(offsets.begin(), offsets.end(), -9.0F);
  const auto by_column = [](const std::vector<float>& values) {
    InputHeads heads = {};
    heads.matrices.data = {values.data()};
    heads.matrices.row_stride = 0;
    heads.matrices.column_stride = 1;
    return heads;
  };
  const Cache cache{.codes = {codes.data(), 0, 0, kColumns},
                    .scaling = {by_column(scales), by_column(offsets)}};
  decode_rows({cache, {}, {}, kRows, kColumns}, decoded.data(), kStride);
  for (size_t i = 0; i < codes.size(); ++i) {
    const double code = static_cast<int8_t>(codes[i]);
    EXPECT_EQ(decoded[i / kColumns * kStride + i % kColumns],
              (code + offsets[i % kColumns]) * scales[i % kColumns])
        << i;
  }
}

}  // namespace
}  // namespace foothill::kernels
