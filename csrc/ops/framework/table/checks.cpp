#include "ops/framework/table/checks.h"

#include <algorithm>
#include <string>

#include "delegate/values.h"
#include "runtime/machine.h"

namespace foothill::ops::table {
namespace {

using c10::IValue;

bool contains(List<int> indices, size_t index) {
  return std::ranges::find(indices, static_cast<int>(index)) != indices.end();
}

bool is_absent(const IValue& value) {
  return value.isNone() || (value.isTensor() && !value.toTensor().defined());
}

void check_implemented(const Call& call, const c10::Argument& parameter, const IValue& value) {
  if (is_absent(value)) return;
  const auto& usual = parameter.default_value();
  if (usual && !usual->isNone() && value == *usual) return;
  runtime::not_implemented(c10::str("the argument ", parameter.name(), " of ", call.op()));
}

void check_choice(const Call& call, std::string_view name, const IValue& value,
                  List<std::string_view> choices) {
  if (value.isNone()) return;
  const std::string text = value.isString() ? value.toStringRef() : std::to_string(value.toInt());
  if (std::ranges::find(choices, text) != choices.end()) return;
  std::string listed;
  for (const std::string_view& choice : choices) {
    if (!listed.empty()) listed += &choice + 1 == choices.end() ? " or " : ", ";
    listed += choice;
  }
  call.fail(value.isString() ? kOpsParam : kOpsValue, name, " must be ", listed, ", but got ",
            text);
}

template <class... Parts>
void refuse(const Call& call, const Limit& limit, const Parts&... reason) {
  runtime::refuse(call.op(), {limit.basis, limit.code}, joined({reason...}));
}

bool is_within(const Limit& limit, int64_t number) {
  return number >= limit.min && number <= limit.max && number % limit.multiple == 0;
}

// Such as "at most 8", or "a multiple of 32 from 32 to 4096".
std::string bounds_of(const Limit& limit) {
  if (limit.min == limit.max) return std::to_string(limit.min);
  const bool has_min = limit.min != INT64_MIN;
  const bool has_max = limit.max != INT64_MAX;
  std::string range = has_min && has_max ? c10::str("from ", limit.min, " to ", limit.max)
                      : has_min          ? c10::str("at least ", limit.min)
                      : has_max          ? c10::str("at most ", limit.max)
                                         : "";
  if (limit.multiple == 1) return range;
  const char* link = range.empty() ? "" : has_min && has_max ? " " : ", ";
  return c10::str(limit.dims.size() > 1 ? "multiples of " : "a multiple of ", limit.multiple, link,
                  range);
}

std::string sizes_named(c10::ArrayRef<int> dims) {
  if (dims.equals({-1})) return "the last size";
  if (dims.equals({-2, -1})) return "the last two sizes";
  return dims.size() == 1 ? c10::str("size ", dims[0]) : c10::str("the sizes ", dims);
}

void check_tensor_limit(const Call& call, const Limit& limit, std::string_view name,
                        const Tensor& tensor) {
  if (limit.subject == Limit::kDtype) {
    if (std::ranges::find(limit.dtypes, tensor.scalar_type()) != limit.dtypes.end()) return;
    refuse(call, limit, name, " must be ", dtype_choices(limit.dtypes), ", but got ",
           dtype_name(tensor.scalar_type()));
  } else if (limit.subject == Limit::kRank) {
    if (is_within(limit, tensor.dim())) return;
    refuse(call, limit, name, " must have ", bounds_of(limit), " dimensions, but got ",
           tensor.dim());
  } else if (tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) {
    return;  // See Call::has_known_sizes().
  } else if (limit.subject == Limit::kElements) {
    if (tensor.numel() != 0) return;
    refuse(call, limit, name, " must not be empty, but got shape ", tensor.sizes());
  } else {
    const auto fits = [&](int dim) {
      return dim < -tensor.dim() || dim >= tensor.dim() || is_within(limit, tensor.size(dim));
    };
    if (std::ranges::all_of(limit.dims, fits)) return;
    refuse(call, limit, sizes_named(limit.dims), " of ", name, " must be ", bounds_of(limit),
           ", but got shape ", tensor.sizes());
  }
}

void check_limit(const Call& call, const Limit& limit, std::string_view name, const IValue& value) {
  if ((runtime::settings().chip.family & limit.chips) == 0) return;
  if (limit.subject != Limit::kValue) {
    delegate::for_each_tensor(
        value, [&](const Tensor& tensor) { check_tensor_limit(call, limit, name, tensor); });
  } else if (value.isBool()) {
    if (is_within(limit, value.toBool())) return;
    refuse(call, limit, name, " must be ", value.toBool() ? "False" : "True");
  } else if (value.isInt() && !is_within(limit, value.toInt())) {
    refuse(call, limit, name, " must be ", bounds_of(limit), ", but got ", value.toInt());
  }
}

}  // namespace

Call make_call(std::string_view op, const Entry& entry, const c10::FunctionSchema& schema,
               dispatch::ConstValues arguments, bool is_repeat) {
  Call::Inputs inputs;
  c10::Device device = c10::DeviceType::CPU;
  const auto add = [&](size_t index, const Tensor& tensor, const char* rule) {
    const std::string& name = schema.arguments()[index].name();
    if (!tensor.defined()) runtime::fail(op, kOpsParam, name + rule);
    if (tensor.is_cpu() && contains(entry.on_cpu, index)) return;
    inputs.emplace_back(name, tensor);
    if (device.is_cpu()) device = tensor.device();
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    const IValue& value = arguments[i];
    if (value.isTensor()) {
      if (value.toTensor().defined() ||
          schema.arguments()[i].type()->kind() == c10::TypeKind::TensorType) {
        add(i, value.toTensor(), " must be a tensor, but got None");
      }
    } else if (value.isTensorList()) {
      for (const IValue& item : value.toListRef()) {
        add(i, item.toTensor(), " must hold tensors, but holds None");
      }
    }
  }
  for (const Argument& input : inputs) {
    // A composite leaves the devices' numbers to the operators that it calls.
    if (entry.role == Role::kComposite && input.device().type() == device.type()) continue;
    if (input.device() != device) {
      runtime::fail_on_mixed_devices(op, input.name, input.device(), device);
    }
  }
  // The class and the last sentence are PyTorch's, whose own message lists every other backend.
  TORCH_CHECK_NOT_IMPLEMENTED(
      !device.is_cpu() || inputs.empty(), op,
      ": Expected all tensors to be on the same device, but the inputs are on cpu, not npu. ",
      "Could not run '", schema.operator_name(), "' with arguments from the 'CPU' backend.",
      runtime::error_trailer(kOpsParam));
  return {op, std::move(inputs), device, entry.kernels.value_or(Kernels::kBoth), is_repeat};
}

void check_entry(const Call& call, const Entry& entry, const c10::FunctionSchema& schema,
                 dispatch::ConstValues arguments) {
  const auto name_of = [&](int index) -> std::string_view {
    return schema.arguments()[index].name();
  };
  call.require(entry.capability);
  if (entry.kernels) call.choose(*entry.kernels);
  for (const int index : entry.unimplemented) {
    check_implemented(call, schema.arguments()[index], arguments[index]);
  }
  for (const Choice& choice : entry.choices) {
    check_choice(call, name_of(choice.argument), arguments[choice.argument], choice.values);
  }
  for (const AllowedDtypes& allowed : entry.dtypes) {
    delegate::for_each_tensor(arguments[allowed.argument], [&](const Tensor& tensor) {
      call.check_dtype({name_of(allowed.argument), tensor}, allowed.dtypes);
      if (!entry.moves) call.require_arithmetic(tensor.scalar_type());
    });
  }
  for (const Limit& limit : entry.limits) {
    check_limit(call, limit, name_of(limit.argument), arguments[limit.argument]);
  }
}

}  // namespace foothill::ops::table
