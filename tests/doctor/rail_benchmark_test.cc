// The rail benchmark on simulated NICs, which need both ends in one process.

#include "cli/doctor/rail_benchmark.h"

#include <thread>

#include "tests/init/on_machine.h"

namespace weft::test {
namespace {

using doctor::RailConnection;
using doctor::RailReport;
using Outcome = doctor::RailResult::Outcome;

class SimulatedRail : public OnMachine {
 protected:
  struct ConnectionPair {
    RailReport Test(const std::string& nic, Duration timeout = std::chrono::minutes(1)) {
      const doctor::TestParams params{.time = std::chrono::milliseconds(1), .timeout = timeout};
      const std::string first_handle = Must(first->Listen(nic));
      const std::string second_handle = Must(second->Listen(nic));
      RailReport rail;
      std::thread second_thread(
          [&] { rail.remote = BenchmarkRail(*second, first_handle, false, params); });
      rail.local = BenchmarkRail(*first, second_handle, true, params);
      second_thread.join();
      return rail;
    }

    std::unique_ptr<RailConnection> first = Must(RailConnection::Create());
    std::unique_ptr<RailConnection> second = Must(RailConnection::Create());
  };
};

TEST_F(SimulatedRail, IsTestedOnEveryKindOfNicWithoutTouchingAnother) {
  for (const auto& [provider_model, nic] : {std::pair("efa", "rdmap1"),
                                            {"efa-direct", "rdmap1"},
                                            {"cxi", "cxi1"},
                                            {"verbs", "mlx5_1"}}) {
    On(BareMachine(provider_model), {{"WEFT_RAILS", "2"}}, [&] {
      const RailReport rail = ConnectionPair().Test(nic);
      EXPECT_TRUE(rail.ok()) << provider_model << ": " << rail.worse_result().detail;
      EXPECT_GT(std::min(rail.local.checked_bytes, rail.remote.checked_bytes), 1 << 20);
      EXPECT_GT(rail.bytes_per_second(), 0);
      EXPECT_EQ(sim::Simulator().CountersOf(0).sends, 0);
    });
  }
}

TEST_F(SimulatedRail, ThatIsSilentIsDeadThoughAJobWouldFailOver) {
  On(BareMachine("efa"), {}, [] {
    sim::Simulator().SetPath(1, 1, sim::PathState::kSilent);
    EXPECT_EQ(
        ConnectionPair().Test("rdmap1", std::chrono::milliseconds(400)).worse_result().outcome,
        Outcome::kDead);
  });
}

TEST_F(SimulatedRail, ThatFlipsOneByteDeliversWrongData) {
  On(BareMachine("efa"), {}, [] {
    ConnectionPair connections;
    const std::string first_handle = Must(connections.first->Listen("rdmap0"));
    const std::string second_handle = Must(connections.second->Listen("rdmap0"));
    sim::Simulator().Corrupt(
        {.nic = 0, .kind = sim::Corruption::Kind::kWrite, .offset = 1'000'000});
    std::thread leader([&] { BenchmarkRail(*connections.first, second_handle, true, {}); });
    const doctor::RailResult result = BenchmarkRail(*connections.second, first_handle, false, {});
    connections.second.reset();
    leader.join();
    EXPECT_EQ(result.outcome, Outcome::kWrongData);
    EXPECT_EQ(result.detail, "a message of 1048573 bytes arrived wrong from byte 1000000");
  });
}

}  // namespace
}  // namespace weft::test
