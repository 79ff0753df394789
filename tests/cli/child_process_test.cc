#include "cli/driver/child_process.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>
#include <tuple>

#include "cli/driver/bootstrap_socket.h"
#include "gmock/gmock.h"
#include "tests/support/must.h"

namespace weft::driver {
namespace {

using test::ErrorOf;
using test::Must;
using testing::HasSubstr;
using State = ChildProcess::State;

constexpr Duration kTestTimeout = std::chrono::minutes(1);

absl::Status SleepPastTheTimeout() {
  std::this_thread::sleep_for(2 * kTestTimeout);
  return absl::OkStatus();
}

TEST(ChildProcess, KeepsItsExitStatusThoughSigchldWasIgnored) {
  const auto previous = std::signal(SIGCHLD, SIG_IGN);
  ChildProcess child = Must(ChildProcess::Fork([]() -> absl::Status { _exit(7); }));
  EXPECT_EQ(ErrorOf(child.Await(kTestTimeout)), "a process failed");
  EXPECT_EQ(child.exit_status().code, 7);
  std::signal(SIGCHLD, previous);
}

TEST(ChildProcess, ThatOtherCodeHasReapedHasNoPidToSignal) {
  ChildProcess child = Must(ChildProcess::Fork([] { return absl::OkStatus(); }));
  ASSERT_EQ(waitpid(child.pid(), nullptr, 0), child.pid());
  child.Signal(0);
  EXPECT_EQ(child.pid(), 0);
  EXPECT_EQ(ErrorOf(child.Await(kTestTimeout)), "the exit status of a process was lost");
}

TEST(ChildProcess, ReportsEachChangeOfState) {
  ChildProcess child = Must(ChildProcess::Fork(&SleepPastTheTimeout));
  EXPECT_EQ(child.Poll(), State::kRunning);
  child.Stop();
  EXPECT_EQ(child.Poll(), State::kStopped);
  child.Signal(SIGCONT);
  EXPECT_EQ(child.Poll(), State::kRunning);
  child.Kill(kTestTimeout);
  EXPECT_EQ(child.Poll(), State::kExited);
  EXPECT_EQ(ErrorOf(child.Await(kTestTimeout)), "a process died of signal 9");
}

TEST(ChildProcess, ThatIgnoresSigtermStillDoesNotOutliveItsParent) {
  auto notify = Must(BootstrapSocket::CreatePair(kTestTimeout));
  ChildProcess parent = Must(ChildProcess::Fork([&notify] {
    std::signal(SIGTERM, SIG_IGN);
    auto ready = Must(BootstrapSocket::CreatePair(kTestTimeout));
    const ChildProcess ignores_sigterm = Must(ChildProcess::Fork([&] {
      Must(ready.second.Write('r'));
      std::this_thread::sleep_for(2 * kTestTimeout);
      return notify.second.Write('!');
    }));
    Must(ready.first.Read<char>());
    raise(SIGKILL);
    return absl::OkStatus();
  }));
  std::ignore = BootstrapSocket(std::move(notify.second));
  EXPECT_THAT(parent.Await(kTestTimeout).message(), HasSubstr("died of signal 9"));
  EXPECT_TRUE(notify.first.WaitReadable(kTestTimeout));
  EXPECT_TRUE(notify.first.peer_closed());
}

}  // namespace
}  // namespace weft::driver
