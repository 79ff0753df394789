// When the flight recorder writes, and what.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "telemetry/flight_recorder.h"
#include "tests/telemetry/metrics_dir.h"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

TEST(Trace, AnErrorWritesWhatLedUpToIt) {
  const ScopedEnv timeout("WEFT_PEER_TIMEOUT", "2s");
  SimulateEachProtocol([] {
    const MetricsDir dir;
    {
      Host alice({0});
      Host bob({2});
      const Connection connection(bob, alice, kMiB);
      ASSERT_TRUE(connection.TryTransfer(8));
      const ScopedRankFault fault(bob, RankFault::kCutOff);
      TestComm& end = *connection.receiver;
      EXPECT_EQ(AwaitResult(end, end.Post(0, kMiB)), Result::kRemoteError);
      const MetricsFile metrics = dir.AwaitMetrics();
      EXPECT_EQ(metrics.Sum("peer_lost", {DeviceOf(alice)}), 1);
      EXPECT_EQ(metrics.Sum("peer_errors_total", {DeviceOf(alice)}), 2);
      EXPECT_THAT(dir.ReadText(".error.trace.json"),
                  AllOf(HasSubstr("\"accepted\""), HasSubstr("\"peer lost\""),
                        HasSubstr("we were waiting for 1 receive"), HasSubstr(NameOfPeer())));
    }
    EXPECT_THAT(dir.ReadText(".error.trace.json"), testing::Not(HasSubstr("\"comm closed\"")));
    EXPECT_EQ(dir.FileNames().size(), 2U);
    TakeWarnings();
  });
}

TEST(Trace, IsWrittenBeforeAnErrorAbortsTheProcess) {
  const MetricsDir dir;
  const auto fail = [] {
    const ScopedEnv strict("WEFT_ABORT_ON_ERROR", "1");
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    Host alice({0});
    const Connection loop(alice, alice, kKiB);
    void* request = nullptr;
    loop.sender->TryPost(0, kMiB, &request);
  };
  EXPECT_EXIT(fail(), testing::KilledBySignal(SIGABRT), "lies outside.*WEFT_ABORT_ON_ERROR");
  EXPECT_THAT(dir.ReadText(".error.trace.json"), HasSubstr("lies outside"));
}

TEST(Trace, AStallWritesWhoIsAwaited) {
  const ScopedEnv limit("WEFT_STALL_WARNING", "2s");
  Simulate([] {
    const MetricsDir dir;
    Host alice({0});
    Host bob({2});
    const Connection connection(alice, bob, kMiB);
    void* receive = connection.receiver->Post(0, 8);
    SecondsUntil([&] { return connection.receiver->Test(receive) || !TakeWarnings().empty(); });
    dir.AwaitMetrics();
    EXPECT_THAT(dir.ReadText(".stall.trace.json"),
                AllOf(HasSubstr("\"awaits message: "), HasSubstr("it is late")));
  });
}

TEST(Trace, EachRequestIsAnsweredOnceAndWithoutACallFromTheJob) {
  const ScopedEnv tracing("WEFT_TRACE_MESSAGES", "1");
  Simulate([] {
    const MetricsDir dir;
    Host alice({0});
    Host bob({2});
    const Connection connection(alice, bob, kMiB);
    for (int i = 0; i < 10; ++i) ASSERT_TRUE(connection.TryTransfer(123));
    const std::string first = dir.RequestTrace();
    EXPECT_EQ(CountOccurrences(first, "\"bytes\":123}"), 20U);
    ASSERT_TRUE(connection.TryTransfer(123));
    dir.AwaitMetrics();
    EXPECT_EQ(dir.ReadText(".request.trace.json"), first);

    // Set the mtime explicitly, because it follows the real clock, at a coarse resolution.
    const std::array<timespec, 2> long_ago = {timespec{1, 0}, timespec{1, 0}};
    utimensat(AT_FDCWD, (dir.path() + "/trace.request").c_str(), long_ago.data(), 0);
    dir.AwaitMetrics();
    EXPECT_EQ(CountOccurrences(dir.ReadText(".request.trace.json"), "\"bytes\":123}"), 22U);
  });
}

TEST(Trace, TransferEventsEvictOnlyOlderTransferEventsAndNoneAfterAFault) {
  using telemetry::FlightRecorder;
  using telemetry::TransferEvent;
  FlightRecorder recorder;
  recorder.Record({Instant(), "rare"});
  for (uint64_t i = 0; i < 3 * FlightRecorder::kMaxTransfers; ++i) {
    if (i == 2 * FlightRecorder::kMaxTransfers) recorder.Freeze();
    recorder.Record(TransferEvent::Kind::kSend, {}, {}, i, std::string(200, 'x'));
  }
  const FlightRecorder::Events events = recorder.Dump();
  EXPECT_EQ(events.log_events.size(), 1U);
  ASSERT_EQ(events.transfers.size(), FlightRecorder::kMaxTransfers);
  const auto [smallest, largest] = std::ranges::minmax(events.transfers, {}, &TransferEvent::size);
  EXPECT_EQ(smallest.size, FlightRecorder::kMaxTransfers);
  EXPECT_EQ(largest.size, 2 * FlightRecorder::kMaxTransfers - 1);
  EXPECT_EQ(largest.peer.back(), '\0');
}

TEST(Trace, CloseEventsAfterAFaultDoNotEvictIt) {
  using telemetry::FlightRecorder;
  FlightRecorder recorder;
  recorder.Record({Instant(), "fault"});
  recorder.Freeze();
  for (size_t i = 0; i < 2 * FlightRecorder::kMaxLogEvents; ++i)
    recorder.Record({Instant(), "closed"});
  EXPECT_EQ(recorder.Dump().log_events.front().name, "fault");
}

}  // namespace
}  // namespace weft::test
