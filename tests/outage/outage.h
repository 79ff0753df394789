#pragma once

#include <thread>

#include "core/environment.h"
#include "tests/outage/job.h"

// What the tests of this package have in common.

namespace weft::test {

using std::chrono::milliseconds;
using std::chrono::seconds;
using std::this_thread::sleep_for;
using testing::IsEmpty;
using testing::SizeIs;

// The promises of docs/reliability.md, in seconds.
inline constexpr double kMaxFailoverSeconds = 2;
inline constexpr double kMaxRecoverySeconds = 10;
inline constexpr double kMaxAbortSeconds = 5;
// Allows for ranks that sleep between calls, on a machine that is busy with other tests.
inline constexpr double kSlack = 1.5;

// Over rails shaped to kModestRate, a write is always in flight.
inline constexpr TrafficPattern kSaturating = {.large_every = 2, .spacing = {}};
inline constexpr std::string_view kModestRate = "30mbit";

class InNamespaces : public testing::Test {
 protected:
  void SetUp() override {
    if (const absl::Status status = Network::Probe(); !status.ok()) {
      ASSERT_EQ(ValueOf(ReadProcessEnvironment(), "CI"), "") << status;
      GTEST_SKIP() << "needs network namespaces, iproute2 and nftables: " << status.message();
    }
  }
};

template <typename T>
class InNamespacesWith : public InNamespaces, public testing::WithParamInterface<T> {};

// The text with which a rank reports a state change of its rail to `peer`.
inline std::string RailDownText(const Job& job, size_t rail, size_t peer) {
  return absl::StrCat("rail ", Network::NicName(rail), " to ", job.NameOf(peer), " is down");
}

inline std::string RailUpText(const Job& job, size_t rail, size_t peer) {
  return absl::StrCat("rail ", Network::NicName(rail), " to ", job.NameOf(peer), " is back in use");
}

// Checks that ranks 0 and 1 have each logged one outage of the rail, its end, and nothing else.
inline void ExpectOneOutage(const Job& job, size_t rail) {
  for (const size_t rank : {0U, 1U}) {
    EXPECT_THAT(job.Warnings(rank),
                testing::ElementsAre(testing::HasSubstr(RailDownText(job, rail, 1 - rank)),
                                     testing::HasSubstr(RailUpText(job, rail, 1 - rank))));
  }
}

// Waits until ranks 0 and 1 both report the rail up after its latest outage. Returns the seconds.
inline double AwaitRailUp(Job& job, size_t rail, size_t outages = 1) {
  const Instant start = Clock::now();
  return Seconds(std::max(job.AwaitWarning(0, RailUpText(job, rail, 1), outages),
                          job.AwaitWarning(1, RailUpText(job, rail, 0), outages)) -
                 start);
}

// Waits until a port has sent more than probes could explain.
inline void AwaitPayload(Job& job, const Network& network, Port port) {
  const uint64_t before = network.BytesSent(port);
  job.Await("payload on the rail", [&] {
    job.AwaitTraffic();
    return network.BytesSent(port) - before > 256 * kKiB;
  });
}

}  // namespace weft::test
