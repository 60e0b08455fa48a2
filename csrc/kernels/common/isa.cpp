#include "kernels/common/isa.h"

#include <hwy/targets.h>

#include <algorithm>
#include <cctype>
#include <stdexcept>

#if HWY_ARCH_X86_64
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace foothill::kernels {
namespace {

constexpr std::string_view kAmx = "amx";
constexpr bool kBuiltWithAmx = HWY_ARCH_X86_64 && (HWY_TARGETS & HWY_AVX3_DL) != 0;

// Highway gives each target one bit, and better targets lower ones.
std::vector<int64_t> best_first(int64_t targets) {
  std::vector<int64_t> bits;
  for (; targets != 0; targets &= targets - 1) bits.push_back(targets & -targets);
  return bits;
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  std::ranges::transform(result, result.begin(), [](unsigned char c) { return std::tolower(c); });
  return result;
}

// Highway says AVX3 for what everyone else calls AVX-512.
std::string name_of(int64_t target) {
  if (target == HWY_AVX3_DL) return "avx512_vnni";
  std::string name = lower_case(hwy::TargetName(target));
  if (name.starts_with("avx3")) name.replace(0, 4, "avx512");
  return name;
}

int64_t runnable_targets() {
  static const int64_t before_any_cap = hwy::SupportedTargets() & HWY_TARGETS;
  return before_any_cap;
}

// Linux enables AMX only for a process that asks, and whose signal stacks can hold the tiles.
bool obtain_amx() {
#if HWY_ARCH_X86_64
  constexpr unsigned kBFloat16TilesAndInt8 = 1 << 22 | 1 << 24 | 1 << 25;
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  unsigned unused = 0;
  unsigned features = 0;
  return (runnable_targets() & HWY_AVX3_DL) != 0 &&
         __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
         (features & kBFloat16TilesAndInt8) == kBFloat16TilesAndInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

bool has_amx() {
  static const bool obtained = obtain_amx();
  return obtained;
}

int64_t targets_above_cap = 0;
bool amx_above_cap = false;

int64_t target_named(std::string_view name) {
  if (kBuiltWithAmx && lower_case(name) == kAmx) return HWY_AVX3_DL;
  std::string choices(kBuiltWithAmx ? kAmx : "");
  for (const int64_t target : best_first(HWY_TARGETS)) {
    if (name_of(target) == lower_case(name)) return target;
    choices += (choices.empty() ? "" : ", ") + name_of(target);
  }
  throw std::invalid_argument("unknown instruction set '" + std::string(name) +
                              "'; choose one of " + choices);
}

}  // namespace

std::vector<std::string> available_isas() {
  std::vector<std::string> names;
  if (has_amx()) names.emplace_back(kAmx);
  for (const int64_t target : best_first(runnable_targets())) names.push_back(name_of(target));
  return names;
}

bool uses_amx() {
  return !amx_above_cap && has_amx();
}

std::string current_isa() {
  if (uses_amx()) return std::string(kAmx);
  return name_of(best_first(runnable_targets() & ~targets_above_cap).front());
}

void check_isa(std::string_view name) {
  if (!name.empty()) target_named(name);
}

void cap_isa(std::string_view name) {
  const int64_t runnable = runnable_targets();
  targets_above_cap = name.empty() ? 0 : runnable & (target_named(name) - 1);
  amx_above_cap = !name.empty() && lower_case(name) != kAmx;
  hwy::DisableTargets(targets_above_cap);
  // Highway would otherwise choose at the next kernel call, and while it does, it shows other
  // threads the processor's best target.
  hwy::GetChosenTarget().Update(runnable & ~targets_above_cap);
}

}  // namespace foothill::kernels
