// What the ranks tell each other before data moves, and the check that they mean the same thing.
#pragma once

#include <c10/core/ScalarType.h>

#include <cstdint>
#include <span>
#include <string_view>

#include "distributed/link.h"
#include "distributed/reduction.h"

namespace foothill::distributed {

enum class Operation : uint8_t {
  kBarrier,
  kBroadcast,
  kAllReduce,
  kReduce,
  kAllGather,
  kGather,
  kScatter,
  kReduceScatter,
  kAllToAll,
  kSend,
  kRecv,
};

// As torch.distributed spells it: "all_reduce".
std::string_view name_of(Operation operation);

// Every rank's must be the same. It travels as it lies in memory, and has no padding.
struct Intent {
  Operation operation;
  c10::ScalarType dtype = c10::ScalarType::Byte;
  Reduction reduction = Reduction::kNone;
  bool last = true;  // False if more tensors of a coalesced call follow.
  int32_t root = 0;
  int64_t elements = 0;  // Zero where the ranks' tensors may differ in size.

  bool operator==(const Intent&) const = default;
};

struct Declaration {
  Intent intent;
  // Elements for and from each rank.
  const int64_t* sends;
  const int64_t* expects;
};

// Takes each rank's declaration. All ranks see the same ones, so either all throw or none does.
void check_agreement(const Link& link, std::span<const Declaration> declarations);

void check_match(const Link& link, Operation own, int sender, const Intent& sent, int receiver,
                 const Intent& expected);

}  // namespace foothill::distributed
