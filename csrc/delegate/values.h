// The tensors in a boxed argument or result, which may be a tensor or a list of them.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <utility>

#include "runtime/plain_tensor.h"

namespace foothill::delegate {

template <class Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList() && (value.isTensorList() || value.isOptionalTensorList())) {
    for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
  }
}

inline bool all_plain(c10::ArrayRef<c10::IValue> values) {
  bool plain = true;
  for (const c10::IValue& value : values) {
    for_each_tensor(value, [&](const at::Tensor& tensor) { plain &= runtime::is_plain(tensor); });
  }
  return plain;
}

// Lists are rebuilt, not edited: the caller may still hold them.
template <class Map>
void map_tensors(c10::IValue& value, const Map& map) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = map(std::move(value).toTensor());
  } else if (value.isList() && (value.isTensorList() || value.isOptionalTensorList())) {
    c10::impl::GenericList list = std::move(value).toList();
    if (list.use_count() > 1) list = list.copy();
    for (size_t i = 0; i < list.size(); ++i) {
      c10::IValue item = list.extract(i);
      map_tensors(item, map);
      list.set(i, item);
    }
    value = list;
  }
}

}  // namespace foothill::delegate
