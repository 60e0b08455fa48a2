#include "kernels/attention/tile.h"

#include <array>
#include <limits>

#include "kernels/attention/dropout.h"
#include "kernels/attention/softmax.h"

namespace foothill::kernels {

ScoreTile::ScoreTile(const Attention& a, int64_t sequence, Range heads, Range queries, Range keys)
    : a_(a),
      index_(sequence),
      sequence_(a.sequences[sequence]),
      heads_(heads),
      queries_(queries),
      remaining_{std::max(keys.begin, sequence_.band.begin(queries.begin)),
                 std::min(keys.end, sequence_.band.end(queries.end - 1))} {}

bool ScoreTile::advance() {
  while (remaining_.size() > 0) {
    keys_ = {remaining_.begin, std::min(remaining_.begin + kKeysInTile, remaining_.end)};
    if (keys_.begin < a_.shared_keys) keys_.end = std::min(keys_.end, a_.shared_keys);
    remaining_.begin = keys_.end;
    if (a_.excluded) keys_ = unmasked_keys();
    if (keys_.size() > 0) return true;
  }
  return false;
}

// Without the keys at either end that the mask hides from every row.
Range ScoreTile::unmasked_keys() const {
  const int64_t count = keys_.size();
  std::array<uint8_t, kKeysInTile> hidden;
  hidden.fill(1);
  for (int64_t index = 0; index < rows(); ++index) {
    const uint8_t* flags = excluded(row(index));
    for (int64_t i = 0; i < count; ++i) hidden[i] = std::min(hidden[i], flags[i]);
    if (hidden[0] == 0 && hidden[count - 1] == 0) break;
  }
  Range kept{0, count};
  while (kept.size() > 0 && hidden[kept.end - 1] != 0) --kept.end;
  while (kept.size() > 0 && hidden[kept.begin] != 0) ++kept.begin;
  return {keys_.begin + kept.begin, keys_.begin + kept.end};
}

Range ScoreTile::visible(const Row& r) const {
  const Band& band = sequence_.band;
  const int64_t end = std::clamp<int64_t>(band.end(r.query) - keys_.begin, 0, keys_.size());
  return {std::clamp<int64_t>(band.begin(r.query) - keys_.begin, 0, end), end};
}

int64_t ScoreTile::mask(const Row& r, float* scores) const {
  const auto [begin, end] = visible(r);
  if (begin == end) return 0;
  if (!scales_later()) {
    const InputMatrix bias = a_.bias.values ? by_score(a_.bias.values, r, 0) : InputMatrix{};
    write_block({{{scores}}, a_.scale, a_.bias.scale, bias}, {0, 0, 0, 1, end}, scores, 0);
  }
  if (a_.excluded) exclude_scores(excluded(r), scores, end);
  std::fill_n(scores, begin, -std::numeric_limits<float>::infinity());
  return end;
}

void ScoreTile::drop(const Row& r, float* values, int64_t count) const {
  const int64_t first =
      sequence_.first_score + (r.head * sequence_.queries + r.query) * sequence_.keys;
  drop_scores(a_.dropout, first + keys_.begin, values, count);
}

int64_t useful_threads(const Attention& a, const Threads& threads) {
  constexpr double kWorkPerThread = 1 << 16;
  double work = 0;
  for (const Sequence& sequence : a.sequences) work += work_in_head(a, sequence);
  const double shares = work * static_cast<double>(a.heads) / kWorkPerThread;
  return static_cast<int64_t>(std::clamp(shares, 1.0, static_cast<double>(threads.count())));
}

}  // namespace foothill::kernels
