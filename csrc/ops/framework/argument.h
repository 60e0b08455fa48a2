// Arguments that know their names, so that a check can say which one is wrong.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>
#include <tuple>
#include <utility>

namespace foothill::ops {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;
using TwoTensors = std::tuple<Tensor, Tensor>;
using ThreeTensors = std::tuple<Tensor, Tensor, Tensor>;
using FourTensors = std::tuple<Tensor, Tensor, Tensor, Tensor>;

// A tensor, which is undefined if the argument is absent.
struct Argument : Tensor {
  Argument(std::string_view name, Tensor value) : Tensor(std::move(value)), name(name) {}
  Argument(std::string_view name, const OptionalTensor& value)
      : Argument(name, value.value_or(Tensor())) {}

  std::string_view name;
};

// A list, which is empty if the argument is absent.
template <class List>
struct Named : List {
  std::string_view name;
};

// PyTorch spells an absent tensor either as no value or as an undefined tensor.
inline bool given(const OptionalTensor& tensor) {
  return tensor.has_value() && tensor->defined();
}

}  // namespace foothill::ops
