#pragma once

#include "ops/framework/encoding.h"

namespace foothill::ops::quant {

// The encoding that a quantiser is asked for. They hold int4 in int32, whichever number names it.
inline Encoding target_named(const Call& call, std::string_view name, int64_t number) {
  const Encoding encoding = encoding_named(call, name, number);
  require_encoding(call, encoding);
  return encoding.is(Code::kInt4) ? kPackedInt4 : encoding;
}

}  // namespace foothill::ops::quant
