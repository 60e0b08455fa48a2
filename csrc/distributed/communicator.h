// The collectives and point-to-point messages of one group, on plain memory.
//
// Every collective is the same exchange: this rank has some bytes for each rank, and expects some
// from each. It opens with one message to each peer, which holds the declaration of agreement.h and
// any data that is small enough. So a small collective is a single round, check included.
#pragma once

#include <cstddef>
#include <vector>

#include "distributed/agreement.h"
#include "distributed/link.h"

namespace foothill::distributed {

using PerRank = std::vector<Bytes>;

class Communicator {
 public:
  Communicator(std::unique_ptr<Wire> wire, int rank, std::vector<uint64_t> global_ranks);

  Link& link() { return link_; }

  // One at a time. In a reduction all of `receives` are the same memory, which gets the result.
  // After a disagreement nothing has been written, and the group is still in step.
  // In a dry run, `known` says whether what is sent has values, and then whether what came has.
  void collective(const Intent& intent, PerRank sends, PerRank receives, Timeout timeout,
                  bool& known);

  // One at a time for each peer, beside collectives. receive() returns the sender.
  void send(const Intent& intent, Bytes data, int peer, Timeout timeout);
  int receive(const Intent& intent, Bytes data, int peer, Timeout timeout);

 private:
  struct Exchange;

  void open(const Exchange& exchange, bool& known);
  void mirror(const Exchange& exchange) const;
  void move(const Exchange& exchange);
  void reduce_opened(const Exchange& exchange);
  void reduce_in_chunks(const Exchange& exchange, const PerRank& sends, Bytes result);
  void all_reduce_in_slices(const Exchange& exchange);

  Bytes opening(std::vector<std::byte>& box, int rank) const;
  const std::byte* opening_data(int rank);

  Link link_;
  std::vector<int> peers_;  // From the next rank on, so that all do not turn to rank 0 first.
  size_t declaration_bytes_;
  std::vector<std::byte> outbox_;
  std::vector<std::byte> inbox_;
  std::vector<std::byte> chunks_;
};

}  // namespace foothill::distributed
