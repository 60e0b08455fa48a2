#include "kernels/linear_attention/gated_delta.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/linear_attention/gated_delta.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

// One token of one head. Its rows are padded with zeros to `stride`.
struct DeltaToken {
  float* query;
  float* key;
  float* decay;
  float* value;
  float* output;
  float beta;
};

// The rows of a state are independent, so several at once hide the latency of their sums.
template <int kRows>
HWY_INLINE void update_rows(const DeltaToken& t, float* state, int64_t stride, int64_t row) {
  const FloatTag d;
  float* first = state + row * stride;
  Floats sums[kRows];
  Floats steps[kRows];
  for (Floats& sum : sums) sum = hn::Zero(d);
  for (int64_t i = 0; i < stride; i += kLanes) {
    const Floats weight = hn::Mul(hn::LoadU(d, t.decay + i), hn::LoadU(d, t.key + i));
    for (int r = 0; r < kRows; ++r) {
      sums[r] = hn::MulAdd(hn::LoadU(d, first + r * stride + i), weight, sums[r]);
    }
  }
  for (int r = 0; r < kRows; ++r) {
    steps[r] = hn::Set(d, t.beta * (t.value[row + r] - sum_of_lanes(d, sums[r])));
    sums[r] = hn::Zero(d);
  }
  for (int64_t i = 0; i < stride; i += kLanes) {
    const Floats decay = hn::LoadU(d, t.decay + i);
    const Floats key = hn::LoadU(d, t.key + i);
    const Floats query = hn::LoadU(d, t.query + i);
    for (int r = 0; r < kRows; ++r) {
      float* place = first + r * stride + i;
      const Floats next = hn::MulAdd(steps[r], key, hn::Mul(hn::LoadU(d, place), decay));
      hn::StoreU(next, d, place);
      sums[r] = hn::MulAdd(next, query, sums[r]);
    }
  }
  for (int r = 0; r < kRows; ++r) t.output[row + r] = sum_of_lanes(d, sums[r]);
}

void run_delta_heads(const GatedDelta& a, const OutputHeads& states, const OutputHeads& output,
                     int64_t begin, int64_t end) {
  constexpr int kRowsAtOnce = 4;
  const int64_t stride = round_up(a.features, kMaxLanes);
  const int64_t values = round_up(a.value_features, kMaxLanes);
  const int64_t size = (a.value_features + 3) * stride + 2 * values;
  const AlignedFloats memory = allocate_floats(size);
  float* state = memory.get();
  float* rest = state + a.value_features * stride;
  DeltaToken t{
      rest, rest + stride, rest + 2 * stride, rest + 3 * stride, rest + 3 * stride + values, 1};
  const Block whole{0, 0, 0, a.value_features, a.features};
  const Block key_row{0, 0, 0, 1, a.features};
  const Block value_row{0, 0, 0, 1, a.value_features};

  for (int64_t head = begin; head < end; ++head) {
    const int64_t key_head = head / (a.heads / a.key_heads);
    for (const auto& [first, length, slot] : a.sequences) {
      std::fill_n(state, size, 0.0F);  // An infinite step leaves NaN in the padding.
      const OutputMatrix stored = states.from(slot, head, 0);
      read_block({stored.data, stored.row_stride, stored.column_stride}, whole, state, stride);
      for (int64_t token = first; token < first + length; ++token) {
        read_block(a.query.from(0, key_head, token), key_row, t.query, stride);
        read_block(a.key.from(0, key_head, token), key_row, t.key, stride);
        read_block(a.value.from(0, head, token), value_row, t.value, values);
        const float g = a.g != nullptr ? a.g[token * a.heads + head] : 0;
        if (a.gk) {
          read_block(a.gk.from(0, head, token), key_row, t.decay, stride);
          for (int64_t i = 0; i < a.features; ++i) t.decay[i] = std::exp(g + t.decay[i]);
        } else {
          std::fill_n(t.decay, a.features, std::exp(g));
        }
        t.beta = a.beta != nullptr ? a.beta[token * a.heads + head] : 1;

        int64_t row = 0;
        for (; row + kRowsAtOnce <= a.value_features; row += kRowsAtOnce) {
          update_rows<kRowsAtOnce>(t, state, stride, row);
        }
        for (; row < a.value_features; ++row) update_rows<1>(t, state, stride, row);

        write_block({output.from(0, head, token), a.scale}, value_row, t.output, values);
        if (a.slots[token] < 0) continue;
        write_block({states.from(a.slots[token], head, 0)}, whole, state, stride);
      }
    }
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(run_delta_heads);

void gated_delta_rule(const GatedDelta& rule, const OutputHeads& states, const OutputHeads& output,
                      const Threads& threads) {
  threads.split(rule.heads, 1, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(run_delta_heads)(rule, states, output, begin, end);
  });
}

}  // namespace foothill::kernels
#endif
