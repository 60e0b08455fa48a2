// Prepacked weights: copies of a tensor's values in a kernel's layout, kept between calls.
//
// A copy is used only while the weight is known to be unchanged: by its storage's version, or,
// where a pointer has escaped and there is no version, by a checksum of its bytes on every call.
#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/util/FunctionRef.h>

#include <memory>
#include <typeindex>
#include <vector>

namespace foothill::runtime {

class NpuStorage;

using AnyPrepacked = std::shared_ptr<const void>;

AnyPrepacked find_or_pack(const at::TensorBase& weight, std::type_index kind,
                          std::vector<int64_t> key, size_t bytes,
                          c10::function_ref<AnyPrepacked()> pack);

// What pack() makes of the weight, which takes about `bytes` of host memory. pack() must read
// through const_data_ptr(). `key` holds whatever else the result depends on, beyond the weight's
// values, dtype, sizes and strides.
template <class Pack>
auto prepacked(const at::TensorBase& weight, std::vector<int64_t> key, size_t bytes,
               const Pack& pack) {
  using Packed = const decltype(pack());
  return std::static_pointer_cast<Packed>(
      find_or_pack(weight, typeid(Pack), std::move(key), bytes,
                   [&]() -> AnyPrepacked { return std::make_shared<Packed>(pack()); }));
}

void drop_prepacked(NpuStorage& storage);
void drop_all_prepacked();

struct PrepackStats {
  size_t bytes = 0;       // Kept now.
  int64_t packs = 0;      // Made so far, kept or not.
  int64_t checksums = 0;  // Taken so far.
};
PrepackStats prepack_stats();

}  // namespace foothill::runtime
