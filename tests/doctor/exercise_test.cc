// The rail benchmark on simulated NICs, which need both ends in one process.

#include "cli/doctor/exercise.h"

#include <thread>

#include "tests/startup/on_machine.h"

namespace weft::test {
namespace {

using doctor::RailEnd;
using doctor::RailReport;
using Outcome = doctor::Reading::Outcome;

class SimulatedRail : public OnMachine {
 protected:
  struct Ends {
    RailReport Test(const std::string& nic, Duration timeout = std::chrono::minutes(1)) {
      const doctor::Terms terms{.time = std::chrono::milliseconds(1), .timeout = timeout};
      const std::string of_one = Must(one->Listen(nic));
      const std::string of_other = Must(other->Listen(nic));
      RailReport rail;
      std::thread beside([&] { rail.there = Exercise(*other, of_one, false, terms); });
      rail.here = Exercise(*one, of_other, true, terms);
      beside.join();
      return rail;
    }

    std::unique_ptr<RailEnd> one = Must(RailEnd::Start());
    std::unique_ptr<RailEnd> other = Must(RailEnd::Start());
  };
};

TEST_F(SimulatedRail, IsTestedOnEveryKindOfNicWithoutTouchingAnother) {
  for (const auto& [personality, nic] : {std::pair("efa", "rdmap1"),
                                         {"efa-direct", "rdmap1"},
                                         {"cxi", "cxi1"},
                                         {"verbs", "mlx5_1"}}) {
    On(Bare(personality), {{"WEFT_RAILS", "2"}}, [&] {
      const RailReport rail = Ends().Test(nic);
      EXPECT_TRUE(rail.works()) << personality << ": " << rail.worse().detail;
      EXPECT_GT(std::min(rail.here.checked_bytes, rail.there.checked_bytes), 1 << 20);
      EXPECT_GT(rail.bytes_per_second(), 0);
      EXPECT_EQ(sim::Simulator().CountersOf(0).sends, 0);
    });
  }
}

TEST_F(SimulatedRail, ThatIsSilentIsDeadThoughAJobWouldFailOver) {
  On(Bare("efa"), {}, [] {
    sim::Simulator().SetPath(1, 1, sim::PathState::kSilent);
    EXPECT_EQ(Ends().Test("rdmap1", std::chrono::milliseconds(400)).worse().outcome,
              Outcome::kDead);
  });
}

TEST_F(SimulatedRail, ThatFlipsOneByteDeliversWrongData) {
  On(Bare("efa"), {}, [] {
    Ends ends;
    const std::string of_one = Must(ends.one->Listen("rdmap0"));
    const std::string of_other = Must(ends.other->Listen("rdmap0"));
    sim::Simulator().Corrupt({.nic = 0, .kind = sim::Corruption::Of::kWrite, .offset = 1'000'000});
    std::thread leader([&] { Exercise(*ends.one, of_other, true, {}); });
    const doctor::Reading reading = Exercise(*ends.other, of_one, false, {});
    ends.other.reset();
    leader.join();
    EXPECT_EQ(reading.outcome, Outcome::kWrongData);
    EXPECT_EQ(reading.detail, "a message of 1048573 bytes arrived wrong from byte 1000000");
  });
}

}  // namespace
}  // namespace weft::test
