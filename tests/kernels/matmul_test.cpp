#include "kernels/gemm/matmul.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cfloat>
#include <cstring>
#include <random>

#include "harness.h"

namespace foothill::kernels {
namespace {

FOOTHILL_TEST_SUITE(Matmul);

constexpr Precision kF32 = Precision::kFloat32;
constexpr Precision kBF16 = Precision::kBFloat16;

enum Layout { kRowMajor, kColumnMajor, kPaddedRows, kScattered, kOneMatrix, kOneRow, kOneColumn };
constexpr int kOutputLayouts = 4;
constexpr int kInputLayouts = 7;

// Random matrices. The gaps between their elements are NaN, so reading one spoils a result.
class Matrices {
 public:
  Matrices(Precision precision, int64_t batch, int64_t rows, int64_t columns,
           int layout = kRowMajor)
      : rows_(rows), columns_(columns), array_(precision, 0) {
    const int64_t size = rows * columns;
    const std::array<int64_t, 3> strides[] = {{columns, 1, size},
                                              {1, rows, size},
                                              {columns + 3, 1, rows * (columns + 3) + 1},
                                              {2, 2 * rows + 1, (2 * rows + 1) * columns},
                                              {columns, 1, 0},
                                              {0, 1, columns},
                                              {1, 0, rows}};
    strides_ = strides[layout];
    if (batch * size == 0) return;
    array_ = Array(precision, offset(batch - 1, rows - 1, columns - 1) + 1);
    values_.resize(array_.size());
    std::minstd_rand random(size + layout + 1);
    std::uniform_real_distribution<double> uniform(-1, 1);
    for (int64_t i = 0; i < batch * size; ++i) {
      set(i / size, i % size / columns, i % columns, uniform(random));
    }
  }

  InputMatrix input() const { return {array_.input(), strides_[0], strides_[1], strides_[2]}; }
  OutputMatrix output() { return {array_.output(), strides_[0], strides_[1], strides_[2]}; }
  const Array& array() const { return array_; }

  int64_t offset(int64_t batch, int64_t row, int64_t column) const {
    return row * strides_[0] + column * strides_[1] + batch * strides_[2];
  }
  // The value before any kernel wrote to it.
  double operator()(int64_t batch, int64_t row, int64_t column) const {
    return values_[offset(batch, row, column)];
  }
  void set(int64_t batch, int64_t row, int64_t column, double value) {
    const int64_t at = offset(batch, row, column);
    array_.set(at, value);
    values_[at] = array_[at];
  }
  void scale(double factor) {
    for (int64_t i = 0; i < rows_ * columns_; ++i) {
      set(0, i / columns_, i % columns_, (*this)(0, i / columns_, i % columns_) * factor);
    }
  }

 private:
  int64_t rows_;
  int64_t columns_;
  std::array<int64_t, 3> strides_{};
  Array array_;
  std::vector<double> values_;
};

struct Expected {
  double value;
  double tolerance;
};

struct Product {
  MatmulShape shape;
  Matrices a;
  Matrices b;
  Matrices c;
  float alpha = 1;
  float beta = 0;
  const Matrices* addend = nullptr;
  std::vector<Expected> expected = {};  // Worked out once, for all paths.

  Epilogue epilogue() {
    return {c.output(), alpha, beta, addend != nullptr ? addend->input() : InputMatrix{}};
  }

  void run(int64_t threads = 1) {
    matmul(shape, a.input(), b.input(), epilogue(), test_threads(threads));
  }

  void check(int64_t threads = 1) {
    check_call([&] { run(threads); });
  }

  void check_call(const std::function<void()>& call) {
    const Matrices before = c;
    on_every_path([&] {
      c = before;
      call();
      verify();
    });
  }

  // Within one rounding of float64, plus the error of a float32 sum. That is the worst case for
  // short sums, whose terms may all be equal; long ones here are random, and must do better.
  Expected reference(int64_t batch, int64_t row, int64_t column) const {
    const double roundings = 3 + std::min(static_cast<double>(shape.k), 75.0);
    const Precision precision = c.input().data.precision;
    double sum = addend != nullptr && beta != 0 ? beta * (*addend)(batch, row, column) : 0;
    double magnitude = std::abs(sum);
    for (int64_t k = 0; k < shape.k; ++k) {
      const double term = alpha * a(batch, row, k) * b(batch, k, column);
      sum += term;
      magnitude += std::abs(term);
    }
    const double subnormal = precision == kF32    ? 0x1p-149 * static_cast<double>(shape.k)
                             : precision == kBF16 ? 0x1p-134
                                                  : 0x1p-25;
    return {sum, std::abs(sum) * rounding_error(precision) + subnormal +
                     magnitude * rounding_error(kF32) * roundings};
  }

  void verify_values() {
    for (int64_t i = 0; i < shape.batch * shape.m * shape.n; ++i) {
      const int64_t batch = i / shape.n / shape.m;
      const int64_t row = i / shape.n % shape.m;
      const int64_t column = i % shape.n;
      if (i == std::ssize(expected)) expected.push_back(reference(batch, row, column));
      ASSERT_TRUE(
          close(c.array()[c.offset(batch, row, column)], expected[i].value, expected[i].tolerance))
          << "at " << batch << "," << row << "," << column << " of " << shape.batch << "x"
          << shape.m << "x" << shape.k << "x" << shape.n;
    }
  }

  void verify() {
    verify_values();
    std::vector<bool> written(c.array().size());
    for (int64_t i = 0; i < shape.batch * shape.m * shape.n; ++i) {
      const int64_t line = i / shape.n;
      written[c.offset(line / shape.m, line % shape.m, i % shape.n)] = true;
    }
    for (int64_t i = 0; i < c.array().size(); ++i) {
      ASSERT_TRUE(written[i] || std::isnan(c.array()[i])) << "wrote to the gap at " << i;
    }
  }
};

Product product(const MatmulShape& s, Precision precision, int a_layout = kRowMajor,
                int b_layout = kRowMajor) {
  return {s,
          {precision, s.batch, s.m, s.k, a_layout},
          {precision, s.batch, s.k, s.n, b_layout},
          {precision, s.batch, s.m, s.n}};
}

TEST_P(Matmul, EveryTileSize) {
  for (const Precision precision : kPrecisions) {
    for (int64_t rows = 1; rows <= 14; ++rows) {
      for (const int64_t columns : {1, 3, 8, 16, 17, 32, 47, 64, 81}) {
        Product p = product({1, rows, 19, columns}, precision, kRowMajor,
                            columns % 2 == 0 ? kRowMajor : kColumnMajor);
        p.check();
      }
    }
  }
}

TEST_P(Matmul, RandomShapesLayoutsAndPrecisions) {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed)
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  const auto size = [&]() -> int64_t {
    return below(4) == 0 ? 16 * below(5) : below(below(2) == 0 ? 7 : 75);
  };
  for (int trial = 0; trial < 600; ++trial) {
    SCOPED_TRACE(trial);
    const Precision usual = kPrecisions[below(3)];
    const auto precision = [&] { return below(4) == 0 ? kPrecisions[below(3)] : usual; };
    const MatmulShape s = below(6) == 0
                              ? MatmulShape{16 + below(60), 1 + below(7), below(9), 1 + below(7)}
                              : MatmulShape{below(8) == 0 ? below(4) : 2, size(), size(), size()};
    const Matrices addend{precision(), s.batch, s.m, s.n, below(kInputLayouts)};
    Product p{s,
              {precision(), s.batch, s.m, s.k, below(kInputLayouts)},
              {precision(), s.batch, s.k, s.n, below(kInputLayouts)},
              {precision(), s.batch, s.m, s.n, below(kOutputLayouts)},
              below(3) == 0 ? -0.75F : 1.0F,
              below(2) == 0 ? 1.5F : 0.0F,
              &addend};
    ASSERT_NO_FATAL_FAILURE(p.check(1 + below(3)));
  }
}

TEST_P(Matmul, ManyDotProducts) {
  for (const Precision precision : kPrecisions) {
    for (const int64_t k : {3, 32, 77}) {
      Product p = product({45, 1, k, 1}, precision, kPaddedRows, kOneMatrix);
      p.check();
    }
  }
}

TEST_P(Matmul, FewRowsTimesShortColumns) {
  for (const Precision precision : kPrecisions) {
    for (const int64_t rows : {1, 2, 3, 4}) {
      for (const auto& [k, columns] : {std::pair{16, 16}, {32, 37}, {96, 5}, {256, 48}}) {
        Product p = product({2, rows, k, columns}, precision, kRowMajor, kColumnMajor);
        p.check();
      }
    }
  }
}

// A column's last vector also loads other elements, which must count neither twice nor as NaN.
TEST_P(Matmul, ColumnsThatEndInMidVector) {
  for (const Precision precision : kPrecisions) {
    for (const int64_t k : {1, 3, 7, 9, 15, 37}) {
      Product p = product({2, 1 + k % 4, k, 45}, precision, kRowMajor, kColumnMajor);
      p.b.set(0, 0, 5, std::nan(""));
      p.b.set(1, k / 2, 20, HUGE_VAL);
      p.check();
    }
  }
}

TEST_P(Matmul, BFloat16RowsThatAreRoundedInPlace) {
  for (const double scale : {1.0, 0x1p-115}) {
    for (const int64_t columns : {5, 16, 23, 32, 41, 48, 57, 64, 65, 112, 127}) {
      Product p = product({2, 55, 9, columns}, kBF16);
      p.c = Matrices(kBF16, 2, 55, columns, kPaddedRows);
      p.a.scale(scale);
      p.a.set(1, 50, 3, std::nan(""));
      p.check();
    }
  }
}

// The second product has a subnormal factor, which vdpbf16ps would read as zero.
TEST_P(Matmul, SmallBFloat16ProductsThatDifferInRange) {
  for (int64_t side = 5; side <= 32; ++side) {
    for (int layouts = 0; layouts < 4; ++layouts) {
      const MatmulShape shape = {4, side, 1 + side * 7 % 32, 5 + side * 11 % 28};
      Product p = product(shape, kBF16, layouts / 2, layouts % 2);
      p.c = Matrices(kBF16, shape.batch, shape.m, shape.n, kPaddedRows);
      const int64_t last = shape.k - 1;
      p.a.set(1, side - 1, last, side % 2 == 0 ? 0x1p-130 : 0x1p126);
      p.b.set(1, last, shape.n - 1, side % 2 == 0 ? 0x1p126 : 0x1p-130);
      p.a.set(2, 0, last, HUGE_VAL);
      p.b.set(2, 0, 1, std::nan(""));
      p.check();
    }
  }
}

TEST_P(Matmul, SmallSidesInEveryLayout) {
  for (const Precision precision : kPrecisions) {
    for (int layouts = 0; layouts < 9; ++layouts) {
      for (const MatmulShape& shape : {MatmulShape{3, 16, 16, 16},
                                       {2, 32, 16, 32},
                                       {2, 5, 31, 17},
                                       {2, 25, 8, 8},
                                       {2, 9, 13, 11},
                                       {2, 18, 21, 17},
                                       {2, 31, 9, 29},
                                       {2, 20, 3, 20},
                                       {2, 6, 1, 9}}) {
        Product p = product(shape, precision, layouts / 3, layouts % 3);
        p.a.scale(precision == kBF16 && layouts % 2 == 0 ? 0x1p-128 : 1);
        p.check();
      }
    }
  }
}

TEST_P(Matmul, OneRowTimesLongRows) {
  for (const Precision precision : kPrecisions) {
    for (const int64_t k : {3, 16, 47}) {
      Product p = product({2, 1, k, 515}, precision, kRowMajor, kPaddedRows);
      p.check();
    }
  }
}

TEST_P(Matmul, FewRowsTimesLargeMatrices) {
  for (const Precision precision : kPrecisions) {
    for (const int layout : {kPaddedRows, kColumnMajor}) {
      for (const int64_t columns : {256, 267}) {
        const Matrices bias{precision, 1, 7, columns, kOneRow};
        Product p = product({1, 7, 530, columns}, precision, kRowMajor, layout);
        p.addend = &bias;
        p.beta = columns == 256 ? 0 : 1;
        p.check(2);
      }
    }
  }
}

// This and the next two are large enough for AMX in every precision.
TEST_P(Matmul, EveryPairOfPrecisionsOnLargeBlocks) {
  int trial = 0;
  for (const Precision left : kPrecisions) {
    for (const Precision right : kPrecisions) {
      for (const MatmulShape& s : {MatmulShape{1, 112, 70, 144}, {1, 139, 101, 131}}) {
        Product p{s,
                  {left, 1, s.m, s.k, trial % 3},
                  {right, 1, s.k, s.n, trial / 3 % 3},
                  {kPrecisions[(trial / 2 + trial / 6) % 3], 1, s.m, s.n, kPaddedRows}};
        ++trial;
        p.check();
      }
    }
  }
}

TEST_P(Matmul, APermutationKeepsEveryBit) {
  constexpr int64_t kSide = 160;
  for (const Precision precision : kPrecisions) {
    const Matrices values(precision, 1, kSide, kSide);
    Matrices reversal(precision, 1, kSide, kSide);
    reversal.scale(0);
    for (int64_t i = 0; i < kSide; ++i) reversal.set(0, i, kSide - 1 - i, 1);
    Matrices half_way(precision, 1, kSide, kSide);
    Matrices turned(precision, 1, kSide, kSide);
    const MatmulShape shape{1, kSide, kSide, kSide};
    matmul(shape, values.input(), reversal.input(), Epilogue{half_way.output()});
    matmul(shape, reversal.input(), half_way.input(), Epilogue{turned.output()});
    for (int64_t i = 0; i < kSide * kSide; ++i) {
      ASSERT_EQ(turned.array()[i], values.array()[kSide * kSide - 1 - i]);
    }
  }
}

// The first row has nothing but one value, in the first of several blocks of K.
TEST_P(Matmul, ExtremeValuesInLargeBlocks) {
  for (const Precision precision : kPrecisions) {
    const double tiny = precision == Precision::kFloat16 ? 0x1p-24 : 0x1p-130;
    const double largest = precision == kF32 ? FLT_MAX : precision == kBF16 ? 0x1.FEp127 : 65504;
    for (const double extreme : {tiny, tiny * 0x1.234568p20, largest, HUGE_VAL, std::nan("")}) {
      Product p = product({1, 96, precision == kBF16 ? 2100 : 1060, 128}, precision);
      p.c = Matrices(kF32, 1, p.shape.m, p.shape.n);
      for (int64_t i = 0; i < p.shape.k; ++i) p.a.set(0, 0, i, i == 3 ? extreme : 0);
      p.b.set(0, 3, 5, 0.5);
      p.run();
      p.shape.m = 2;
      p.verify_values();
    }
  }
}

TEST_P(Matmul, SeveralBlocksAlongEachAxis) {
  const MatmulShape shapes[] = {
      {1, 7, 1100, 150}, {1, 55, 1030, 32}, {1, 9, 20, 2100}, {1, 2, 4200, 21}, {1, 3, 9, 4200},
      {1, 700, 40, 2},   {3, 50, 33, 70},   {2, 7, 3101, 5},  {1100, 2, 3, 2},  {1, 5, 9000, 6}};
  for (const MatmulShape& shape : shapes) {
    for (const Precision precision : {kF32, kBF16}) {
      for (const int layout : {kRowMajor, kColumnMajor}) {
        Product p = product(shape, precision, layout, layout);
        p.check(2 + layout);
      }
    }
  }
}

// Ones sum exactly, so this can be larger than the scratch memory for partial sums.
TEST_P(Matmul, MorePartialSumsThanScratchHolds) {
  const MatmulShape shape{1, 2100, 520, 129};
  const float one = 1;
  const InputMatrix ones{{&one, kF32}, 0, 0};
  std::vector<float> c(shape.m * shape.n);
  matmul(shape, ones, ones, Epilogue{{{c.data(), kF32}, shape.n}, 2});
  EXPECT_EQ(std::ranges::count(c, 1040.0F), std::ssize(c));
}

TEST_P(Matmul, AddsToItsOwnResult) {
  for (const Precision precision : kPrecisions) {
    for (const float beta : {1.0F, 0.5F}) {
      for (const MatmulShape& shape :
           {MatmulShape{2, 7, 600, 32}, {1, 2, 40, 160}, {1, 9, 0, 16}, {1, 70, 520, 261}}) {
        Product p = product(shape, precision);
        p.beta = beta;
        p.addend = &p.c;
        p.check();
      }
    }
  }
}

// Whole panels are summed in C, and the last one apart.
TEST_P(Matmul, WideResultsWithARaggedEnd) {
  for (const int64_t columns : {257, 271, 319}) {
    for (const int64_t k : {0, 1, 600}) {
      for (const Precision precision : {kF32, kBF16}) {
        SCOPED_TRACE(testing::Message() << columns << " columns, k " << k);
        Product p{{2, 7, k, columns},
                  {precision, 2, 7, k},
                  {precision, 2, k, columns, kColumnMajor},
                  {kF32, 2, 7, columns, kPaddedRows}};
        p.check(3);
      }
    }
  }
}

TEST_P(Matmul, NanAndInfinityReachOnlyTheirRowAndColumn) {
  for (const Precision precision : kPrecisions) {
    for (const int layout : {kRowMajor, kColumnMajor}) {
      for (const int64_t rows : {3, 13}) {
        Product p = product({1, rows, 21, 35}, precision, layout, layout);
        p.a.set(0, 1, 20, std::nan(""));
        p.a.set(0, 2, 0, HUGE_VAL);
        p.b.set(0, 0, 5, 0);
        p.b.set(0, 20, 34, -HUGE_VAL);
        p.check();
      }
    }
  }
}

TEST_P(Matmul, KeepsSubnormalBFloat16OperandsAndProducts) {
  for (const auto& [a_scale, b_scale] :
       {std::pair{0x1p-127, 0x1p100}, {0x1p100, 0x1p-127}, {0x1p-66, 0x1p-66}}) {
    Product p = product({1, 8, 33, 20}, kBF16);
    p.c = Matrices(kF32, 1, 8, 20);
    p.a.scale(a_scale);
    p.b.scale(b_scale);
    p.check();
  }
}

TEST_P(Matmul, EpilogueRoundsEveryMidpointToEven) {
  std::vector<float> sums(1 << 16);
  for (uint32_t i = 0; i < sums.size(); ++i) sums[i] = std::bit_cast<float>(i << 16 | 0x8000);
  Array actual(kBF16, std::ssize(sums));
  Array expected(kBF16, 1);
  write_block({{actual.output(), 256}}, {0, 0, 0, 256, 256}, sums.data(), 256);
  for (int64_t i = 0; i < actual.size(); ++i) {
    expected.set(0, sums[i]);
    ASSERT_TRUE(close(actual[i], expected[0], 0)) << "from " << sums[i];
  }
}

TEST_P(Matmul, RepeatsBitForBit) {
  Product first = product({1, 40, 600, 130}, kF32);
  Product second = first;
  first.run(3);
  second.run(3);
  EXPECT_EQ(std::memcmp(first.c.input().data.data, second.c.input().data.data,
                        first.c.array().size() * sizeof(float)),
            0);
}

BlockReader reader_of(const Matrices& m) {
  return [&m](const Block& block, float* to, int64_t stride) {
    for (int64_t r = 0; r < block.rows; ++r) {
      for (int64_t c = 0; c < block.columns; ++c) {
        to[r * stride + c] = static_cast<float>(m(block.batch, block.row + r, block.column + c));
      }
    }
  };
}

Operand operand_of(const Matrices& m, int form) {
  const Operand forms[] = {m.input(), reader_of(m),
                           NarrowReader{reader_of(m), m.input().data.precision}};
  return forms[form];
}

TEST_P(Matmul, ReadsAndWritesThroughCallbacks) {
  for (const MatmulShape& shape :
       {MatmulShape{2, 7, 531, 70}, {2, 5, 2051, 3}, {1, 2, 37, 9}, {1, 3, 0, 5}}) {
    for (int forms = 0; forms < 9; ++forms) {
      Product p = product(shape, kBF16, kRowMajor, kColumnMajor);
      std::atomic<int64_t> written = 0;
      const BlockWriter writer = [&](const Block& block, const float* sums, int64_t stride) {
        written += block.rows * block.columns;
        write_block(p.epilogue(), block, sums, stride);
      };
      p.check_call([&] {
        matmul(shape, operand_of(p.a, forms / 3), operand_of(p.b, forms % 3), writer,
               test_threads(3));
        EXPECT_EQ(written.exchange(0), p.c.array().size());
      });
    }
  }
}

TEST_P(Matmul, ReadsTheTransposeOfTheRightOperand) {
  for (const MatmulShape& shape : {MatmulShape{2, 7, 131, 410}, {1, 5, 1100, 3}}) {
    for (const Precision precision : {kF32, kBF16}) {
      Product p = product(shape, precision, kRowMajor, kColumnMajor);
      const BlockReader read = [&](const Block& block, float* to, int64_t stride) {
        read_block(p.b.input().transposed(), block, to, stride);
      };
      p.check_call(
          [&] { matmul(shape, p.a.input(), TransposedReader{read, precision}, p.epilogue()); });
    }
  }
}

TEST_P(Matmul, ReusesAPackedOperand) {
  for (const int layout : {kColumnMajor, kOneMatrix}) {
    for (const MatmulShape& shape : {MatmulShape{2, 7, 530, 150},
                                     {1, 40, 2090, 33},
                                     {2, 1, 5, 3},
                                     {2, 2, 2051, 3},
                                     {2, 2, 0, 3}}) {
      Product p = product(shape, Precision::kFloat16, kRowMajor, layout);
      const PackedMatrix packed({layout == kOneMatrix ? 1 : shape.batch, 0, shape.k, shape.n},
                                p.b.input(), test_threads(2));
      EXPECT_TRUE(packed.suits_current_isa());
      p.check_call(
          [&] { matmul(shape, p.a.input(), p.b.input(), packed, p.epilogue(), test_threads(3)); });
    }
  }
}

}  // namespace
}  // namespace foothill::kernels
