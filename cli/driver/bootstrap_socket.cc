#include "cli/driver/bootstrap_socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <memory>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"

namespace weft::driver {
namespace {

constexpr Duration kConnectAttemptTimeout = std::chrono::seconds(10);
constexpr uint32_t kMaxTextSize = 1 << 20;
constexpr int kOn = 1;

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<std::pair<std::string, uint32_t>> ParseHostPort(const std::string& address) {
  const size_t colon = address.rfind(':');
  std::string_view host = std::string_view(address).substr(0, colon);
  const bool bracketed = absl::ConsumePrefix(&host, "[") && absl::ConsumeSuffix(&host, "]");
  uint32_t port = 0;
  if (colon == std::string::npos || host.empty() || (!bracketed && absl::StrContains(host, ':')) ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port == 0 || port > UINT16_MAX) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", address, "' is not HOST:PORT or [IPV6]:PORT"));
  }
  return std::pair(std::string(host), port);
}

absl::StatusOr<AddressList> Resolve(const std::string& address) {
  WEFT_ASSIGN_OR_RETURN(const auto parts, ParseHostPort(address));
  const auto& [host, port] = parts;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(host.c_str(), absl::StrCat(port).c_str(), &hints, &found)) {
    return absl::NotFoundError(absl::StrCat(host, ": ", gai_strerror(code)));
  }
  return AddressList(found, &freeaddrinfo);
}

// Debian maps a host's own name to 127.0.1.1, which no other host can reach.
absl::Status CheckReachable(const std::string& address, const addrinfo& local) {
  const std::string host = address.substr(0, address.rfind(':'));
  if (local.ai_family != AF_INET || host == "localhost" || host.starts_with("127.")) {
    return absl::OkStatus();
  }
  const uint32_t number =
      ntohl(reinterpret_cast<const sockaddr_in*>(local.ai_addr)->sin_addr.s_addr);
  if (number >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(host, " is a name for loopback here; listen on its IP address"));
}

// These timeouts also apply to accept and connect.
void SetTimeout(const FileDescriptor& socket, Duration timeout) {
  const timeval limit = absl::ToTimeval(absl::FromChrono(timeout));
  setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
  setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
}

FileDescriptor CreateSocket(const addrinfo& address, Duration timeout) {
  FileDescriptor created(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  SetTimeout(created, timeout);
  return created;
}

// Returns false if there is nothing to read or accept by the deadline.
bool PollReadable(const FileDescriptor& socket, Instant deadline) {
  for (pollfd entry{.fd = socket.get(), .events = POLLIN};;) {
    const Duration left = deadline - Clock::now();
    if (left <= Duration::zero()) return false;
    const timespec limit = absl::ToTimespec(absl::FromChrono(left));
    if (ppoll(&entry, 1, &limit, nullptr) > 0) return true;
  }
}

absl::Status TimeoutError() { return absl::DeadlineExceededError("the other side is silent"); }

// Converts the return value of send or recv into a byte count or an error.
absl::StatusOr<size_t> CheckIoResult(ssize_t transferred) {
  if (transferred > 0) return static_cast<size_t>(transferred);
  if (transferred < 0 && errno == EINTR) return 0;
  if (transferred < 0 && errno == EAGAIN) return TimeoutError();
  return absl::UnavailableError("the other side has gone; its output says why");
}

}  // namespace

BootstrapSocket::BootstrapSocket(FileDescriptor socket, Duration timeout)
    : socket_(std::move(socket)) {
  SetTimeout(socket_, timeout);
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &kOn, sizeof(kOn));
}

absl::StatusOr<std::pair<BootstrapSocket, BootstrapSocket>> BootstrapSocket::CreatePair(
    Duration timeout) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "socketpair");
  }
  return std::pair(BootstrapSocket(FileDescriptor(ends[0]), timeout),
                   BootstrapSocket(FileDescriptor(ends[1]), timeout));
}

absl::StatusOr<BootstrapSocket> BootstrapSocket::AcceptOne(
    const std::string& address, Duration timeout,
    absl::FunctionRef<bool(BootstrapSocket&)> is_expected_client) {
  WEFT_ASSIGN_OR_RETURN(const AddressList local, Resolve(address));
  WEFT_RETURN_IF_ERROR(CheckReachable(address, *local));
  const std::string context = absl::StrCat("cannot listen on ", address);
  const FileDescriptor listener = CreateSocket(*local, timeout);
  setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &kOn, sizeof(kOn));
  setsockopt(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, &kOn, sizeof(kOn));
  if (bind(listener.get(), local->ai_addr, local->ai_addrlen) != 0 ||
      listen(listener.get(), 16) != 0) {
    return absl::ErrnoToStatus(errno, context);
  }
  for (const Instant deadline = Clock::now() + timeout; PollReadable(listener, deadline);) {
    FileDescriptor client(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (client.valid()) {
      if (BootstrapSocket connection(std::move(client), timeout); is_expected_client(connection))
        return connection;
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
      return absl::ErrnoToStatus(errno, context);
    }
  }
  return absl::DeadlineExceededError(
      absl::StrCat("no one connected to ", address, " within ", FormatDuration(timeout)));
}

absl::StatusOr<BootstrapSocket> BootstrapSocket::Connect(const std::string& address,
                                                         Duration timeout,
                                                         Duration max_retry_time) {
  WEFT_RETURN_IF_ERROR(CheckAddress(address));
  const Instant deadline = Clock::now() + std::min(max_retry_time, timeout);
  absl::Status failure;
  do {
    // Resolves on every attempt, since a pod's name exists only once the pod has started.
    const absl::StatusOr<AddressList> remote = Resolve(address);
    failure = remote.status();
    for (const addrinfo* candidate = remote.ok() ? remote->get() : nullptr; candidate != nullptr;
         candidate = candidate->ai_next) {
      FileDescriptor socket = CreateSocket(*candidate, std::min(kConnectAttemptTimeout, timeout));
      if (connect(socket.get(), candidate->ai_addr, candidate->ai_addrlen) == 0) {
        return BootstrapSocket(std::move(socket), timeout);
      }
      failure = absl::ErrnoToStatus(errno == EINPROGRESS ? ETIMEDOUT : errno,
                                    absl::StrCat("cannot connect to ", address));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(remote.ok() ? 100 : 500));
  } while (Clock::now() < deadline);
  return failure;
}

absl::Status BootstrapSocket::CheckAddress(const std::string& address) {
  return ParseHostPort(address).status();
}

absl::Status BootstrapSocket::WriteText(std::string_view text) {
  if (text.size() > kMaxTextSize) return absl::OutOfRangeError("a message is too long to send");
  WEFT_RETURN_IF_ERROR(Write(static_cast<uint32_t>(text.size())));
  return WriteBytes(std::as_bytes(std::span(text)));
}

absl::StatusOr<std::string> BootstrapSocket::ReadText(Duration limit) {
  const Instant deadline = Clock::now() + limit;
  uint32_t size = 0;
  WEFT_RETURN_IF_ERROR(ReadBytesUntil(deadline, std::as_writable_bytes(std::span(&size, 1))));
  if (size > kMaxTextSize) return absl::DataLossError("the other side speaks another protocol");
  std::string text(size, '\0');
  WEFT_RETURN_IF_ERROR(ReadBytesUntil(deadline, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::Status BootstrapSocket::Barrier() {
  WEFT_RETURN_IF_ERROR(Write('m'));
  return Read<char>().status();
}

bool BootstrapSocket::WaitReadable(Duration time) const {
  return PollReadable(socket_, Clock::now() + time);
}

bool BootstrapSocket::peer_closed() const {
  char next = 0;
  const ssize_t peeked = recv(socket_.get(), &next, 1, MSG_PEEK | MSG_DONTWAIT);
  return peeked == 0 || (peeked < 0 && errno == ECONNRESET);
}

absl::Status BootstrapSocket::WriteBytes(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    WEFT_ASSIGN_OR_RETURN(
        const size_t transferred,
        CheckIoResult(send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL)));
    bytes = bytes.subspan(transferred);
  }
  return absl::OkStatus();
}

absl::Status BootstrapSocket::ReadBytes(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    WEFT_ASSIGN_OR_RETURN(const size_t transferred,
                          CheckIoResult(recv(socket_.get(), bytes.data(), bytes.size(), 0)));
    bytes = bytes.subspan(transferred);
  }
  return absl::OkStatus();
}

absl::Status BootstrapSocket::ReadBytesUntil(Instant deadline, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    if (!PollReadable(socket_, deadline)) return TimeoutError();
    WEFT_ASSIGN_OR_RETURN(const size_t transferred,
                          CheckIoResult(recv(socket_.get(), bytes.data(), bytes.size(), 0)));
    bytes = bytes.subspan(transferred);
  }
  return absl::OkStatus();
}

}  // namespace weft::driver
