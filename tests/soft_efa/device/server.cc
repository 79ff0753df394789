#include "tests/soft_efa/device/server.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <list>

#include "absl/strings/str_format.h"
#include "core/status.h"

namespace weft::soft_efa {
namespace {

// A doorbell is only a store to memory, so the device polls, more often while there is traffic.
constexpr timespec kBusyPollInterval{0, 40'000};
constexpr timespec kIdlePollInterval{0, 500'000};
constexpr Duration kIdleTimeout = std::chrono::milliseconds(20);

constexpr int kCannotExecute = 127;

struct Connection {
  FileDescriptor socket;
  Client client;
};

absl::StatusOr<FileDescriptor> Listen() {
  const sockaddr_un address = DeviceAddress();
  if (address.sun_path[0] == 0) return absl::FailedPreconditionError("SOFT_EFA_SOCKET is not set");
  FileDescriptor listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot listen at ", address.sun_path));
  }
  return listener;
}

absl::StatusOr<Connection> Accept(const FileDescriptor& listener) {
  FileDescriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (!socket.valid() || getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return absl::ErrnoToStatus(errno, "cannot accept a process");
  }
  return Connection{std::move(socket), {peer.pid}};
}

// Returns false once the client has closed its socket.
bool HandleCommand(Network& network, Connection& connection) {
  Command command{};
  if (recv(connection.socket.get(), &command, sizeof(command), 0) != sizeof(command)) return false;
  const Reply reply = network.Execute(connection.client, command);
  send(connection.socket.get(), &reply, sizeof(reply), MSG_NOSIGNAL);
  return true;
}

absl::StatusOr<pid_t> Spawn(std::span<char*> command) {
  const pid_t child = fork();
  if (child < 0) return absl::ErrnoToStatus(errno, "fork");
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  execvp(command[0], command.data());
  absl::FPrintF(stderr, "soft-efa: %s\n", absl::ErrnoToStatus(errno, command[0]).message());
  _exit(kCannotExecute);
}

// As the first process of its PID namespace, the device also inherits every orphan.
std::optional<int> ReapUntil(pid_t child) {
  int status = 0;
  for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (ended == child) return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return std::nullopt;
}

// A short time slice lets the device preempt ranks that spin, on Linux 6.12 and later.
void RequestShortTimeSlice() {
  struct SchedulingAttributes {
    uint32_t size = sizeof(SchedulingAttributes);
    uint32_t policy = 0;
    uint64_t flags = 0;
    uint32_t nice = 0;
    uint32_t priority = 0;
    uint64_t slice_in_nanoseconds = 100'000;
    uint64_t deadline = 0;
    uint64_t period = 0;
  } attributes;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
  prctl(PR_SET_TIMERSLACK, 1000);
}

}  // namespace

absl::StatusOr<int> ServeWhileRunning(Network& network, std::span<char*> command) {
  WEFT_ASSIGN_OR_RETURN(const FileDescriptor listener, Listen());
  WEFT_ASSIGN_OR_RETURN(const pid_t child, Spawn(command));
  RequestShortTimeSlice();
  // A list keeps addresses stable, since NIC objects point to the client that created them.
  std::list<Connection> connections;
  std::vector<pollfd> poll_fds;
  for (Instant last_progress = Clock::now();;) {
    if (const std::optional<int> status = ReapUntil(child)) return *status;
    if (network.Step()) last_progress = Clock::now();
    poll_fds.assign({{listener.get(), POLLIN, 0}});
    for (const Connection& each : connections) poll_fds.push_back({each.socket.get(), POLLIN, 0});
    const timespec& interval =
        Clock::now() - last_progress < kIdleTimeout ? kBusyPollInterval : kIdlePollInterval;
    if (ppoll(poll_fds.data(), poll_fds.size(), &interval, nullptr) <= 0) continue;

    auto connection = connections.begin();
    for (const pollfd& polled : std::span(poll_fds).subspan(1)) {
      if (polled.revents == 0 || HandleCommand(network, *connection)) {
        ++connection;
      } else {
        network.Disconnect(connection->client);
        connection = connections.erase(connection);
      }
    }
    if (poll_fds[0].revents != 0) {
      WEFT_ASSIGN_OR_RETURN(Connection accepted, Accept(listener));
      connections.push_back(std::move(accepted));
    }
  }
}

}  // namespace weft::soft_efa
