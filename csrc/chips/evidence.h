// How Foothill knows what the card does. None of it has been checked on a card by Foothill.
#pragma once

#include <cstdint>
#include <string_view>

namespace foothill::chips {

// Strongest first.
enum class Evidence : uint8_t {
  kSource,    // Upstream's front end decides it.
  kCard,      // A user's log from a card shows it.
  kManual,    // Only a manual says so.
  kInferred,  // A guess, so it gives a doubt and never an error.
};

constexpr std::string_view name_of(Evidence evidence) {
  constexpr std::string_view kNames[] = {"source", "card", "manual", "inferred"};
  return kNames[static_cast<int>(evidence)];
}

struct Basis {
  Evidence evidence = Evidence::kInferred;
  // A file or manual page of Ascend/op-plugin or Ascend/pytorch, or a link. Empty in a finding that
  // is about Foothill and not the card.
  std::string_view source;
};

}  // namespace foothill::chips
