#include "ops/framework/table/frame.h"

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <algorithm>
#include <optional>
#include <type_traits>

namespace foothill::ops::table {

using c10::IValue;

template <class Item, class Read>
c10::ArrayRef<Item> Frame::list(size_t index, const Read& read) {
  if (arguments_[index].isNone()) return {};
  const c10::ArrayRef<IValue> values = arguments_[index].toListRef();
  if (values.empty()) return {};
  const auto items = std::make_shared<Item[]>(values.size());
  std::ranges::transform(values, items.get(), read);
  lists_.push_back(items);
  return c10::ArrayRef<Item>(items.get(), values.size());  // NOLINT: braces would make two bools.
}

template <class Field>
Field Frame::get(size_t index) {
  const IValue& value = arguments_[index];
  const std::string_view name = schema_.arguments()[index].name();
  if constexpr (std::is_same_v<Field, Argument>) {
    return {name, value.isNone() ? Tensor() : value.toTensor()};
  } else if constexpr (std::is_same_v<Field, Named<at::TensorList>>) {
    // The dispatcher does not look into optional lists, so it has not resolved a lazy negation.
    const auto read = [](const IValue& item) {
      const Tensor& tensor = item.toTensor();
      return tensor.is_neg() ? tensor.resolve_neg() : tensor;
    };
    return {list<Tensor>(index, read), name};
  } else if constexpr (std::is_same_v<Field, Named<at::IntArrayRef>>) {
    return {list<int64_t>(index, [](const IValue& item) { return item.toInt(); }), name};
  } else if constexpr (std::is_same_v<Field, Named<c10::SymIntArrayRef>>) {
    return {list<c10::SymInt>(index, [](const IValue& item) { return item.toSymInt(); }), name};
  } else if constexpr (std::is_same_v<Field, c10::ArrayRef<bool>>) {
    return list<bool>(index, [](const IValue& item) { return item.toBool(); });
  } else if constexpr (std::is_same_v<Field, c10::ArrayRef<double>>) {
    return list<double>(index, [](const IValue& item) { return item.toDouble(); });
  } else {
    return value.to<Field>();
  }
}

// Every type that tools/operator_table/cpp.py gives to a field.
template Argument Frame::get(size_t);
template Named<at::TensorList> Frame::get(size_t);
template Named<at::IntArrayRef> Frame::get(size_t);
template Named<c10::SymIntArrayRef> Frame::get(size_t);
template c10::ArrayRef<bool> Frame::get(size_t);
template c10::ArrayRef<double> Frame::get(size_t);
#define FOOTHILL_PLAIN_FIELD(...)          \
  template __VA_ARGS__ Frame::get(size_t); \
  template std::optional<__VA_ARGS__> Frame::get(size_t);
FOOTHILL_PLAIN_FIELD(int64_t)
FOOTHILL_PLAIN_FIELD(c10::SymInt)
FOOTHILL_PLAIN_FIELD(double)
FOOTHILL_PLAIN_FIELD(bool)
FOOTHILL_PLAIN_FIELD(std::string_view)
FOOTHILL_PLAIN_FIELD(at::Scalar)
FOOTHILL_PLAIN_FIELD(at::ScalarType)
FOOTHILL_PLAIN_FIELD(at::Layout)
FOOTHILL_PLAIN_FIELD(at::Device)
FOOTHILL_PLAIN_FIELD(at::Generator)
#undef FOOTHILL_PLAIN_FIELD

void Frame::push(Tensor result) {
  results_.emplace_back(std::move(result));
}

void Frame::push(const std::vector<Tensor>& result) {
  results_.emplace_back(result);
}

void Frame::push(const c10::SymInt& result) {
  results_.emplace_back(result);
}

void Frame::push(int64_t result) {
  results_.emplace_back(result);
}

void Frame::push(std::vector<IValue>&& results) {
  results_ = std::move(results);
}

}  // namespace foothill::ops::table
