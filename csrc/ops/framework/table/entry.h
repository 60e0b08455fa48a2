// An entry of operators.yaml as the generator writes it. Numbers are places in the schema.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ops/framework/call.h"
#include "ops/framework/table/frame.h"

namespace foothill::ops::table {

template <class Item>
using List = std::initializer_list<Item>;

enum class Role {
  kFunction,   // One opaque kernel.
  kComposite,  // Runs above autograd, and calls other operators.
  kForm,       // The out, in-place or functional form of `main`.
  kGradient,   // That of `main`, from its function under autograd.
};

struct AllowedDtypes {
  int argument;
  Dtypes dtypes;
};

struct Choice {
  int argument;
  List<std::string_view> values;
};

struct Limit {
  enum Subject { kDtype, kRank, kSize, kElements, kValue };

  int argument;
  Subject subject;
  List<int> dims;  // For kSize.
  int64_t min;
  int64_t max;
  int64_t multiple;
  Dtypes dtypes;
  chips::Families chips;
  ErrorCode code;
  chips::Basis basis;
};

// One argument of the operator that a formula calls.
struct Operand {
  enum Kind {
    kArgument,  // Of the forward call, as are the next three.
    kShape,
    kDtype,
    kLike,  // A tensor of its shape and dtype, whose values nobody needs.
    kResult,
    kGradient,  // Of a result.
    kNeeds,     // For each of that operator's results, whether autograd wants it.
    kDefault,
    kNone,
    kBool,
    kInt,
  };

  Kind kind;
  int64_t number;
};

struct Formula {
  struct Target {
    int argument;
    int result;  // The one that is its gradient.
  };

  std::string_view op = {};  // Empty if there is no derivative.
  List<Operand> operands = {};
  List<Target> targets = {};
  bool materializes = false;
};

// Unpacks the frame into the function's struct, calls it, and packs its results.
using Thunk = void (*)(const Call&, Frame&);

struct Entry {
  const char* schema;
  Role role;
  std::string_view main = {};
  std::string_view functional = {};  // Of an operator that writes.
  Thunk function = nullptr;
  Thunk front = nullptr;

  chips::Capability capability;
  std::optional<Kernels> kernels = {};
  List<AllowedDtypes> dtypes = {};
  List<Choice> choices = {};
  List<Limit> limits = {};
  List<int> unimplemented = {};
  List<int> on_cpu = {};

  List<int> writes = {};    // Beyond what the schema says.
  List<int> returned = {};  // For each result, the argument that it is or -1. Empty if all are new.
  bool moves = false;
  bool stateful = false;
  bool random = false;
  Formula backward = {};
};

// A global of this type adds its entries to the table.
struct Family {
  explicit Family(std::span<const Entry> entries);

  static std::vector<std::span<const Entry>>& all();
};

}  // namespace foothill::ops::table
