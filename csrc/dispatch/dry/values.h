// Which tensors of a dry run have values. It is a property of the storage.
//
// A large storage never has any, and nothing touches its bytes. A small one is known until
// something unknown is written to it. From then on its bytes are placeholders.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

#include "runtime/memory/dry.h"

namespace foothill::dispatch::dry {

using runtime::memory::is_dry;

inline constexpr size_t kSmallBytes = size_t{1} << 20;

// Whether this process stands for one rank of many, and has no peers.
bool is_alone();

// The host's tensors and empty ones are never large, and always known.
bool is_large(const at::Tensor& tensor);
bool is_known(const at::Tensor& tensor);

// A write to a tensor, which does not keep the tensor alive.
class Write {
 public:
  explicit Write(const at::Tensor& tensor);

  // Known values make the storage known only if they fill it.
  void finish(bool known) const;

 private:
  c10::weak_intrusive_ptr<c10::StorageImpl> storage_{c10::intrusive_ptr<c10::StorageImpl>()};
  bool fills_storage_ = false;
};

// These go through the journal to the report, where foothill/report/dry.py sets them apart.
void note_placeholder(std::string_view op, std::string_view detail);
void note_bound(std::string_view op, std::string_view detail);

}  // namespace foothill::dispatch::dry
