#include <algorithm>
#include <bit>
#include <optional>
#include <random>

#include "harness.h"
#include "kernels/common/cache.h"
#include "kernels/norm/affine.h"
#include "kernels/norm/batch_norm.h"
#include "kernels/norm/group_norm.h"

namespace foothill::kernels {
namespace {

FOOTHILL_TEST_SUITE(Norm);

constexpr double kEps = 1e-5;
constexpr double kTolerance = 2e-6;  // Of float32 arithmetic, relative to the size of its terms.

struct Case {
  int64_t batch;
  int64_t channels;
  int64_t positions;
  int64_t groups = 0;  // None for batch norm.
  bool channels_last = false;
  std::optional<float> swish_scale = {};
  Precision precision = Precision::kFloat32;
  int64_t threads = 1;
  double mean = 0.5;
  bool affine = true;

  int64_t size() const { return batch * channels * positions; }
  int64_t sets() const { return groups == 0 ? channels : batch * groups; }
  int64_t channel_of(int64_t i) const { return (channels_last ? i : i / positions) % channels; }

  // Which statistics element i uses.
  int64_t set_of(int64_t i) const {
    if (groups == 0) return channel_of(i);
    return i / (channels * positions) * groups + channel_of(i) / (channels / groups);
  }
};

Array random_array(Precision precision, int64_t size, double mean, uint32_t seed) {
  std::minstd_rand engine(seed);
  std::uniform_real_distribution<double> spread(-2, 2);
  Array array(precision, size);
  for (int64_t i = 0; i < size; ++i) array.set(i, mean + spread(engine));
  return array;
}

// Runs both directions of a kernel and compares every result with float64.
class Check {
 public:
  explicit Check(const Case& c)
      : x(random_array(c.precision, c.size(), c.mean, 1)),
        c_(c),
        grad_y_(random_array(c.precision, c.size(), 0.25, 2)),
        weight_(random_array(Precision::kFloat32, c.channels, 1, 3)),
        bias_(random_array(Precision::kFloat32, c.channels, 0, 4)),
        mean_(c.sets()),
        spread_(c.sets()) {}

  void run() {
    SCOPED_TRACE(testing::Message() << c_.batch << "x" << c_.channels << "x" << c_.positions
                                    << " groups " << c_.groups << " last " << c_.channels_last
                                    << " precision " << static_cast<int>(c_.precision));
    on_every_path([&] { forward(); });
    backward(true);
    if (c_.groups == 0) {
      evaluate();
      backward(false);
    }
  }

  Array x;

 private:
  const float* given(const Array& values) const {
    return c_.affine ? values.input().as<float>() : nullptr;
  }
  double weight(int64_t i) const { return c_.affine ? weight_[c_.channel_of(i)] : 1; }
  double bias(int64_t i) const { return c_.affine ? bias_[c_.channel_of(i)] : 0; }
  double count() const { return static_cast<double>(c_.size()) / static_cast<double>(c_.sets()); }

  BatchNorm batch_problem() const {
    return {c_.batch, c_.channels, c_.positions, kEps, given(weight_), given(bias_)};
  }
  GroupNorm group_problem() const {
    return {c_.batch,         c_.channels,    c_.positions, c_.groups,
            c_.channels_last, given(weight_), given(bias_), c_.swish_scale};
  }

  double saved_rstd(int64_t set) const {
    return c_.groups == 0 ? 1 / std::sqrt(spread_[set] + kEps) : spread_[set];
  }
  double sigmoid(double z) const { return 1 / (1 + std::exp(-c_.swish_scale.value_or(0) * z)); }

  testing::AssertionResult matches(double actual, double expected, double terms) const {
    return close(actual, expected,
                 rounding_error(c_.precision) * std::abs(expected) + kTolerance * terms);
  }

  void expect_output(const Array& y, int64_t i, double mean, double rstd) const {
    const double z = (x[i] - mean) * rstd * weight(i) + bias(i);
    const double expected = c_.swish_scale ? z * sigmoid(z) : z;
    ASSERT_TRUE(matches(y[i], expected, 1 + std::abs(z))) << "output " << i;
  }

  void forward() {
    Array y(c_.precision, c_.size());
    const Threads threads = test_threads(c_.threads);
    if (c_.groups == 0) {
      batch_norm_train(batch_problem(), x.input(), y.output(), mean_.data(), spread_.data(),
                       threads);
    } else {
      group_norm(group_problem(), kEps, x.input(), y.output(), mean_.data(), spread_.data(),
                 threads);
    }
    std::vector<double> mean(c_.sets());
    std::vector<double> variance(c_.sets());
    for (int64_t i = 0; i < c_.size(); ++i) mean[c_.set_of(i)] += x[i];
    for (double& sum : mean) sum /= count();
    for (int64_t i = 0; i < c_.size(); ++i) {
      const double deviation = x[i] - mean[c_.set_of(i)];
      variance[c_.set_of(i)] += deviation * deviation / count();
    }
    for (int64_t set = 0; set < c_.sets(); ++set) {
      const double spread = c_.groups == 0 ? variance[set] : 1 / std::sqrt(variance[set] + kEps);
      ASSERT_TRUE(close(mean_[set], mean[set], 3e-7 * (1 + std::abs(mean[set])))) << set;
      ASSERT_TRUE(close(spread_[set], spread, kTolerance * spread)) << set;
    }
    for (int64_t i = 0; i < c_.size() && !testing::Test::HasFailure(); ++i) {
      expect_output(y, i, mean[c_.set_of(i)], 1 / std::sqrt(variance[c_.set_of(i)] + kEps));
    }
  }

  void evaluate() {
    Array y(c_.precision, c_.size());
    batch_norm_evaluate(batch_problem(), x.input(), mean_.data(), spread_.data(), y.output(),
                        test_threads(c_.threads));
    for (int64_t i = 0; i < c_.size() && !testing::Test::HasFailure(); ++i) {
      expect_output(y, i, mean_[c_.set_of(i)], saved_rstd(c_.set_of(i)));
    }
  }

  void backward(bool trained) {
    Array grad_x(c_.precision, c_.size());
    std::vector<float> grad_weight(c_.channels);
    std::vector<float> grad_bias(c_.channels);
    const NormGradients gradients{grad_x.output(), grad_weight.data(), grad_bias.data()};
    if (c_.groups == 0) {
      batch_norm_backward(batch_problem(), grad_y_.input(), x.input(), mean_.data(), spread_.data(),
                          trained, gradients, test_threads(c_.threads));
    } else {
      group_norm_backward(group_problem(), grad_y_.input(), x.input(), mean_.data(), spread_.data(),
                          gradients, test_threads(c_.threads));
    }
    std::vector<double> normal(c_.size()), g(c_.size());
    std::vector<double> weight_sum(c_.channels), bias_sum(c_.channels);
    std::vector<double> plain(c_.sets()), products(c_.sets());
    for (int64_t i = 0; i < c_.size(); ++i) {
      const int64_t set = c_.set_of(i);
      normal[i] = (x[i] - mean_[set]) * saved_rstd(set);
      g[i] = grad_y_[i];
      if (c_.swish_scale) {
        const double z = normal[i] * weight(i) + bias(i);
        g[i] *= sigmoid(z) * (1 + *c_.swish_scale * z * (1 - sigmoid(z)));
      }
      weight_sum[c_.channel_of(i)] += g[i] * normal[i];
      bias_sum[c_.channel_of(i)] += g[i];
      plain[set] += g[i] * weight(i) / count();
      products[set] += g[i] * weight(i) * normal[i] / count();
    }
    const double terms = std::sqrt(static_cast<double>(c_.batch * c_.positions)) * 2;
    for (int64_t c = 0; c < c_.channels; ++c) {
      ASSERT_TRUE(
          close(grad_weight[c], weight_sum[c], kTolerance * (terms + std::abs(weight_sum[c]))));
      ASSERT_TRUE(close(grad_bias[c], bias_sum[c], kTolerance * (terms + std::abs(bias_sum[c]))));
    }
    for (int64_t i = 0; i < c_.size(); ++i) {
      const int64_t set = c_.set_of(i);
      const double feedback = trained ? plain[set] + normal[i] * products[set] : 0;
      const double expected = saved_rstd(set) * (g[i] * weight(i) - feedback);
      ASSERT_TRUE(matches(grad_x[i], expected, 4 * saved_rstd(set))) << "gradient " << i;
    }
  }

  Case c_;
  Array grad_y_;
  Array weight_;
  Array bias_;
  std::vector<float> mean_;
  std::vector<float> spread_;  // Batch norm's variance, or group norm's rstd.
};

// Batch norm, and group norm in both layouts, with and without swish.
std::vector<Case> variants(Case c) {
  std::vector<Case> all(5, c);
  all[0].groups = 0;
  all[2].swish_scale = 1.0F;
  all[3].channels_last = all[4].channels_last = true;
  all[4].swish_scale = -0.75F;
  return all;
}

void check_variants(const Case& c) {
  for (const Case& variant : variants(c)) Check(variant).run();
}

TEST_P(Norm, EveryTailInEveryPrecision) {
  for (const Precision precision : kPrecisions) {
    for (const int64_t n : {1, 2, 3, 7, 15, 16, 17, 31, 33, 49, 64, 83}) {
      check_variants(
          {.batch = 3, .channels = 4, .positions = n, .groups = 2, .precision = precision});
      check_variants(
          {.batch = 5, .channels = n, .positions = 1, .groups = 1, .precision = precision});
    }
  }
}

TEST_P(Norm, WithoutParameters) {
  check_variants({.batch = 2, .channels = 6, .positions = 37, .groups = 3, .affine = false});
}

TEST_P(Norm, NarrowRowsFold) {
  check_variants({.batch = 1003, .channels = 3, .positions = 1, .groups = 3});
  check_variants({.batch = 131, .channels = 2, .positions = 5, .groups = 1});
  check_variants({.batch = 2, .channels = 6, .positions = 301, .groups = 2});
}

TEST_P(Norm, MoreChannelsThanATile) {
  check_variants({.batch = 3, .channels = 1100, .positions = 3, .groups = 1});
  check_variants({.batch = 2, .channels = 2200, .positions = 1, .groups = 1100});
  check_variants({.batch = 2, .channels = 1500, .positions = 2, .groups = 5});
}

TEST_P(Norm, ThreadsTakeTilesOrShareThem) {
  check_variants({.batch = 3, .channels = 20, .positions = 2203, .groups = 5, .threads = 2});
  check_variants({.batch = 1, .channels = 2, .positions = 100003, .groups = 1, .threads = 3});
  Check({.batch = 2001, .channels = 70, .positions = 1, .threads = 2}).run();
}

TEST_P(Norm, GroupsLargeEnoughToPipeline) {
  for (const Precision precision : kPrecisions) {
    check_variants(
        {.batch = 2, .channels = 60, .positions = 115, .groups = 3, .precision = precision});
  }
  check_variants({.batch = 4, .channels = 2, .positions = 6200, .groups = 1, .mean = 1e4});
  for (const double special : {std::nan(""), HUGE_VAL, 1e4}) {
    Check check({.batch = 1, .channels = 128, .positions = 64, .groups = 4});
    check.x.set(3000, special);
    check.run();
  }
}

// 33 channels of an odd length end at every lane, and 64 is the shortest that is written in lines.
TEST_P(Norm, ChannelsEndAnywhereInALine) {
  for (const Precision precision : kPrecisions) {
    for (const int64_t positions : {64, 65, 72, 95}) {
      check_variants({.batch = 1,
                      .channels = 132,
                      .positions = positions,
                      .groups = 4,
                      .precision = precision});
    }
  }
}

// The whole batch is written past the caches, and one sample is not.
TEST_P(Norm, StreamedResultsEqualStoredOnes) {
  GroupNorm norm{4, 24, 22003, 8};
  const int64_t sample = norm.channels * norm.positions;
  const Array x = random_array(Precision::kFloat32, norm.batch * sample, 1, 1);
  ASSERT_TRUE(outgrows_cache(2 * x.size() * int64_t{sizeof(float)}));
  std::vector<float> statistics(2 * norm.batch * norm.groups);
  const auto run = [&](int64_t at, std::vector<float>& y) {
    group_norm(norm, kEps, x.input() + at, {&y[at]}, statistics.data(),
               &statistics[statistics.size() / 2]);
  };
  std::vector<float> streamed(x.size());
  std::vector<float> stored(x.size());
  run(0, streamed);
  norm.batch = 1;
  for (int64_t at = 0; at < x.size(); at += sample) run(at, stored);
  EXPECT_TRUE(streamed == stored);
}

TEST_P(Norm, StreamedRunsStartAndEndAnywhereInALine) {
  constexpr int64_t kRows = 3;
  for (const int64_t length : {1, 5, 64, 80, 193, 207}) {
    const int64_t channels = length < 16 ? 32 : 3;
    const ChannelBlock block{kRows, channels, length, channels * length, length};
    const Array x = random_array(Precision::kFloat32, block.size(), 1, 1);
    const Array grad_y = random_array(Precision::kFloat32, block.size(), 0, 2);
    Affine affine;
    Feedback feedback;
    for (int64_t i = 0; i < channels; ++i) {
      affine.set(i, x[i], grad_y[i], 1);
      feedback.set(i, 2, grad_y[i], x[i]);
    }
    std::vector<float> memory(2 * block.size() + 32);
    const auto results = [&](int64_t start, bool streams) {
      std::ranges::fill(memory, -7.0F);
      affine.streams = streams;
      normalize(x.input(), block, affine, {&memory[start]}, {});
      input_gradient(grad_y.input(), x.input(), block, affine, feedback,
                     {&memory[start + block.size() + 16]}, {});
      return memory;
    };
    for (int64_t start = 0; start < 16; ++start) {
      EXPECT_TRUE(results(start, true) == results(start, false)) << length << " from " << start;
    }
  }
}

// Threads take groups as they come free, which decides the loop that each goes through.
TEST_P(Norm, GroupsDoNotDependOnWhoTakesThem) {
  const GroupNorm norm{5, 60, 1003, 12, false, nullptr, nullptr, 0.9F};
  const Array x =
      random_array(Precision::kFloat32, norm.batch * norm.channels * norm.positions, 3, 1);
  const auto results = [&](const Threads& threads) {
    const int64_t sets = norm.batch * norm.groups;
    std::vector<float> all(2 * sets + x.size());
    group_norm(norm, kEps, x.input(), {&all[2 * sets]}, all.data(), &all[sets], threads);
    return all;
  };
  const Threads backwards(4, [](int64_t parts, Threads::Task task, const void* context) {
    while (parts > 0) task(context, --parts);
  });
  const std::vector<float> expected = results({});
  EXPECT_TRUE(results(backwards) == expected);
  EXPECT_TRUE(results(test_threads(4)) == expected);
}

TEST_P(Norm, MeanFarFromZero) {
  check_variants({.batch = 4, .channels = 4, .positions = 1500, .groups = 2, .mean = 1e4});
  check_variants({.batch = 300, .channels = 20, .positions = 1, .groups = 1, .mean = -1e4});
}

TEST_P(Norm, NanAndInfinityStayInTheirOwnChannelOrGroup) {
  for (const double special : {std::nan(""), HUGE_VAL, -HUGE_VAL}) {
    for (const int64_t positions : {1, 5, 37}) {
      for (const Case& c :
           variants({.batch = 3, .channels = 18, .positions = positions, .groups = 3})) {
        Check check(c);
        check.x.set(c.size() / 2, special);
        check.run();
      }
    }
  }
}

TEST_P(Norm, SwishIsAccurateOverItsWholeRange) {
  std::vector<float> bias = {HUGE_VALF, -HUGE_VALF, NAN, 1e30F, -1e30F, 200, -200, 0};
  for (int i = -8700; i <= 8700; ++i) bias.push_back(static_cast<float>(i) * 0.01F);
  const auto channels = static_cast<int64_t>(bias.size());
  const std::vector<float> zeros(channels);
  Array y(Precision::kFloat32, channels);
  float mean = 0;
  float rstd = 0;
  // Powers of two keep scale * z exact on every instruction set.
  for (const float scale : {1.0F, -1.0F, 0.25F, 0.0F}) {
    group_norm({1, channels, 1, 1, false, nullptr, bias.data(), scale}, kEps, {zeros.data()},
               y.output(), &mean, &rstd);
    for (int64_t i = 0; i < channels; ++i) {
      const double expected = bias[i] / (1 + std::exp(-double{scale} * bias[i]));
      ASSERT_TRUE(close(y[i], expected, 4e-7 * std::abs(expected) + 1e-44))
          << bias[i] << " times " << scale;
    }
  }
}

TEST_P(Norm, NanParametersSurviveRoundingWhateverTheirPayload) {
  constexpr int64_t kChannels = 8;
  constexpr int64_t kPositions = 4096;
  const std::vector<float> nans(kChannels, std::bit_cast<float>(0x7FFFFFFF));
  const Array x = random_array(Precision::kBFloat16, kChannels * kPositions, 0, 1);
  Array y(Precision::kBFloat16, kChannels * kPositions);
  std::vector<float> mean(kChannels);
  std::vector<float> rstd(kChannels);
  for (const auto parameter : {&GroupNorm::weight, &GroupNorm::bias}) {
    GroupNorm norm{1, kChannels, kPositions, kChannels};
    norm.*parameter = nans.data();
    group_norm(norm, kEps, x.input(), y.output(), mean.data(), rstd.data());
    for (int64_t i = 0; i < kChannels * kPositions; ++i) ASSERT_TRUE(std::isnan(y[i])) << i;
  }
}

}  // namespace
}  // namespace foothill::kernels
