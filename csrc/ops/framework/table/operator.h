// An entry as a running operator.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <map>
#include <optional>
#include <string>

#include "dispatch/operator_info.h"
#include "dispatch/rules/tables.h"
#include "ops/framework/boxed.h"
#include "ops/framework/table/entry.h"

namespace foothill::ops::table {

// Each method that takes a stack finds the arguments there, and nothing else, and leaves the
// results.
class Operator {
 public:
  explicit Operator(const Entry& entry);
  Operator(const Operator&) = delete;
  Operator& operator=(const Operator&) = delete;

  // By names such as "npu::npu_slice.out".
  static std::map<std::string, Operator, std::less<>>& all();
  static const Operator& named(std::string_view name) { return all().find(name)->second; }

  // Once every operator has been made and defined.
  void link();

  const Entry& entry() const { return entry_; }
  const c10::FunctionSchema& schema() const { return schema_; }
  const c10::OperatorHandle& handle() const { return *handle_; }
  const dispatch::OperatorInfo& info() const { return info_; }
  const Operator& main() const { return *main_; }
  c10::ArrayRef<size_t> written() const { return written_; }
  // The schema shows no write of that argument, and gives it back as if it were a new result.
  bool returns_as_new(size_t argument) const;

  // The kernel on the npu, and on meta tensors.
  void launch(Stack& stack) const;
  void rehearse(Stack& stack) const;

  // The function alone, after its entry's checks, with whatever dispatch keys are on.
  void compose(Stack& stack) const;

  // The same as one launch, whose steps autograd records.
  void launch_above_autograd(Stack& stack) const;

  void run_front(Stack& stack, c10::function_ref<void(Stack&)> rest) const;

  // For an operator that writes: calls its functional form, and copies the results back.
  void write_through_functional(Stack& stack) const;

 private:
  Call call_on(dispatch::ConstValues arguments) const;
  dispatch::ConstValues mains_arguments(dispatch::ConstValues arguments) const;
  void check(dispatch::ConstValues arguments) const;
  void check_targets(const Call& call, const Stack& stack) const;

  dispatch::Values compute(Stack& stack, bool above_autograd) const;
  void run_function(const Call& call, Stack& stack) const;
  void run_writing_form(const Call& call, Stack& stack) const;
  void run_functional_form(const Call& call, Stack& stack) const;
  Stack with_returned_arguments(const Stack& arguments, Stack fresh) const;

  const Entry& entry_;
  const c10::FunctionSchema schema_;
  dispatch::OperatorInfo info_;
  dispatch::TableRules rules_;
  std::string name_;  // In errors. Forms and gradients that only Foothill calls use their main's.
  c10::SmallVector<size_t, 4> written_;
  const Operator* main_ = this;
  const c10::OperatorHandle* handle_ = nullptr;
};

}  // namespace foothill::ops::table
