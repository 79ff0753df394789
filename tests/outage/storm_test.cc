// Faults in quick succession, so that each overlaps the recovery from the previous one.

#include <random>

#include "tests/outage/outage.h"

namespace weft::test {
namespace {

// The value of WEFT_RAILS, on hosts with two NICs.
using Storm = InNamespacesWith<std::string>;

// GTEST_RANDOM_SEED picks another storm.
TEST_P(Storm, LosesNoMessage) {
  std::mt19937 rng(static_cast<uint32_t>(GTEST_FLAG_GET(random_seed)));
  Network network(3, 2);
  for (const size_t rail : {0U, 1U}) network.Shape(rail, kModestRate);
  Job job(network, {{"WEFT_PROTOCOL", "rdma"}, {"WEFT_RAILS", GetParam()}, {"WEFT_CHECKSUM", "1"}});
  for (const size_t rank : {0U, 1U, 2U}) job.Open(rank, (rank + 1) % 3, kSaturating);
  job.Open(1, 0);
  job.AwaitTraffic();

  for (const Instant end = Clock::now() + seconds(6); Clock::now() < end;) {
    const Port port{rng() % 3, rng() % 2};
    const auto fault = static_cast<Fault>(rng() % 4);
    // These clients disconnect after the fault, when their listeners may have closed.
    const std::vector<FileDescriptor> silent_clients = network.ConnectSilently(rng() % 3);
    network.Break(port, fault);
    sleep_for(milliseconds(rng() % 1500));
    network.Repair(port, fault);
  }
  job.AwaitTraffic();
  // A message that is sent again must not be taken for a damaged one.
  for (const size_t rank : {0U, 1U, 2U}) {
    EXPECT_THAT(job.Warnings(rank), testing::Each(testing::HasSubstr("rail wire")));
  }
  job.Finish();
}

INSTANTIATE_TEST_SUITE_P(Rails, Storm, testing::Values("1", "2"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace weft::test
