#include "fabric/ofi/tcp_connect_probe.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <chrono>
#include <thread>

#include "core/clock.h"
#include "tests/support/must.h"

namespace weft::test {
namespace {

TEST(TcpConnectProbe, SeesARefusalThatComesAfterTheFirstCheck) {
  FileDescriptor listener(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in local{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* name = reinterpret_cast<sockaddr*>(&local);
  socklen_t size = sizeof(local);
  ASSERT_EQ(bind(listener.get(), name, size), 0);
  ASSERT_EQ(getsockname(listener.get(), name, &size), 0);
  ASSERT_EQ(listen(listener.get(), 0), 0);
  // One connection fills the backlog, so the kernel drops the probe's first SYN.
  const FileDescriptor first(socket(AF_INET, SOCK_STREAM, 0));
  ASSERT_EQ(connect(first.get(), name, size), 0);
  pollfd queued{.fd = listener.get(), .events = POLLIN};
  ASSERT_EQ(poll(&queued, 1, 10000), 1);
  fabric::TcpConnectProbe probe(
      fabric::Address{std::string(reinterpret_cast<const char*>(&local), size)});
  EXPECT_FALSE(probe.IsRefused());

  // The accepted socket keeps other tests from taking the port.
  const FileDescriptor accepted(accept(listener.get(), nullptr, nullptr));
  listener = FileDescriptor();
  const Instant deadline = Clock::now() + std::chrono::seconds(20);
  while (!probe.IsRefused() && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_TRUE(probe.IsRefused());
}

}  // namespace
}  // namespace weft::test
