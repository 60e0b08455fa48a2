#pragma once

#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/library.h>

#include <string>

namespace foothill::ops::quant {

// Defines an operator that has no derivative, and whose one function serves meta tensors too.
template <auto kFunction>
void define_for_inference(torch::Library& library, const std::string& schema) {
  const std::string name = schema.substr(0, schema.find('('));
  library.def(schema.c_str());
  library.impl(name.c_str(), c10::DispatchKey::PrivateUse1, TORCH_FN(kFunction));
  library.impl(name.c_str(), c10::DispatchKey::Meta, TORCH_FN(kFunction));
  library.impl(name.c_str(), c10::DispatchKey::Autograd,
               torch::autograd::autogradNotImplementedFallback());
}

}  // namespace foothill::ops::quant
