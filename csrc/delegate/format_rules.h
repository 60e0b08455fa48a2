// What storage formats mean for one ATen operator: which kernel generation they send it to, and
// which formats its results then have.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>

#include <optional>
#include <string>

#include "chips/formats.h"
#include "chips/operators.h"

namespace foothill::delegate {

class FormatRules {
 public:
  struct Request {
    std::optional<chips::Format> format;  // None means the ordinary one for the rank.
    bool keep = false;                    // Even where internal formats are not allowed.
  };
  using Requests = c10::SmallVector<Request, 3>;  // One for each result.

  FormatRules() = default;  // No rules.
  FormatRules(const c10::FunctionSchema& schema, const chips::OperatorRules& rules);

  // Before the call. Refuses if no kernel of this chip takes the arguments' formats.
  Requests check(c10::ArrayRef<c10::IValue> arguments) const;

  static void apply(const Requests& requests, c10::ArrayRef<c10::IValue> results);

 private:
  class Arguments;

  bool runs_on_aclop(const Arguments& arguments) const;
  Requests aclop_formats(const Arguments& arguments) const;

  const c10::FunctionSchema* schema_ = nullptr;
  std::string stem_;
  chips::CardKernels kernels_;
  bool multiplies_ = false;
};

}  // namespace foothill::delegate
