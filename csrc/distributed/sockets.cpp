#include "distributed/sockets.h"

#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <map>
#include <vector>

#include "runtime/fork.h"

namespace foothill::distributed {
namespace {

// Zero unless it is a socket. This tells a socket from a later one under the same descriptor.
ino_t socket_inode(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

std::vector<int> open_sockets() {
  std::vector<int> sockets;
  for (const auto& entry : std::filesystem::directory_iterator("/dev/fd")) {
    const int descriptor = std::stoi(entry.path().filename());
    if (socket_inode(descriptor) != 0) sockets.push_back(descriptor);
  }
  return sockets;
}

// `end` is getsockname or getpeername. Empty unless that end has an internet address.
std::string address_at(int (*end)(int, sockaddr*, socklen_t*), int socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const bool found = end(socket, address, &size) == 0 && address->sa_family != AF_UNIX &&
                     getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                                 NI_NUMERICHOST | NI_NUMERICSERV) == 0;
  return found ? std::string(host.data()) + ':' + port.data() : "";
}

bool listens(int socket) {
  int accepts = 0;
  socklen_t size = sizeof(accepts);
  return getsockopt(socket, SOL_SOCKET, SO_ACCEPTCONN, &accepts, &size) == 0 && accepts != 0;
}

runtime::ForkSafeMutex kept_sockets_mutex;

// The inode of each descriptor.
std::map<int, ino_t>& kept_sockets() {
  static auto* const kept = new std::map<int, ino_t>;
  return *kept;
}

void close_kept_sockets() {
  for (const auto& [socket, inode] : kept_sockets()) {
    if (socket_inode(socket) == inode) close(socket);
  }
}

}  // namespace

Addresses listening_addresses() {
  Addresses addresses;
  for (const int socket : open_sockets()) {
    if (listens(socket)) addresses.insert(address_at(getsockname, socket));
  }
  addresses.erase("");
  return addresses;
}

void keep_from_children(const Addresses& listeners) {
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, close_kept_sockets);
  const std::scoped_lock lock(kept_sockets_mutex);
  for (const int socket : open_sockets()) {
    const ino_t inode = socket_inode(socket);
    if (inode != 0 && (listeners.contains(address_at(getsockname, socket)) ||
                       listeners.contains(address_at(getpeername, socket)))) {
      kept_sockets()[socket] = inode;
      fcntl(socket, F_SETFD, FD_CLOEXEC);
    }
  }
}

}  // namespace foothill::distributed
