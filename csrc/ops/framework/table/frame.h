// The boxed arguments and results of one call, as a function's own types.
//
// Nothing is inline, so that an operator costs the compiler a few calls and no template instance.
#pragma once

#include <memory>
#include <string_view>
#include <tuple>
#include <vector>

#include "ops/framework/argument.h"

namespace c10 {
struct FunctionSchema;
struct IValue;
}  // namespace c10

namespace foothill::ops {
struct Next;
}

namespace foothill::ops::table {

class Frame {
 public:
  Frame(const c10::FunctionSchema& schema, const c10::IValue* arguments,
        std::vector<c10::IValue>& results, const Next* next = nullptr)
      : schema_(schema), arguments_(arguments), results_(results), next_(next) {}

  // Lists and strings last as long as the frame.
  template <class Field>
  Field get(size_t index);

  const Next& next() const { return *next_; }

  void push(Tensor result);
  void push(const std::vector<Tensor>& result);
  void push(const c10::SymInt& result);
  void push(int64_t result);
  void push(std::vector<c10::IValue>&& results);

  template <class... Results>
  void push(std::tuple<Results...> results) {
    std::apply([this](auto&... each) { (push(std::move(each)), ...); }, results);
  }

 private:
  template <class Item, class Read>
  c10::ArrayRef<Item> list(size_t index, const Read& read);

  const c10::FunctionSchema& schema_;
  const c10::IValue* arguments_;
  std::vector<c10::IValue>& results_;
  const Next* next_;
  std::vector<std::shared_ptr<void>> lists_;
};

}  // namespace foothill::ops::table
