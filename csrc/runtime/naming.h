#pragma once

#include <c10/util/Exception.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <typeinfo>

namespace foothill::runtime {

// For an operator built from PyTorch's, whose errors would not say what the user had called.
template <class Body>
decltype(auto) with_name_in_errors(std::string_view op, const Body& body) {
  try {
    return body();
  } catch (c10::Error& error) {
    if (error.msg().find(op) == std::string::npos) error.add_context("in " + std::string(op));
    throw;
  } catch (const std::runtime_error& error) {
    // Such as a Scalar that overflows its dtype. Subclasses mean something to their catchers.
    if (typeid(error) != typeid(std::runtime_error)) throw;
    TORCH_CHECK(false, op, ": ", error.what());
  }
}

}  // namespace foothill::runtime
