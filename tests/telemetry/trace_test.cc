// When the flight recorder writes, and what.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "protocols/telemetry/recorder.h"
#include "tests/telemetry/observed.h"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

TEST(Trace, AnErrorWritesWhatLedUpToIt) {
  const ScopedVariable timeout("WEFT_PEER_TIMEOUT", "2s");
  SimulateEachProtocol([] {
    const Observed folder;
    {
      Host alice({0});
      Host bob({2});
      const Connection connection(bob, alice, kMiB);
      ASSERT_TRUE(connection.Carries(8));
      const Affliction affliction(bob, Fate::kCutOff);
      End& end = *connection.receiver;
      EXPECT_EQ(Outcome(end, end.Post(0, kMiB)), Result::kRemoteError);
      const Page page = folder.Next();
      EXPECT_EQ(page.Sum("peer_lost", {DeviceOf(alice)}), 1);
      EXPECT_EQ(page.Sum("peer_errors_total", {DeviceOf(alice)}), 2);
      EXPECT_THAT(folder.Text(".error.trace.json"),
                  AllOf(HasSubstr("\"accepted\""), HasSubstr("\"peer lost\""),
                        HasSubstr("we awaited 1 receive"), HasSubstr(NameOfPeer())));
    }
    EXPECT_THAT(folder.Text(".error.trace.json"), testing::Not(HasSubstr("\"comm closed\"")));
    EXPECT_EQ(folder.Names().size(), 2U);
    TakeWarnings();
  });
}

TEST(Trace, IsWrittenBeforeAnErrorAbortsTheProcess) {
  const Observed folder;
  const auto fail = [] {
    const ScopedVariable strict("WEFT_ABORT_ON_ERROR", "1");
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    Host alice({0});
    const Connection loop(alice, alice, kKiB);
    void* request = nullptr;
    loop.sender->TryPost(0, kMiB, &request);
  };
  EXPECT_EXIT(fail(), testing::KilledBySignal(SIGABRT), "lies outside.*WEFT_ABORT_ON_ERROR");
  EXPECT_THAT(folder.Text(".error.trace.json"), HasSubstr("lies outside"));
}

TEST(Trace, AStallWritesWhoIsAwaited) {
  const ScopedVariable limit("WEFT_STALL_WARNING", "2s");
  Simulate([] {
    const Observed folder;
    Host alice({0});
    Host bob({2});
    const Connection connection(alice, bob, kMiB);
    void* receive = connection.receiver->Post(0, 8);
    SecondsUntil([&] { return connection.receiver->Test(receive) || !TakeWarnings().empty(); });
    folder.Next();
    EXPECT_THAT(folder.Text(".stall.trace.json"),
                AllOf(HasSubstr("\"awaits message: "), HasSubstr("it is late")));
  });
}

TEST(Trace, EachRequestIsAnsweredOnceAndWithoutACallFromTheJob) {
  const ScopedVariable tracing("WEFT_TRACE_MESSAGES", "1");
  Simulate([] {
    const Observed folder;
    Host alice({0});
    Host bob({2});
    const Connection connection(alice, bob, kMiB);
    for (int i = 0; i < 10; ++i) ASSERT_TRUE(connection.Carries(123));
    const std::string first = folder.AskForTrace();
    EXPECT_EQ(Occurrences(first, "\"bytes\":123}"), 20U);
    ASSERT_TRUE(connection.Carries(123));
    folder.Next();
    EXPECT_EQ(folder.Text(".request.trace.json"), first);

    // Set the mtime explicitly, because it follows the real clock, at a coarse resolution.
    const std::array<timespec, 2> long_ago = {timespec{1, 0}, timespec{1, 0}};
    utimensat(AT_FDCWD, (folder.path() + "/trace.request").c_str(), long_ago.data(), 0);
    folder.Next();
    EXPECT_EQ(Occurrences(folder.Text(".request.trace.json"), "\"bytes\":123}"), 22U);
  });
}

TEST(Trace, TrafficPushesOutOnlyOlderTrafficAndNoneAfterAFault) {
  using telemetry::Passage;
  using telemetry::Recorder;
  Recorder recorder;
  recorder.Note({Instant(), "rare"});
  for (uint64_t i = 0; i < 3 * Recorder::kPassages; ++i) {
    if (i == 2 * Recorder::kPassages) recorder.Hold();
    recorder.Note(Passage::Kind::kSend, {}, {}, i, std::string(200, 'x'));
  }
  const Recorder::Events events = recorder.Copy();
  EXPECT_EQ(events.incidents.size(), 1U);
  ASSERT_EQ(events.passages.size(), Recorder::kPassages);
  const auto [least, most] = std::ranges::minmax(events.passages, {}, &Passage::size);
  EXPECT_EQ(least.size, Recorder::kPassages);
  EXPECT_EQ(most.size, 2 * Recorder::kPassages - 1);
  EXPECT_EQ(most.peer.back(), '\0');
}

TEST(Trace, TheClosingThatFollowsAFaultDoesNotPushItOut) {
  using telemetry::Recorder;
  Recorder recorder;
  recorder.Note({Instant(), "fault"});
  recorder.Hold();
  for (size_t i = 0; i < 2 * Recorder::kIncidents; ++i) recorder.Note({Instant(), "closed"});
  EXPECT_EQ(recorder.Copy().incidents.front().what, "fault");
}

}  // namespace
}  // namespace weft::test
