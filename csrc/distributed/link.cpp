#include "distributed/link.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <set>

namespace foothill::distributed {

void fail_group(std::string_view op, runtime::ErrorCode code, const std::string& reason) {
  C10_THROW_ERROR(DistBackendError, c10::str(op, ": ", reason, runtime::error_trailer(code)));
}

Link::~Link() {
  // In a forked child the wire would wait for its threads, and unhook the parent's sockets.
  if (is_inherited()) [[maybe_unused]]
    const Wire* abandoned = wire_.release();
}

void Link::check_process(std::string_view op) const {
  if (!is_inherited()) return;
  fail_group(
      op, runtime::kDistNotSupport,
      c10::str("the group belongs to process ", process_, ", from which this one was forked"));
}

std::string Link::name(const std::vector<int>& ranks) const {
  if (ranks.front() == kAnyRank) return "any rank";
  std::set<uint64_t> numbers;
  for (const int rank : ranks) numbers.insert(global_ranks_.at(rank));
  std::string text = numbers.size() == 1 ? "rank " : "ranks ";
  for (const uint64_t number : numbers) {
    if (number != *numbers.begin()) text += number == *numbers.rbegin() ? " and " : ", ";
    text += std::to_string(number);
  }
  return text;
}

std::string Link::close(const std::string& why) {
  if (is_inherited()) return "";
  const std::scoped_lock lock(mutex_);
  if (!why_closed_.empty()) return why_closed_;
  why_closed_ = why;
  if (wire_) wire_->close();  // A rank that stands alone in a dry run has none.
  return "";
}

Round& Round::post(decltype(&Wire::send) start, Bytes bytes, int peer) {
  if (bytes.empty()) return *this;
  try {
    transfers_.emplace_back(peer, (*link_->wire_.*start)(bytes, peer, tag_));
  } catch (const std::exception&) {
    failed_.push_back(peer);
  }
  return *this;
}

int Round::finish() {
  using Clock = std::chrono::steady_clock;
  if (!failed_.empty()) fail(/*timed_out=*/false);
  const auto deadline = Clock::now() + timeout_;
  int last = kAnyRank;
  while (!transfers_.empty()) {
    // Lost peers come first, so that a late one does not hide them.
    auto next = std::ranges::find_if(
        transfers_, [&](const auto& each) { return link_->wire_->has_lost(each.first); });
    const bool lost = next != transfers_.end();
    if (!lost) next = transfers_.begin();
    try {
      const auto left = std::chrono::ceil<Timeout>(deadline - Clock::now());
      const auto peer = next->second->wait(lost ? Timeout(1) : std::max(left, Timeout(1)));
      if (!peer.has_value()) continue;
      last = *peer;
    } catch (const std::exception&) {
      failed_.push_back(next->first);
      // After a timeout the other waits end at once, and show who else is late.
      if (Clock::now() < deadline) fail(/*timed_out=*/false);
    }
    transfers_.erase(next);
  }
  if (!failed_.empty()) fail(/*timed_out=*/true);
  return last;
}

void Round::fail(bool timed_out) {
  const std::string ranks = link_->name(failed_);
  const std::string reason =
      timed_out ? c10::str("timed out after ", timeout_.count(), " ms waiting for ", ranks)
                : c10::str("lost the connection to ", ranks,
                           ": a process has died, timed out or left the group");
  const std::string earlier = link_->close(c10::str(op_, " ", reason));
  if (!earlier.empty()) fail_group(op_, runtime::kDistHccl, "the group closed when " + earlier);
  fail_group(op_, timed_out ? runtime::kDistTimeout : runtime::kDistHccl, reason);
}

}  // namespace foothill::distributed
