#include "cli/doctor/diagnosis.h"

#include "absl/strings/str_join.h"
#include "cli/doctor/locked_memory.h"
#include "cli/doctor/nic_pairing.h"
#include "cli/doctor/output.h"
#include "cli/doctor/serialize.h"
#include "tests/support/must.h"

namespace weft::doctor {
namespace {

using std::chrono::microseconds;
using test::Must;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;
using enum RailResult::Outcome;

constexpr uint64_t kGigabit = 125'000'000;

std::vector<std::string> Lines(const Findings& findings) {
  std::vector<std::string> lines;
  for (const Finding& finding : findings) {
    const bool advice = finding.severity == Finding::Severity::kAdvice;
    lines.push_back(absl::StrCat(advice ? "advice: " : "problem: ", finding.text));
  }
  return lines;
}

// A speed of 0 stands for a dead rail.
std::vector<RailReport> RailsAt(std::initializer_list<uint64_t> gigabits) {
  std::vector<RailReport> rails;
  for (const uint64_t speed : gigabits) {
    const SelectedNic nic{.name = absl::StrCat("nic", rails.size())};
    const RailResult result = speed == 0 ? RailResult{kDead, "no answer"}
                                         : RailResult{kOk, "", microseconds(20), speed * kGigabit};
    rails.push_back({nic, nic, result, result});
  }
  return rails;
}

std::string Verdicts(std::vector<RailReport> rails, uint32_t min_percent = 50) {
  MarkSlowRails(rails, min_percent);
  return absl::StrJoin(rails, " ", [](std::string* out, auto& rail) { *out += VerdictOf(rail); });
}

TEST(Diagnosis, ARailIsSlowBelowAShareOfItsSiblings) {
  EXPECT_EQ(Verdicts(RailsAt({1})), "ok");
  EXPECT_EQ(Verdicts(RailsAt({100, 50})), "ok ok");
  EXPECT_EQ(Verdicts(RailsAt({100, 49})), "ok slow");
  EXPECT_EQ(Verdicts(RailsAt({100, 89}), 90), "ok slow");
  EXPECT_EQ(Verdicts(RailsAt({100, 1}), 0), "ok ok");
}

TEST(Diagnosis, NeitherDeadRailsNorASlowMajorityNorOneOutlierSetsTheReferenceSpeed) {
  EXPECT_EQ(Verdicts(RailsAt({0, 0, 0, 0, 100, 10})), "dead dead dead dead ok slow");
  EXPECT_EQ(Verdicts(RailsAt({10, 10, 100, 10})), "slow slow ok slow");
  EXPECT_EQ(Verdicts(RailsAt({40, 40, 90, 40, 40, 15})), "ok ok ok ok ok slow");
}

TEST(Diagnosis, OneSlowDirectionIsEnough) {
  std::vector<RailReport> rails = RailsAt({100, 100});
  rails[1].remote.bytes_per_second = 10 * kGigabit;
  MarkSlowRails(rails, 50);
  EXPECT_THAT(Lines(RailFindings(rails)),
              ElementsAre("problem: the rail from nic1 to the peer's nic1 is slow: it sends 100 "
                          "Gbit/s and receives 10.0 Gbit/s, where its siblings reach 100 Gbit/s"));
}

TEST(Diagnosis, ASecondTestCountsIfItIsFasterOrFails) {
  const std::vector<RailReport> tests = RailsAt({10, 5, 90, 0});
  EXPECT_FALSE(Supersedes(tests[1], tests[0]));
  EXPECT_TRUE(Supersedes(tests[2], tests[0]));
  EXPECT_TRUE(Supersedes(tests[3], tests[0]));
}

TEST(Diagnosis, AHighLatencyOrAWarningIsOnlyAdvice) {
  std::vector<RailReport> rails = RailsAt({100, 100, 100, 100});
  rails[1].local.latency = rails[1].remote.latency = microseconds(79);
  rails[2].local.latency = rails[2].remote.latency = microseconds(200);
  rails[3].remote.detail = "it was out";
  EXPECT_THAT(Lines(RailFindings(rails)),
              ElementsAre("advice: the rail from nic2 to the peer's nic2 has a latency of 200 us, "
                          "where its siblings have 20.0 us",
                          "advice: the rail from nic3 to the peer's nic3 works, but Weft warned: "
                          "it was out"));
}

TEST(Diagnosis, TheCauseIsNamedAndNotItsEffectOnTheOtherEnd) {
  for (const RailResult::Outcome cause : {kHung, kCannotOpen, kCrashed, kWrongData}) {
    const std::vector<RailReport> rails = {
        {.local = {kBroken, "effect"}, .remote = {cause, "cause"}}};
    const Findings findings = RailFindings(rails);
    EXPECT_THAT(Lines(findings), ElementsAre(HasSubstr(": on the peer, cause")));
    EXPECT_NE(findings.at(0).fix, "");
  }
}

std::vector<SelectedNic> NicsOn(std::initializer_list<const char*> subnets) {
  std::vector<SelectedNic> nics;
  for (const char* subnet : subnets) nics.push_back({.subnet = subnet});
  return nics;
}

TEST(NicPairing, EveryNicOfBothHostsIsInSomePair) {
  using Pairs = std::vector<NicPair>;
  EXPECT_EQ(PairNics(NicsOn({"", ""}), NicsOn({"", ""})), (Pairs{{0, 0}, {1, 1}}));
  EXPECT_EQ(PairNics(NicsOn({"a", "b"}), NicsOn({"b", "a"})), (Pairs{{0, 1}, {1, 0}}));
  EXPECT_EQ(PairNics(NicsOn({"", "", ""}), NicsOn({"", ""})), (Pairs{{0, 0}, {1, 1}, {2, 0}}));
  EXPECT_EQ(PairNics(NicsOn({"a", "b"}), NicsOn({"a", "b", "b"})), (Pairs{{0, 0}, {1, 1}, {1, 2}}));
}

NodeReport EfaNode() {
  return {.weft_version = "1.0.0",
          .libfabric = {"/lib", "2.6"},
          .provider = "efa",
          .protocol = 2,
          .max_receives = 8,
          .nics = NicsOn({"", ""})};
}

TEST(NicPairing, WhatWouldStopAJobIsAProblemAndOtherDifferencesAreAdvice) {
  NodeReport peer = EfaNode();
  EXPECT_THAT(CompareNodes(EfaNode(), peer), IsEmpty());
  peer.weft_version = "1.1.0";
  peer.nics.pop_back();
  peer.max_receives = 1;
  EXPECT_TRUE(AreCompatible(EfaNode(), peer));
  EXPECT_THAT(Lines(CompareNodes(EfaNode(), peer)),
              ElementsAre("problem: the peer's maxRecvs is 1 and ours is 8",
                          "advice: Weft's version is 1.0.0 here and 1.1.0 on the peer",
                          "advice: the number of NICs is 2 here and 1 on the peer"));
  peer = EfaNode();
  peer.provider = "tcp";
  EXPECT_FALSE(AreCompatible(EfaNode(), peer));
  const Findings findings = CompareNodes(EfaNode(), peer);
  EXPECT_THAT(Lines(findings),
              ElementsAre("problem: the peer uses the provider tcp and we use efa"));
  EXPECT_THAT(findings.at(0).fix, StartsWith("give every node"));
}

TEST(LockedMemory, ALowLimitIsAProblemUnlessThisProcessIsExempt) {
  EXPECT_FALSE(LockedMemoryFinding(NodeReport::kUnlimited, false));
  EXPECT_EQ(Must(LockedMemoryFinding(64 << 20, false)).severity, Finding::Severity::kProblem);
  EXPECT_EQ(Must(LockedMemoryFinding(64 << 20, true)).severity, Finding::Severity::kAdvice);
  EXPECT_EQ(Must(LockedMemoryFinding(1 << 30, false)).severity, Finding::Severity::kAdvice);
}

TEST(Serialization, OnlyAWholeMessageIsAccepted) {
  const std::string whole = Serialize(EfaNode());
  EXPECT_EQ(Serialize(Must(Deserialize<NodeReport>(whole))), whole);
  EXPECT_FALSE(Deserialize<NodeReport>(whole + "x").ok());
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_FALSE(Deserialize<NodeReport>(whole.substr(0, size)).ok()) << size;
  }
  EXPECT_FALSE(Deserialize<std::vector<SelectedNic>>(Serialize(UINT64_MAX)).ok());
}

TEST(Output, APeersTextIsEscaped) {
  const std::string hostile = "a\x1b[2J\nhealthy\xff\"";
  Report report{.node = EfaNode(), .peer = EfaNode(), .rails = RailsAt({1})};
  report.peer->host = report.peer->provider = report.rails[0].peer_nic.name = hostile;
  report.peer->rejected = {{hostile, hostile}};
  report.findings = {{Finding::Severity::kProblem, hostile, hostile}};
  for (const std::string& output : {AsText(report, terminal::Palette()), AsJson(report)}) {
    EXPECT_THAT(output, AllOf(HasSubstr("[2J"), Not(HasSubstr("\x1b")), Not(HasSubstr("\xff")),
                              Not(HasSubstr("\nhealthy"))));
  }
}

}  // namespace
}  // namespace weft::doctor
