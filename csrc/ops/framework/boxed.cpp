#include "ops/framework/boxed.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <string>
#include <string_view>

namespace foothill::ops {

Stack call_operator(const char* name, Stack arguments) {
  const std::string_view whole = name;
  const size_t dot = whole.find('.');
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(
      std::string(whole.substr(0, dot)).c_str(),
      dot == std::string_view::npos ? "" : name + dot + 1);
  const auto& parameters = op.schema().arguments();
  for (size_t i = arguments.size(); i < parameters.size(); ++i) {
    arguments.push_back(parameters[i].default_value().value_or(c10::IValue()));
  }
  op.callBoxed(arguments);
  return arguments;
}

}  // namespace foothill::ops
