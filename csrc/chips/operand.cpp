#include "chips/operand.h"

#include <cmath>
#include <sstream>

namespace foothill::chips {
namespace {

int64_t at_dim(Sizes values, int64_t dim) {
  const int64_t rank = std::ssize(values);
  return dim < -rank || dim >= rank ? -1 : values[dim < 0 ? dim + rank : dim];
}

void print(std::ostream& out, const Operand& operand) {
  constexpr int64_t kMaxItems = 8;
  switch (operand.kind) {
    case Operand::kTensor:
      out << dtype_names(operand.dtype) << " [";
      for (size_t i = 0; i < operand.sizes.size(); ++i) out << (i ? ", " : "") << operand.sizes[i];
      out << ']' << (operand.contiguous ? "" : " strided") << (operand.on_cpu ? " on cpu" : "");
      if (is_private(operand.format)) out << " in " << name_of(operand.format);
      break;
    case Operand::kList:
      out << '[';
      for (int i = 0; i < std::min(operand.length(), kMaxItems); ++i) {
        print(out << (i ? ", " : ""), operand[i]);
      }
      out << (operand.length() > kMaxItems ? ", ...]" : "]");
      break;
    case Operand::kNumber:
      out << operand.number;
      break;
    case Operand::kBool:
      out << (operand.is_true() ? "True" : "False");
      break;
    case Operand::kDtype:
      out << dtype_names(operand.dtype);
      break;
    case Operand::kText:
      out << '\'' << operand.text << '\'';
      break;
    case Operand::kNone:
      out << "None";
      break;
    case Operand::kOther:
      out << "...";
  }
}

}  // namespace

int64_t Operand::integer() const {
  return std::abs(number) < 0x1p63 ? static_cast<int64_t>(number) : 0;
}

int64_t Operand::size(int64_t dim) const {
  return at_dim(sizes, dim);
}

int64_t Operand::stride(int64_t dim) const {
  return at_dim(strides, dim);
}

int64_t Operand::numel() const {
  if (kind != kTensor) return -1;
  // Unsigned, since the other sizes of an empty tensor can overflow.
  uint64_t elements = 1;
  for (const int64_t size : sizes) elements *= static_cast<uint64_t>(size);
  return static_cast<int64_t>(elements);
}

const Operand& Operand::operator[](int index) const {
  static const auto* const absent = new Operand;
  if (items.size() == 1) return items[0];
  if (index < -length() || index >= length()) return *absent;
  return items[index < 0 ? index + length() : index];
}

std::string describe(const Operand& operand) {
  std::ostringstream out;
  out.precision(15);
  print(out, operand);
  return out.str();
}

}  // namespace foothill::chips
