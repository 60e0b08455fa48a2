#include "runtime/races/race.h"

#include <string>

#include "runtime/device/device.h"
#include "runtime/report/findings.h"

namespace foothill::runtime::races {
namespace {

bool is_hccls(const Race::Side& side) {
  return side.stream && kind_of(*side.stream) == StreamKind::kHccl;
}

// Streams go unnumbered, so that a race which recurs on the pool's next stream counts as the same.
std::string_view place_of(const Race::Side& side) {
  if (!side.stream) return "the host";
  if (side.stream->id() == 0) return "the default stream";
  return is_hccls(side) ? "hccl's stream" : "a side stream";
}

std::string describe_pending(const Race::Side& later, const Race::Side& earlier) {
  const bool alike = place_of(later) == place_of(earlier);
  return c10::str(alike ? "another stream" : place_of(earlier), " may still be ",
                  earlier.writes ? "writing" : "reading", " it for ",
                  later.stream ? "" : "the non-blocking ", earlier.actor.op);
}

struct Wording {
  std::string detail;
  std::string_view fix;
  std::string_view source;
};

Wording word_unordered(const Race::Side& later, const Race::Side& earlier) {
  const std::string detail =
      c10::str(place_of(later), later.writes ? " writes " : " reads ",
               later.stream ? "" : "pinned ", "memory while ", describe_pending(later, earlier));
  if (!later.stream) {
    return {detail,
            "First call synchronize() on that stream, or on an event recorded after the copy.",
            "CopyKernelOpApi.cpp"};
  }
  if (is_hccls(earlier)) {
    return {detail, "First call wait() on that collective's handle, with this stream current.",
            "ProcessGroupHCCL.cpp"};
  }
  return {detail, "First make this stream wait for that one, with wait_stream or wait_event.",
          "NPUStream.cpp"};
}

Wording word(const Race& race) {
  switch (race.cause) {
    case Race::kUnordered:
      return word_unordered(race.later, race.earlier);
    case Race::kReusedBlock:
      return {
          c10::str(place_of(race.later), " may reuse a freed tensor's memory while ",
                   describe_pending(race.later, race.earlier)),
          "Call record_stream on that tensor with that stream, or wait_stream before it is freed.",
          "NPUCachingAllocator.cpp"};
    case Race::kSharedPool:
      return {
          "a graph's result is stale: another graph that shares its pool overwrote it, in the "
          "replay",
          "Clone the result first, replay graphs in the order of their capture, or give each its "
          "own pool.",
          "NPUCachingAllocator.cpp"};
    case Race::kFreedSinceCapture:
      return {
          "the replay uses stale memory: the tensor has been freed or replaced since its capture",
          "Keep the captured tensor, and put new values into it with copy_.", "NPUGraph.cpp"};
    case Race::kChangedSinceCapture:
      return {"the replay uses a stale value: the CPU tensor has changed since its capture",
              "Keep the value in a tensor on the device, and change it with copy_.",
              "NPUGraph.cpp"};
  }
  return {};
}

}  // namespace

void Race::report() const {
  // Within one replay, it is the captured lines that tell the two apart.
  const bool inside = later.actor.replay != 0 && later.actor.replay == earlier.actor.replay;
  const auto site_of = [&](const Side& side) {
    return inside ? Site{side.actor.site.library, {}} : side.actor.site;
  };
  const Site site = site_of(later);
  const Site other = site_of(earlier);
  const Wording wording = word(*this);
  record_finding({FindingKind::kRace,
                  later.actor.op,
                  wording.detail,
                  wording.fix,
                  {chips::Evidence::kSource, wording.source},
                  &site,
                  &other});
}

void report_stale(Race::Cause cause, const Actor& replayed) {
  const Actor captured{replayed.op, {replayed.site.library, {}}};
  Race{cause, {replayed}, {captured}}.report();
}

}  // namespace foothill::runtime::races
