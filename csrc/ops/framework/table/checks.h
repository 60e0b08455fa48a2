// The checks that an entry declares. None reads a value.
#pragma once

#include "dispatch/operator_info.h"
#include "ops/framework/table/entry.h"

namespace foothill::ops::table {

// Fails unless every tensor that is not optional is there, and all are on one device.
Call make_call(std::string_view op, const Entry& entry, const c10::FunctionSchema& schema,
               dispatch::ConstValues arguments, bool is_repeat);

// In order: the chip, the kernel generation, gaps, bad input, and the card's limits.
void check_entry(const Call& call, const Entry& entry, const c10::FunctionSchema& schema,
                 dispatch::ConstValues arguments);

}  // namespace foothill::ops::table
