// Tensors as a task keeps them.
//
// A graph keeps addresses, and owns no tensor. But no replay may touch memory that has gone back to
// the system or to another tensor outside the graph's pool, so that memory is kept from reuse.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <memory>
#include <vector>

#include "runtime/races/region.h"
#include "runtime/streams/backlog.h"

namespace foothill::runtime::streams {

class FrozenStorage;

class FrozenTensor {
 public:
  // For a stream that is only held: this one owns the tensor's storage.
  explicit FrozenTensor(const at::Tensor& tensor);

  // A tensor over the same bytes. If the program has since freed them, that is a finding.
  at::Tensor thaw(const Turn& turn) const;

 private:
  friend class FrozenMemory;
  FrozenTensor(const at::Tensor& tensor, std::shared_ptr<FrozenStorage> storage);

  std::shared_ptr<FrozenStorage> storage_;
  c10::DimVector sizes_;
  c10::DimVector strides_;
  int64_t offset_;
  size_t bytes_;  // Of the storage, up to the last element.
  caffe2::TypeMeta dtype_;
  bool conj_;
  bool neg_;
};

// The memory that one graph, or one update of it, refers to.
class FrozenMemory {
 public:
  FrozenTensor freeze(const at::Tensor& tensor, bool written);

  // Whether it writes any of these bytes.
  bool writes(const void* data, size_t bytes) const;

 private:
  std::map<std::pair<const c10::StorageImpl*, const void*>, std::shared_ptr<FrozenStorage>>
      storages_;
  std::map<uintptr_t, uintptr_t> written_;  // Disjoint ranges, as the end and then the start.
};

// For a task on this stream.
FrozenTensor freeze(c10::Stream stream, const at::Tensor& tensor, bool written);

// torch_npu._C._weak_ref_tensor: an alias that lets a graph's pool reuse the tensor's memory.
at::Tensor weak_alias(const at::Tensor& tensor);

}  // namespace foothill::runtime::streams
