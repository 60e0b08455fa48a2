#include "ops/framework/aten_rule.h"

#include "runtime/device/device.h"

namespace foothill::ops {

const c10::IValue& AtenArguments::operator[](std::string_view name) const {
  static const c10::IValue none;
  const auto index = schema_.argumentIndexWithName(name);
  return index ? values_[*index] : none;
}

Argument AtenArguments::tensor(std::string_view name) const {
  const c10::IValue& value = (*this)[name];
  return {name, value.isTensor() ? value.toTensor() : Tensor()};
}

Call AtenArguments::call(std::string_view op) const {
  Call::Inputs inputs;
  for (size_t i = 0; i < values_.size(); ++i) {
    const c10::Argument& parameter = schema_.arguments()[i];
    if (values_[i].isTensor() && values_[i].toTensor().defined() && !parameter.is_out()) {
      inputs.emplace_back(parameter.name(), values_[i].toTensor());
    }
  }
  return {op, std::move(inputs), runtime::kNpu, Kernels::kBoth, /*is_repeat=*/false};
}

}  // namespace foothill::ops
