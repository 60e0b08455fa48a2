// The text of an error as a list of printable parts, joined only on failure.
//
// Operators have hundreds of checks, and c10::str would compile a stream into each of them.
#pragma once

#include <initializer_list>
#include <ostream>
#include <string>

namespace foothill::ops {

// Refers to its value.
class ReasonPart {
 public:
  template <class Value>
  ReasonPart(const Value& value) : value_(&value), print_(print<Value>) {}
  ReasonPart(const char* text) : value_(text), print_(print_text) {}

  friend std::ostream& operator<<(std::ostream& out, const ReasonPart& part) {
    part.print_(out, part.value_);
    return out;
  }

 private:
  template <class Value>
  static void print(std::ostream& out, const void* value) {
    out << *static_cast<const Value*>(value);
  }
  static void print_text(std::ostream& out, const void* text) {
    out << static_cast<const char*>(text);
  }

  const void* value_;
  void (*print_)(std::ostream&, const void*);
};

using Reason = std::initializer_list<ReasonPart>;

std::string joined(Reason reason);

}  // namespace foothill::ops
