#include "runtime/report/memory_use.h"

#include <ATen/SequenceNumber.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <utility>

#include "runtime/memory/dry.h"

namespace foothill::runtime {

std::atomic<Use (*)()> use_finder = nullptr;

Holder current_holder() {
  const auto find = use_finder.load(std::memory_order_acquire);
  if (find == nullptr) return {};
  // Autograd numbers a call's node just before the call runs. That shows a loss to be an
  // activation, though no module computes it.
  constinit thread_local uint64_t last_node = 0;
  const uint64_t node = at::sequence_number::peek();
  const bool recorded = std::exchange(last_node, node) != node && c10::GradMode::is_enabled();
  const Use use = find();
  return {current_site(), use == Use::kOther && recorded ? Use::kActivations : use};
}

MemoryUse::MemoryUse(MemoryRecord& record, Clock::time_point start,
                     std::function<size_t(const Site&)> line_of)
    : record(record), start_(start), line_of_(std::move(line_of)) {
  record.is_dry = memory::is_dry() ? 1 : 0;
}

void MemoryUse::add(const MemoryState& state, const void* data, size_t bytes,
                    const Holder& holder) {
  const Held held{static_cast<int64_t>(bytes), ++tick_, line_of_(holder.site), holder.use};
  blocks_[data] = held;
  share_of(held).now += held.bytes;
  advance(state, held.use, held.bytes);
  if (std::cmp_greater(state.allocated, record.peak)) {
    record.peak = static_cast<int64_t>(state.allocated);
    record.peak_tick = tick_;
  }
}

void MemoryUse::remove(const MemoryState& state, const void* data) {
  const auto found = blocks_.find(data);
  if (found == blocks_.end()) return update(state);
  const Held& held = found->second;
  // What does not outlast backward was no parameter's gradient.
  if (const auto find = use_finder.load(std::memory_order_acquire);
      held.use == Use::kGradients && find != nullptr && find() == Use::kGradients) {
    relabel(data, Use::kOther);
  }
  share_of(held).now -= held.bytes;
  advance(state, held.use, -held.bytes);
  blocks_.erase(found);
}

void MemoryUse::update(const MemoryState& state) {
  advance(state, Use::kOther, 0);
}

void MemoryUse::fail(const MemoryState& state, size_t requested, size_t host_bytes,
                     const Site& site) {
  const auto number = [](size_t value) {
    return static_cast<int64_t>(std::min<size_t>(value, INT64_MAX));
  };
  record.largest_failed = std::max(record.largest_failed, number(requested));
  record.last_failure = {number(requested), number(host_bytes), number(state.allocated),
                         number(state.reserved), number(line_of_(site))};
  update(state);
}

void MemoryUse::relabel(const void* data, Use use) {
  const auto found = blocks_.find(data);
  if (found == blocks_.end() || found->second.use == use) return;
  Held& held = found->second;
  record.timeline.relabel(held.tick, held.bytes, static_cast<size_t>(held.use),
                          static_cast<size_t>(use));
  const auto change = [&](int64_t bytes) {
    MemoryRecord::Share& share = share_of(held);
    share.now += bytes;
    if (held.tick <= record.peak_tick) share.at_peak += bytes;
  };
  change(-held.bytes);
  held.use = use;
  change(held.bytes);
}

MemoryRecord::Share& MemoryUse::share_of(const Held& held) {
  MemoryRecord::Share& share = record.shares.at(held.line).at(static_cast<size_t>(held.use));
  if (share.peak_tick != record.peak_tick) share = {share.now, share.now, record.peak_tick};
  return share;
}

void MemoryUse::advance(const MemoryState& state, Use use, int64_t change) {
  Timeline::Moment moment{tick_, static_cast<int64_t>(state.allocated),
                          static_cast<int64_t>(state.reserved), record.timeline.current.by_use};
  moment.by_use.at(static_cast<size_t>(use)) += change;
  record.timeline.add(std::chrono::nanoseconds(Clock::now() - start_).count(), moment);
  record.limit = static_cast<int64_t>(state.limit);
  record.retries = std::max(record.retries, state.retries);
}

}  // namespace foothill::runtime
