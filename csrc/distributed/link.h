// A group's connections: rounds of messages, and errors that say which rank failed.
#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "distributed/waiting.h"
#include "runtime/errors.h"

namespace foothill::distributed {

using Bytes = std::span<std::byte>;

inline constexpr int kAnyRank = -1;

// Carries messages. Those of one peer and tag arrive in order, and may be shorter than the memory
// that receives them. Any call throws once the connection is lost.
class Wire {
 public:
  class Transfer {
   public:
    virtual ~Transfer() = default;
    // Returns the peer, or nothing if the loss of some connection woke it. Running out of time
    // closes the wire.
    virtual std::optional<int> wait(Timeout timeout) = 0;
  };

  virtual ~Wire() = default;
  virtual std::unique_ptr<Transfer> send(Bytes bytes, int peer, int tag) = 0;
  virtual std::unique_ptr<Transfer> receive(Bytes bytes, int peer, int tag) = 0;
  // If so, a transfer with this peer has completed already, or never will.
  virtual bool has_lost(int peer) = 0;
  // Fails every transfer, here and at the peers. No memory is touched afterwards.
  virtual void close() = 0;
};

// Throws torch.distributed.DistBackendError "<op>: <reason>" with the card's trailer.
[[noreturn]] void fail_group(std::string_view op, runtime::ErrorCode code,
                             const std::string& reason);

class Link {
 public:
  Link(std::unique_ptr<Wire> wire, int rank, std::vector<uint64_t> global_ranks)
      : wire_(std::move(wire)), rank_(rank), global_ranks_(std::move(global_ranks)) {}
  ~Link();

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(global_ranks_.size()); }
  const std::vector<uint64_t>& global_ranks() const { return global_ranks_; }

  // "rank 2" or "ranks 0, 1 and 3", by their numbers in the world.
  std::string name(const std::vector<int>& ranks) const;

  // Later operations fail with `why`. Returns the earlier cause if it was closed already.
  std::string close(const std::string& why);

  // Throws in a forked child, which has neither the connections nor their threads.
  void check_process(std::string_view op) const;

 private:
  friend class Round;

  bool is_inherited() const { return getpid() != process_; }

  std::unique_ptr<Wire> wire_;
  int rank_;
  std::vector<uint64_t> global_ranks_;
  pid_t process_ = getpid();
  std::mutex mutex_;
  std::string why_closed_;
};

// Messages that travel together. If one fails the link closes, so that no rank waits in vain.
class Round {
 public:
  Round(Link& link, std::string_view op, Timeout timeout, int tag)
      : link_(&link), op_(op), timeout_(timeout), tag_(tag) {}

  // Both ends skip an empty message.
  Round& send(Bytes bytes, int peer) { return post(&Wire::send, bytes, peer); }
  Round& receive(Bytes bytes, int peer) { return post(&Wire::receive, bytes, peer); }

  // Waits for every message, and returns the peer of one. The round can then be used again.
  int finish();

 private:
  Round& post(decltype(&Wire::send) start, Bytes bytes, int peer);
  [[noreturn]] void fail(bool timed_out);

  Link* link_;
  std::string_view op_;
  Timeout timeout_;
  int tag_;
  std::deque<std::pair<int, std::unique_ptr<Wire::Transfer>>> transfers_;
  std::vector<int> failed_;
};

}  // namespace foothill::distributed
