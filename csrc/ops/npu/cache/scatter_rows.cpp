// Writing tokens' keys and values to their slots in paged caches.
#include "ops/framework/cache/paged_cache.h"
#include "ops/framework/overlap.h"
#include "ops/npu/cache/operators.h"

namespace foothill::ops::cache {
namespace {

// The value and its cache may be absent.
void scatter_rows(const Call& call, const args::ScatterRows& a, Paging paging) {
  check_cache(call, a.key_cache, paging, a.key);
  call.check_shape(a.slots, {a.key.sym_size(0)});
  if (a.value.defined()) {
    check_cache(call, a.value_cache, paging, a.value);
    call.check_shape(a.value, {a.key.sym_size(0), a.key.sym_size(1), a.value.sym_size(2)});
    check_same_blocks(call, a.value_cache, a.key_cache, paging);
  }
  if (call.is_meta()) return;
  check_writable(call, a.key_cache);
  if (a.value.defined()) check_writable(call, a.value_cache);

  const PagedCache keys(call, a.key_cache, paging);
  const Indices slots = keys.read_slots(call, a.slots);
  keys.write(slots, a.key);
  if (a.value.defined()) PagedCache(call, a.value_cache, paging).write(slots, a.value);
}

}  // namespace

void scatter_pa_kv_cache(const Call& call, const args::ScatterRows& a) {
  scatter_rows(call, a, a.cache_mode == "PA_NZ" ? Paging::kTiled : Paging::kPlain);
}

void scatter_keys(const Call& call, const args::ScatterRows& a) {
  scatter_rows(call, a, Paging::kPlain);
}

void reshape_and_cache(const Call& call, const args::ScatterRows& a) {
  scatter_rows(call, a, paging_by_format(call, a.key_cache, a.key));
}

}  // namespace foothill::ops::cache
