#include "fabric/ofi/tcp_connect_probe.h"

#include <sys/socket.h>

#include <cerrno>

namespace weft::fabric {

TcpConnectProbe::TcpConnectProbe(const Address& address) {
  sockaddr_storage target{};
  const size_t size = address.bytes.copy(reinterpret_cast<char*>(&target), sizeof(target));
  if (target.ss_family != AF_INET && target.ss_family != AF_INET6) return;
  socket_ = FileDescriptor(socket(target.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket_.valid()) return;
  const auto* name = reinterpret_cast<const sockaddr*>(&target);
  if (connect(socket_.get(), name, static_cast<socklen_t>(size)) != 0) error_ = errno;
}

bool TcpConnectProbe::IsRefused() {
  if (error_ == EINPROGRESS) {
    // SO_ERROR is 0 both after a success and while the connect is still in progress.
    int error = 0;
    socklen_t size = sizeof(error);
    getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    if (error != 0) error_ = error;
  }
  return error_ == ECONNREFUSED;
}

}  // namespace weft::fabric
