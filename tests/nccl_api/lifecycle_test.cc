// How a rank's resources are released under the ABI versions that have no finalize.

#include <thread>

#include "tests/support/test_rank.h"
#include "tests/support/usage.h"

namespace weft::test {
namespace {

// libfabric and the sanitizers keep a few descriptors and threads from their first use on.
struct ResourceBaseline {
  ResourceBaseline() {
    {
      TestRank rank;
      EXPECT_TRUE(Connection(rank, rank, kKiB).TryTransfer(8));
    }
    descriptors = OpenDescriptors();
    threads = ThreadCount();
  }

  size_t descriptors;
  size_t threads;
};

TEST(Lifecycle, WithoutFinalizeTheLastCloseOnAnyThreadEndsEndpointAndProgressThread) {
  RunInChild([] {
    const ResourceBaseline baseline;
    TestRank rank(10);
    for (int round = 0; round < 2; ++round) {
      std::optional<Connection> connection;
      std::thread([&] { connection.emplace(rank, rank, kKiB); }).join();
      EXPECT_TRUE(connection && connection->TryTransfer(100));
      EXPECT_GT(ThreadCount(), baseline.threads);
      connection.reset();
      // The progress thread's eventfd stays open.
      Eventually([&] {
        return ThreadCount() <= baseline.threads && OpenDescriptors() <= baseline.descriptors + 1;
      });
    }
  });
}

}  // namespace
}  // namespace weft::test
