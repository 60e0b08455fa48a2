#include "distributed/communicator.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <utility>

#include "dispatch/dry/values.h"

namespace foothill::distributed {
namespace {

namespace dry = dispatch::dry;

// Data up to this size travels in the opening message.
constexpr size_t kOpeningDataBytes = size_t{64} << 10;
// A reduction holds two chunks from each peer: one arriving, one being folded. Each message
// costs wake-ups of Gloo's thread, so smaller chunks are slower.
constexpr size_t kChunkBytes = size_t{4} << 20;

// The tags on the wire.
enum Channel { kOffer, kAnswer, kData, kCollectives };

bool fits_opening(Bytes bytes) {
  return bytes.size() <= kOpeningDataBytes;
}

bool overlap(Bytes a, Bytes b) {
  const std::less<> before;
  return !a.empty() && !b.empty() && before(a.data(), b.data() + b.size()) &&
         before(b.data(), a.data() + a.size());
}

// As much of [begin, begin + size) as there is.
Bytes part(Bytes bytes, size_t begin, size_t size) {
  const Bytes rest = bytes.subspan(std::min(begin, bytes.size()));
  return rest.first(std::min(size, rest.size()));
}

// Both ends know a message's size, so both leave out a dry run's large ones.
Bytes worth_moving(Bytes bytes) {
  return dry::is_dry() && bytes.size() > dry::kSmallBytes ? Bytes() : bytes;
}

Bytes bytes_of(Intent& intent) {
  return std::as_writable_bytes(std::span(&intent, 1));
}

}  // namespace

struct Communicator::Exchange {
  const Intent& intent;
  const PerRank& sends;
  const PerRank& receives;
  Timeout timeout;

  Round round(Link& link) const { return {link, name_of(intent.operation), timeout, kCollectives}; }
};

Communicator::Communicator(std::unique_ptr<Wire> wire, int rank, std::vector<uint64_t> global_ranks)
    : link_(std::move(wire), rank, std::move(global_ranks)),
      declaration_bytes_(sizeof(Intent) + 2 * sizeof(int64_t) * (link_.size() + 1)) {
  for (int step = 1; step < link_.size(); ++step) peers_.push_back((rank + step) % link_.size());
}

Bytes Communicator::opening(std::vector<std::byte>& box, int rank) const {
  const size_t capacity = declaration_bytes_ + kOpeningDataBytes;
  box.resize(capacity * link_.size());
  return Bytes(box).subspan(rank * capacity, capacity);
}

const std::byte* Communicator::opening_data(int rank) {
  return opening(inbox_, rank).data() + declaration_bytes_;
}

void Communicator::collective(const Intent& intent, PerRank sends, PerRank receives,
                              Timeout timeout, bool& known) {
  const Exchange exchange{intent, sends, receives, timeout};
  if (!dry::is_alone()) open(exchange, known);
  for (PerRank* side : {&sends, &receives}) {
    for (Bytes& data : *side) data = worth_moving(data);
  }
  if (dry::is_alone()) {
    known = known && link_.size() == 1;
    return mirror(exchange);
  }
  const int own = link_.rank();
  if (intent.operation == Operation::kAllReduce && !fits_opening(sends[own])) {
    return all_reduce_in_slices(exchange);
  }

  // What is still to be read must not be overwritten first, as in all_to_all_single(x, x).
  std::vector<std::vector<std::byte>> copies;
  const bool own_part_unchanged =
      intent.reduction == Reduction::kNone && sends[own].data() == receives[own].data();
  for (int rank = 0; rank < link_.size(); ++rank) {
    Bytes& data = sends[rank];
    if (rank != own && fits_opening(data)) continue;
    const bool stays = data.data() == receives[own].data() && data.size() == receives[own].size();
    if (stays && (rank == own || own_part_unchanged)) continue;
    if (std::ranges::any_of(receives, [&](Bytes written) { return overlap(data, written); })) {
      data = copies.emplace_back(data.begin(), data.end());
    }
  }

  if (intent.reduction == Reduction::kNone) return move(exchange);
  reduce_opened(exchange);
}

// Each absent peer is taken to send what this rank does. Where that is nothing, nothing is written.
void Communicator::mirror(const Exchange& exchange) const {
  const Bytes own = exchange.sends[link_.rank()];
  if (exchange.intent.reduction != Reduction::kNone) {
    const std::vector<std::byte> copy(own.begin(), own.end());
    return reduce(exchange.intent.reduction, exchange.intent.dtype,
                  std::vector<const std::byte*>(link_.size(), copy.data()),
                  exchange.receives[link_.rank()]);
  }
  size_t total = 0;
  for (const Bytes to : exchange.receives) total += to.size();
  for (int rank = 0; rank < link_.size() && total <= dry::kSmallBytes; ++rank) {
    const Bytes to = exchange.receives[rank];
    const Bytes from =
        part(exchange.sends[rank].empty() ? own : exchange.sends[rank], 0, to.size());
    if (!from.empty()) std::memmove(to.data(), from.data(), from.size());
  }
}

void Communicator::open(const Exchange& exchange, bool& known) {
  const int ranks = link_.size();
  const size_t width = c10::elementSize(exchange.intent.dtype);
  const Bytes own = opening(inbox_, link_.rank()).first(declaration_bytes_);
  std::memcpy(own.data(), &exchange.intent, sizeof(Intent));
  auto* sizes = reinterpret_cast<int64_t*>(own.data() + sizeof(Intent));
  const ptrdiff_t after_sizes = ptrdiff_t{2} * ranks;
  sizes[after_sizes] = int64_t{known};
  for (int rank = 0; rank < ranks; ++rank) {
    sizes[rank] = static_cast<int64_t>(exchange.sends[rank].size() / width);
    sizes[ranks + rank] = static_cast<int64_t>(exchange.receives[rank].size() / width);
  }

  Round round = exchange.round(link_);
  for (const int peer : peers_) {
    const Bytes data = fits_opening(exchange.sends[peer]) ? exchange.sends[peer] : Bytes();
    const Bytes message = opening(outbox_, peer).first(own.size() + data.size());
    std::ranges::copy(data, std::ranges::copy(own, message.begin()).out);
    round.receive(opening(inbox_, peer), peer).send(message, peer);
  }
  round.finish();

  std::vector<Declaration> declarations(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const std::byte* message = opening(inbox_, rank).data();
    std::memcpy(&declarations[rank].intent, message, sizeof(Intent));
    declarations[rank].sends = reinterpret_cast<const int64_t*>(message + sizeof(Intent));
    declarations[rank].expects = declarations[rank].sends + ranks;
    known = known && declarations[rank].sends[after_sizes] != 0;
  }
  check_agreement(link_, declarations);
}

void Communicator::move(const Exchange& exchange) {
  Round round = exchange.round(link_);
  for (const int peer : peers_) {
    const Bytes incoming = exchange.receives[peer];
    if (fits_opening(incoming)) {
      std::copy_n(opening_data(peer), incoming.size(), incoming.data());
    } else {
      round.receive(incoming, peer);
    }
    if (!fits_opening(exchange.sends[peer])) round.send(exchange.sends[peer], peer);
  }
  const Bytes from = exchange.sends[link_.rank()];
  const Bytes to = exchange.receives[link_.rank()];
  if (from.data() != to.data()) std::ranges::copy(from, to.begin());
  round.finish();
}

void Communicator::reduce_opened(const Exchange& exchange) {
  const int own = link_.rank();
  Bytes result = exchange.receives[own];
  if (fits_opening(result)) {
    std::vector<const std::byte*> operands(link_.size(), exchange.sends[own].data());
    for (const int peer : peers_) operands[peer] = opening_data(peer);
    reduce(exchange.intent.reduction, exchange.intent.dtype, operands, result);
    result = {};
  }
  PerRank unsent = exchange.sends;
  for (Bytes& data : unsent) {
    if (fits_opening(data)) data = {};
  }
  reduce_in_chunks(exchange, unsent, result);
}

// In an all-reduce the ranks also hand their results to each other.
void Communicator::reduce_in_chunks(const Exchange& exchange, const PerRank& sends, Bytes result) {
  size_t longest = 0;
  for (const Bytes data : sends) longest = std::max(longest, data.size());
  if (longest == 0) return;
  const size_t capacity = std::min(kChunkBytes, result.size());
  chunks_.resize(std::max(chunks_.size(), 2 * capacity * link_.size()));
  const auto buffer = [&](size_t chunk, int peer) {
    return chunks_.data() + (chunk % 2 * link_.size() + peer) * capacity;
  };
  const auto chunk_of = [](Bytes data, size_t chunk) {
    return part(data, chunk * kChunkBytes, kChunkBytes);
  };

  std::array<Round, 2> rounds{exchange.round(link_), exchange.round(link_)};
  const auto start = [&](size_t chunk) {
    for (const int peer : peers_) {
      rounds.at(chunk % 2)
          .receive({buffer(chunk, peer), chunk_of(result, chunk).size()}, peer)
          .send(chunk_of(sends[peer], chunk), peer);
    }
  };
  Round sharing = exchange.round(link_);
  start(0);
  for (size_t chunk = 0; chunk * kChunkBytes < longest; ++chunk) {
    start(chunk + 1);
    rounds.at(chunk % 2).finish();
    std::vector<const std::byte*> operands(link_.size(),
                                           chunk_of(sends[link_.rank()], chunk).data());
    for (const int peer : peers_) operands[peer] = buffer(chunk, peer);
    reduce(exchange.intent.reduction, exchange.intent.dtype, operands, chunk_of(result, chunk));
    if (exchange.intent.operation != Operation::kAllReduce) continue;
    // What arrives replaces only what has been sent.
    for (const int peer : peers_) {
      sharing.receive(chunk_of(exchange.receives[peer], chunk), peer)
          .send(chunk_of(result, chunk), peer);
    }
  }
  sharing.finish();
}

// Each rank reduces one slice and hands it round. That moves as few bytes as a ring, but partial
// sums never travel, so they are never rounded to the tensor's dtype.
void Communicator::all_reduce_in_slices(const Exchange& exchange) {
  const int own = link_.rank();
  const auto slices = [&](Bytes whole) {
    constexpr size_t kLine = 64;
    const size_t size = (whole.size() / kLine / link_.size() + 1) * kLine;
    PerRank each;
    for (int rank = 0; rank < link_.size(); ++rank) each.push_back(part(whole, rank * size, size));
    return each;
  };
  const PerRank sends = slices(exchange.sends[own]);
  const PerRank results = slices(exchange.receives[own]);
  reduce_in_chunks({exchange.intent, sends, results, exchange.timeout}, sends, results[own]);
}

// The receiver answers an offer with its own intent, so that both ends learn of a difference.
void Communicator::send(const Intent& intent, Bytes data, int peer, Timeout timeout) {
  if (dry::is_alone()) return;
  const auto round = [&](Channel channel) { return Round(link_, "send", timeout, channel); };
  Intent offer = intent;
  Intent answer{};
  round(kOffer).send(bytes_of(offer), peer).finish();
  round(kAnswer).receive(bytes_of(answer), peer).finish();
  check_match(link_, Operation::kSend, link_.rank(), offer, peer, answer);
  round(kData).send(worth_moving(data), peer).finish();
}

int Communicator::receive(const Intent& intent, Bytes data, int peer, Timeout timeout) {
  if (dry::is_alone()) {
    std::ranges::fill(worth_moving(data), std::byte{0});
    return peer == kAnyRank ? peers_.front() : peer;
  }
  const auto round = [&](Channel channel) { return Round(link_, "recv", timeout, channel); };
  Intent offer{};
  Intent answer = intent;
  const int sender = round(kOffer).receive(bytes_of(offer), peer).finish();
  round(kAnswer).send(bytes_of(answer), sender).finish();
  check_match(link_, Operation::kRecv, sender, offer, link_.rank(), answer);
  round(kData).receive(worth_moving(data), sender).finish();
  return sender;
}

}  // namespace foothill::distributed
