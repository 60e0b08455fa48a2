// Which allocations the card's books hold, their statistics, and running out of memory.
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <mutex>
#include <span>
#include <tuple>
#include <utility>

#include "runtime/device/device.h"
#include "runtime/memory/books.h"
#include "runtime/memory/one_kernel.h"
#include "runtime/memory/storage.h"
#include "runtime/report/journal.h"

namespace foothill::runtime::memory {
namespace {

using c10::CachingAllocator::format_size;
using c10::CachingAllocator::Stat;
using c10::CachingDeviceAllocator::DeviceStats;

using Uncounted = OneKernel::Uncounted;

constinit thread_local OneKernel::List* uncounted_here = nullptr;

// Null once it has been released, or counted.
Allocation* allocation_of(const Uncounted& entry) {
  const auto found = all().allocations.find(entry.data);
  if (found == all().allocations.end()) return nullptr;
  Allocation& allocation = found->second;
  const bool waits = allocation.origin.serial == entry.serial && allocation.on_card == nullptr;
  return waits ? &allocation : nullptr;
}

MemoryState state_of(c10::DeviceIndex device) {
  const CardCache& card = all().devices.at(device).card;
  return {device, card.allocated(), card.reserved(), card.limit(), card.stats.num_alloc_retries};
}

void count_oversize(Stat& stat, size_t size, bool gained) {
  if (size < config().max_split) return;
  gained ? stat.increase(1) : stat.decrease(std::min<int64_t>(stat.current, 1));
}

void note_segment(Action action, const CardCache::Block& block) {
  const c10::Stream stream = block.arena->stream;
  all().history.note(action, stream, block.address, block.size);
  if (block.page != 0) return;
  count_oversize(all().devices.at(stream.device_index()).card.stats.oversize_segments, block.size,
                 action == Action::kSegmentAlloc);
}

void update_statistics(const Allocation& allocation, bool gained) {
  CardCache& card = all().devices.at(allocation.device).card;
  const CardCache::Block& block = *allocation.on_card;
  const auto update = gained ? add : subtract;
  update(card.stats.allocation, block.arena->small, 1);
  update(card.stats.allocated_bytes, block.arena->small, block.size);
  update(card.stats.requested_bytes, block.arena->small, allocation.requested_on_card);
  count_oversize(card.stats.oversize_allocations, block.size, gained);
  c10::reportMemoryUsageToProfiler(allocation.data,
                                   (gained ? 1 : -1) * static_cast<int64_t>(block.size),
                                   card.allocated(), card.reserved(), {kNpu, allocation.device});
}

void count_for_a_moment(const Allocation& beside, size_t bytes, const Holder& holder) {
  Allocation passing = beside;
  passing.data = &passing;
  count(passing, bytes, holder);
  uncount(passing);
  all().devices.at(passing.device).card.give_back(passing.on_card);
}

void count_survivors(std::span<Uncounted> entries, const Holder& holder) {
  // The order in which a kernel happens to make its results must not change where they lie.
  if (entries.size() > 1) {
    std::ranges::sort(entries, [](const Uncounted& a, const Uncounted& b) {
      return std::tie(b.bytes, a.serial) < std::tie(a.bytes, b.serial);
    });
  }
  for (const Uncounted& entry : entries) {
    Allocation* allocation = allocation_of(entry);
    if (allocation != nullptr && entry.bytes != 0) count(*allocation, entry.bytes, holder);
  }
  for (const Uncounted& entry : entries) {
    if (entry.passing == 0) continue;
    const auto found = all().allocations.find(entry.data);
    if (found != all().allocations.end()) count_for_a_moment(found->second, entry.passing, holder);
  }
}

template <class Visit>
void for_each_stat(DeviceStats& stats, Visit visit) {
  for (auto* array : {&stats.allocation, &stats.segment, &stats.active, &stats.inactive_split,
                      &stats.allocated_bytes, &stats.reserved_bytes, &stats.active_bytes,
                      &stats.inactive_split_bytes, &stats.requested_bytes}) {
    for (Stat& stat : *array) visit(stat);
  }
  visit(stats.oversize_allocations);
  visit(stats.oversize_segments);
}

void note_failure(c10::DeviceIndex device, size_t bytes, size_t host_bytes, const Holder& holder) {
  CardCache& card = all().devices.at(device).card;
  ++card.stats.num_ooms;
  journal::note_memory(device, true, [&](MemoryUse& use) {
    use.fail(state_of(device), bytes, host_bytes, holder.site);
  });
  all().history.note(Action::kOutOfMemory, current_stream(device), 0, bytes);
}

}  // namespace

const CacheConfig& config() {
  std::optional<CacheConfig>& known = all().config;
  if (known) return *known;
  const CacheConfig& read = known.emplace(CacheConfig::from_environment());
  for (DeviceMemory& device : all().devices) {
    device.card.fraction = read.fraction;
    device.card.on_segment = note_segment;
  }
  return read;
}

void change_cache_config(std::string_view text) {
  const std::scoped_lock lock(mutex);
  all().config = config().changed_by(text);
}

void count(Allocation& allocation, size_t bytes, const Holder& holder) {
  const c10::DeviceIndex device = allocation.device;
  const c10::MempoolId_t pool =
      allocation.pool != nullptr ? allocation.pool->id : c10::MempoolId_t();
  const c10::Stream stream = allocation.origin.stream;
  CardCache::Block* block = all().devices.at(device).card.take(
      {config(), pool, stream, CardCache::block_size(config(), bytes), allocation.captured});
  if (block == nullptr) card_is_full(device, bytes, holder);
  allocation.on_card = block;
  allocation.requested_on_card = bytes;
  allocation.origin.small = block->arena->small;
  allocation.context = all().history.note(Action::kAlloc, stream, block->address, bytes);
  update_statistics(allocation, true);
  journal::note_memory(device, true, [&](MemoryUse& use) {
    use.add(state_of(device), allocation.data, block->size, holder);
  });
}

void uncount(Allocation& allocation) {
  allocation.context =
      all().history.note(Action::kFree, allocation.origin.stream, allocation.on_card->address,
                         allocation.requested_on_card);
  update_statistics(allocation, false);
  // A forked worker that only drops its parent's tensors has not used the device.
  journal::note_memory(allocation.device, false, [&](MemoryUse& use) {
    use.remove(state_of(allocation.device), allocation.data);
  });
}

void note_reserved(c10::DeviceIndex device) {
  journal::note_memory(device, false, [&](MemoryUse& use) { use.update(state_of(device)); });
}

void card_is_full(c10::DeviceIndex device, size_t bytes, const Holder& holder) {
  note_failure(device, bytes, 0, holder);
  TORCH_CHECK_WITH(OutOfMemoryError, bytes < size_t{1} << 60,
                   "NPU out of memory. Tried to allocate more than 1EB memory.");
  const CardCache& card = all().devices.at(device).card;
  const size_t segment = CardCache::segment_size(config(), CardCache::block_size(config(), bytes));
  TORCH_CHECK_WITH(
      OutOfMemoryError, false, "NPU out of memory. Tried to allocate ", format_size(segment),
      " (NPU ", int{device}, "; ", format_size(CardCache::capacity()), " total capacity; ",
      format_size(card.allocated()), " already allocated; ",
      format_size(card.stats.active_bytes[0].current), " current active; ",
      format_size(card.free()), " free; ",
      card.fraction < 1 ? format_size(card.limit()) + " allowed; " : "",
      format_size(card.reserved()),
      " reserved in total by PyTorch).If reserved memory is >> allocated memory try setting "
      "max_split_size_mb to avoid fragmentation.");
}

void host_is_full(c10::DeviceIndex device, size_t bytes, const Holder& holder) {
  const CardCache& card = all().devices.at(device).card;
  if (card.allocated() + bytes > card.limit()) card_is_full(device, bytes, holder);
  note_failure(device, bytes, all().host_bytes, holder);
  TORCH_CHECK_WITH(OutOfMemoryError, false, "NPU out of memory. Tried to allocate ",
                   format_size(bytes), " (NPU ", int{device}, "; ", format_size(card.allocated()),
                   " already allocated). The card is not full, but the host is: Foothill keeps "
                   "device memory in the host's ",
                   format_size(all().host_bytes), ", which has no room for it.");
}

bool counts_later() {
  return uncounted_here != nullptr;
}

void count_later(const Allocation& allocation) {
  uncounted_here->push_back({allocation.data, allocation.origin.serial, allocation.requested});
}

OneKernel::OneKernel() {
  if (uncounted_here == nullptr) uncounted_here = &own_;
  first_ = uncounted_here->size();
}

OneKernel::~OneKernel() {
  try {
    count_results();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first error matters more.
  }
  if (uncounted_here == &own_) uncounted_here = nullptr;
}

void OneKernel::count_results() {
  if (own_.empty()) return;
  const auto once = c10::make_scope_exit([&] { own_.clear(); });
  const Holder holder = current_holder();
  const std::scoped_lock lock(mutex);
  count_survivors(own_, holder);
}

void OneKernel::count_nothing() const {
  uncounted_here->pop_back_n(uncounted_here->size() - first_);
}

void OneKernel::stand_for(const at::TensorBase& result, CardsUse use) const {
  const void* data = result.has_storage() ? pointer_of(result.storage()).get() : nullptr;
  const std::scoped_lock lock(mutex);
  const auto made = std::span(*uncounted_here).subspan(first_);
  const auto of_result = std::ranges::find_if(made, [&](const Uncounted& entry) {
    return entry.data == data && allocation_of(entry) != nullptr;
  });
  if (of_result == made.end()) return;  // It is empty, or inside a wrapper.
  for (Uncounted& entry : made) {
    if (entry.data != data && allocation_of(entry) != nullptr)
      entry.bytes = std::exchange(use.kept, 0);
  }
  // Where autograd has kept nothing, the card's kernel still makes it all.
  of_result->passing = use.kept + use.passing;
}

void OneKernel::count_as(const at::TensorBase& tensor, size_t bytes) const {
  const void* data = tensor.has_storage() ? pointer_of(tensor.storage()).get() : nullptr;
  for (Uncounted& entry : std::span(*uncounted_here).subspan(first_)) {
    if (entry.data == data) entry.bytes = bytes;
  }
}

// Far from the limit it is left uncounted, since it may be one of the kernel's temporaries.
void ensure_room(const void* data) {
  if (!counts_later()) return;
  const Holder holder{current_site()};
  const std::scoped_lock lock(mutex);
  const auto found = all().allocations.find(data);
  if (found == all().allocations.end() || found->second.on_card != nullptr) return;
  Allocation& allocation = found->second;
  const CardCache& card = all().devices.at(allocation.device).card;
  const size_t size = CardCache::block_size(config(), allocation.requested);
  const size_t most = CardCache::segment_size(config(), size) + config().expandable_page;
  if (card.reserved() + most > card.limit()) count(allocation, allocation.requested, holder);
}

void set_fraction(c10::DeviceIndex device, double fraction) {
  const std::scoped_lock lock(mutex);
  config();  // Or it would replace this later.
  all().devices.at(device).card.fraction = fraction;
}

double fraction(c10::DeviceIndex device) {
  const std::scoped_lock lock(mutex);
  config();
  return all().devices.at(device).card.fraction;
}

DeviceStats stats(c10::DeviceIndex device) {
  const std::scoped_lock lock(mutex);
  DeviceStats stats = all().devices.at(device).card.stats;
  // Asking must not fix the configuration before the program has set it.
  stats.max_split_size = static_cast<int64_t>(all().config.value_or(CacheConfig()).max_split);
  return stats;
}

void reset_peak_stats(c10::DeviceIndex device) {
  const std::scoped_lock lock(mutex);
  for_each_stat(all().devices.at(device).card.stats, [](Stat& stat) { stat.reset_peak(); });
}

void reset_accumulated_stats(c10::DeviceIndex device) {
  const std::scoped_lock lock(mutex);
  DeviceStats& stats = all().devices.at(device).card.stats;
  for_each_stat(stats, [](Stat& stat) { stat.reset_accumulated(); });
  stats.num_ooms = stats.num_alloc_retries = stats.num_sync_all_streams = 0;
  stats.num_device_alloc = stats.num_device_free = 0;
}

}  // namespace foothill::runtime::memory
