// Keeps Gloo's sockets out of child processes. A connection stays open while any process holds it,
// so a child would hide its parent's death. Gloo does not name its sockets, so they are found by
// address: each either has a listener's address or is connected to one.
#pragma once

#include <set>
#include <string>

namespace foothill::distributed {

using Addresses = std::set<std::string>;  // Each is "<host>:<port>".

// Where this process listens.
Addresses listening_addresses();

// Covers the sockets that are open now, in every later fork and exec.
void keep_from_children(const Addresses& listeners);

}  // namespace foothill::distributed
