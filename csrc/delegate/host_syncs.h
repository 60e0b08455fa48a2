#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace foothill::delegate {

// Records a finding if, on a card, the host could not go on until this call has finished.
void record_host_sync(const c10::OperatorHandle& op, const c10::IValue* arguments);

}  // namespace foothill::delegate
