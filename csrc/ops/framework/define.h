// Registration of npu:: operators whose one function serves meta tensors too.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/library.h>

#include <string>
#include <utility>

namespace foothill::ops {

template <auto kFunction>
void define(torch::Library& library, const std::string& schema, torch::CppFunction autograd) {
  const std::string name = schema.substr(0, schema.find('('));
  library.def(schema.c_str());
  library.impl(name.c_str(), c10::DispatchKey::PrivateUse1, TORCH_FN(kFunction));
  library.impl(name.c_str(), c10::DispatchKey::Meta, TORCH_FN(kFunction));
  library.impl(name.c_str(), torch::dispatch(c10::DispatchKey::Autograd, std::move(autograd)));
}

// Backward through the operator raises.
template <auto kFunction>
void define_for_inference(torch::Library& library, const std::string& schema) {
  define<kFunction>(library, schema, torch::autograd::autogradNotImplementedFallback());
}

// kWithAutograd has the same signature, and applies a torch::autograd::Function.
template <auto kFunction, auto kWithAutograd>
void define_with_gradient(torch::Library& library, const std::string& schema) {
  define<kFunction>(library, schema, torch::CppFunction(TORCH_FN(kWithAutograd)));
}

// An autograd Function calls operators through the dispatcher, so that they can be traced.
template <class Signature>
c10::TypedOperatorHandle<Signature> find_operator(const char* name, const char* overload = "") {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, overload).typed<Signature>();
}

}  // namespace foothill::ops
