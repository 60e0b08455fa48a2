#include "dispatch/rules/tables.h"

#include <ATen/ops/_local_scalar_dense_native.h>

#include <unordered_map>

#include "chips/operand.h"
#include "delegate/values.h"
#include "dispatch/rules/formats.h"
#include "runtime/dtype_sets.h"
#include "runtime/machine.h"
#include "runtime/memory/layout.h"
#include "runtime/rules.h"

namespace foothill::dispatch {
namespace {

using chips::Operand;

constexpr int kAbsent = -1;  // This form of the operator lacks it.
constexpr int kEveryTensor = -2;

// Makes operands of arguments, and notes whether any is symbolic.
struct OperandReader {
  bool saw_symbol = false;

  Operand tensor(const at::Tensor& tensor) {
    Operand operand;
    if (!tensor.defined()) return operand;
    operand.kind = Operand::kTensor;
    operand.dtype = runtime::bit_of(tensor.scalar_type());
    operand.rank = tensor.dim();
    if (tensor.has_storage()) operand.format = runtime::format_of(tensor);
    operand.on_cpu = tensor.is_cpu();
    operand.requires_grad = tensor.requires_grad();
    if (tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides() || tensor.is_nested() ||
        tensor.layout() != at::kStrided) {
      saw_symbol = true;
      return operand;
    }
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number() &&
        !tensor.key_set().has(c10::DispatchKey::Python)) {
      operand.number = tensor.scalar_type() == at::kDouble
                           ? *static_cast<const double*>(tensor.const_data_ptr())
                           : at::native::_local_scalar_dense_cpu(tensor).toComplexDouble().real();
    }
    operand.sizes = {tensor.sizes().data(), tensor.sizes().size()};
    operand.strides = {tensor.strides().data(), tensor.strides().size()};
    operand.contiguous = tensor.is_contiguous();
    return operand;
  }

  static void append(Operand& list, Operand item) {
    list.dtype |= item.dtype;
    list.items.push_back(std::move(item));
  }

  Operand read(const c10::IValue& value, bool is_dtype = false) {
    if (value.isTensor()) return tensor(value.toTensor());
    Operand operand;
    if (value.isNone()) return operand;
    if (value.isSymInt() || value.isSymFloat() || value.isSymBool()) {
      operand.kind = Operand::kOther;
      saw_symbol = true;
    } else if (value.isInt() && is_dtype) {
      operand.kind = Operand::kDtype;
      operand.number = static_cast<double>(value.toInt());
      const bool known = value.toInt() >= 0 && value.toInt() < 64;
      operand.dtype = known ? chips::dtype_bit(static_cast<int>(value.toInt())) : 0;
    } else if (value.isScalar()) {
      const at::Scalar scalar = value.toScalar();
      operand.kind = value.isBool() ? Operand::kBool : Operand::kNumber;
      operand.dtype = runtime::bit_of(scalar.type());
      operand.number = scalar.toComplexDouble().real();
    } else if (value.isString()) {
      operand.kind = Operand::kText;
      operand.text = value.toStringRef();
    } else if (value.isList()) {
      operand.kind = Operand::kList;
      for (const c10::IValue& item : value.toListRef()) append(operand, read(item));
    } else {
      operand.kind = Operand::kOther;
    }
    return operand;
  }

  Operand at(int place, const c10::FunctionSchema& schema, ConstValues arguments) {
    if (place >= 0) {
      if (!arguments[place].isInt()) return read(arguments[place]);
      const c10::Type* type = schema.arguments()[place].real_type().get();
      if (const auto* optional = type->castRaw<c10::OptionalType>()) {
        type = optional->getElementType().get();
      }
      return read(arguments[place], type->kind() == c10::TypeKind::ScalarTypeType);
    }
    Operand all;
    if (place == kAbsent) return all;
    all.kind = Operand::kList;
    for (const c10::IValue& value : arguments) {
      delegate::for_each_tensor(value, [&](const at::Tensor& each) {
        if (!each.is_cpu()) append(all, tensor(each));
      });
    }
    return all;
  }
};

std::string describe_operands(const chips::Rule& rule, std::span<const Operand> operands) {
  std::string text;
  for (size_t i = 0; const std::string_view name : chips::words_of(rule.operands)) {
    const Operand& operand = operands[i++];
    if (!operand.given()) continue;
    text.append(text.empty() ? "" : ", ").append(name).append("=").append(describe(operand));
  }
  return text;
}

// In the tables' order, under each word of their `operators`.
const auto& conditional_rules() {
  static const auto* const index = [] {
    auto* found = new std::unordered_map<std::string_view, std::vector<const chips::Rule*>>;
    for (const auto& table : chips::rule_tables()) {
      for (const chips::Rule& rule : table) {
        if (rule.when == nullptr) continue;
        for (const auto word : chips::words_of(rule.operators)) (*found)[word].push_back(&rule);
      }
    }
    return found;
  }();
  return *index;
}

}  // namespace

TableRules::TableRules(const c10::FunctionSchema& schema) : schema_(&schema) {
  const std::string name = schema.name().substr(schema.name().rfind(':') + 1);
  const std::string overload = schema.overload_name().empty() ? "default" : schema.overload_name();
  for (const std::string& key : {chips::stem_of(name), c10::str(name, ".", overload)}) {
    const auto found = conditional_rules().find(key);
    if (found == conditional_rules().end()) continue;
    for (const chips::Rule* rule : found->second) {
      Bound& bound = rules_.emplace_back(Bound{rule, {}});
      for (const std::string_view operand : chips::words_of(rule->operands)) {
        bound.places.push_back(schema.argumentIndexWithName(operand).value_or(
            operand == "arguments" ? kEveryTensor : kAbsent));
      }
    }
  }
}

void TableRules::check(std::string_view op, ConstValues arguments, chips::Generation generation,
                       Verdict& verdict) const {
  const chips::Family family = runtime::settings().chip.family;
  for (const auto& [rule, places] : rules_) {
    if (verdict.refused) return;
    if ((rule->chips & family) == 0 || rule->generation.value_or(generation) != generation)
      continue;
    OperandReader reader;
    c10::SmallVector<Operand, 4> operands;
    for (const int place : places) operands.push_back(reader.at(place, *schema_, arguments));
    // A limit on a symbolic size waits for the real call: a guard would narrow a dynamic dimension.
    if ((reader.saw_symbol && rule->reads_sizes) || !rule->when(operands.data())) continue;
    const bool refuses = rule->effect == chips::Rule::kRefusal;
    verdict.refused = runtime::apply_rule(
        op, *rule, refuses ? describe_operands(*rule, {operands.data(), operands.size()}) : "");
    if (rule->effect == chips::Rule::kFallback) verdict.may_overflow = false;
  }
}

Rule table_rule(const OperatorInfo& op, const chips::OperatorRules& card) {
  TableRules rules(op.schema);
  if (rules.empty()) return {};
  return [rules = std::move(rules), &schema = op.schema, name = op.name, kernels = card.kernels](
             ConstValues arguments, Verdict& verdict) {
    rules.check(name, arguments, generation_of(name, kernels, schema, arguments), verdict);
  };
}

}  // namespace foothill::dispatch
