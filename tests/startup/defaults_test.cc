// The variables that Weft sets for NCCL and libfabric, and above all NCCL_PROTO.

#include <dlfcn.h>

#include "fabric/provider_defaults.h"
#include "protocols/startup/ll_safety.h"
#include "tests/startup/on_machine.h"

namespace weft::test {
namespace {

using link::kLl;
using link::kLl128;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Strings = std::vector<std::string>;
using enum Publisher::Audience;

constexpr link::LlProtocols kBoth = kLl | kLl128;

// Each case runs in a child process, because the environment must not outlive the injector.
class Publishing : public testing::Test {
 protected:
  Publishing() {
    log.SetSink([this](Severity, const std::string& text, Log::Where) { said.push_back(text); });
  }
  void Publish(const std::vector<Default>& defaults, Publisher::Audience audience = kNccl) {
    Must(publisher.Publish(audience, defaults));
  }
  // Runs `script` in a shell that inherits the environment.
  static bool Succeeds(const std::string& script) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe, bugprone-command-processor): the shell is the point
    return std::system(script.c_str()) == 0;
  }

  Strings said;
  Log log;
  Publisher publisher{log};
};

TEST_F(Publishing, SwapsInACopyAndLeavesEachEarlierArrayAsItWas) {
  InChild([this] {
    char** const original = environ;
    const Environment before = ReadProcessEnvironment();
    Publish({{"T_SIZE", "1", "it fits"}});
    char** const first_copy = environ;
    const char* const first_value = std::getenv("T_SIZE");  // NOLINT(concurrency-mt-unsafe)
    Publish({{"T_SIZE", "1", "it fits"}});
    EXPECT_EQ(environ, first_copy);
    Publish({{"T_SIZE", "2", "it fits better"}});
    EXPECT_EQ(Variable("T_SIZE"), "2");
    EXPECT_STREQ(first_value, "1");
    EXPECT_EQ(Publisher::UsersEnvironment(), before);
    EXPECT_THAT(said, ElementsAre("set T_SIZE=1: it fits", "set T_SIZE=2: it fits better"));
    environ = original;
    EXPECT_EQ(ReadProcessEnvironment(), before);
  });
}

TEST_F(Publishing, TheUsersValueWinsWheneverItIsSetUnlessItIsBlank) {
  InChild([this] {
    const std::vector<Default> defaults = {
        {"T_EARLY", "ours"}, {"T_LATE", "ours"}, {"T_BLANK", "ours"}};
    Export({{"T_EARLY", "theirs"}, {"T_BLANK", " "}});
    Publish(defaults);
    EXPECT_EQ(Variable("T_LATE"), "ours");
    Export({{"T_LATE", "theirs"}});
    Publish(defaults);
    EXPECT_EQ(Variable("T_EARLY"), "theirs");
    EXPECT_EQ(Variable("T_LATE"), "theirs");
    EXPECT_EQ(Variable("T_BLANK"), "ours");
  });
}

TEST_F(Publishing, AChildReplacesTheDefaultsThatItInheritsForOneAudience) {
  InChild([this] {
    Publish({{"T_FORK", "1"}}, kLibfabric);
    Publish({{"T_PROTO", "^LL128"}, {"T_POLICY", "max=1"}});
    InChild([this] {
      EXPECT_FALSE(Publisher::UsersEnvironment().contains("T_FORK"));
      Publisher own(log);
      Must(own.Publish(kNccl, std::vector<Default>{{"T_PROTO", "Simple"}}));
      EXPECT_EQ(Variable("T_PROTO"), "Simple");
      EXPECT_EQ(Variable("T_POLICY"), "(unset)");
      EXPECT_EQ(Variable("T_FORK"), "1");
      // Exit handlers must not read the array of a destroyed injector.
      environ = nullptr;
    });
  });
}

TEST_F(Publishing, AFileStaysReadableEvenForAnotherProgram) {
  InChild([this] {
    Publish({{"T_FILE", "<one two/>", "", true}});
    const std::string first = Variable("T_FILE");
    EXPECT_TRUE(Succeeds(R"sh(test "$(cat "$T_FILE")" = '<one two/>')sh"));
    Publish({{"T_FILE", "<three/>", "", true}});
    EXPECT_EQ(ContentOf(Variable("T_FILE")), "<three/>");
    EXPECT_EQ(ContentOf(first), "<one two/>");
    Publish({{"T_FILE", "<one two/>", "", true}});
    EXPECT_EQ(Variable("T_FILE"), first);
  });
}

TEST_F(Publishing, PrintsOnceALineThatAShellCanRun) {
  InChild([this] {
    Export({{"T_SET", "theirs"}, {"TMPDIR", testing::TempDir()}});
    const std::vector<Default> defaults = {
        {"T_SET", "ours"}, {"T_PROTO", "^LL128"}, {"T_FILE", R"(<a b="c"/>)", "", true}};
    char** const original = environ;
    publisher.Print(kNccl, defaults);
    publisher.Print(kNccl, defaults);
    publisher.Print(kLibfabric, std::span(defaults).first(1));
    EXPECT_EQ(environ, original);
    const std::string line =
        R"(export T_PROTO=^LL128; export T_FILE=$(mktemp); echo '<a b="c"/>' >$T_FILE)";
    EXPECT_THAT(said, ElementsAre("WEFT_SET_ENV is off, so these are left to you: " + line));
    EXPECT_TRUE(Succeeds(said.front().substr(said.front().find("export")) +
                         R"sh(; test "$T_PROTO $(cat "$T_FILE")" = '^LL128 <a b="c"/>')sh"));
  });
}

TEST(ForkSafety, IsAskedOfTheProvidersThatMayServeAndNeedIt) {
  using enum fabric::Hardware;
  struct Case {
    fabric::Hardware hardware;
    bool kernel_copies;
    Environment variables;
    Strings expected;
  };
  const Strings cxi = {"CXI_FORK_SAFE=1", "CXI_FORK_SAFE_HP=1"};
  const Environment huge_pages = {{"FI_EFA_USE_HUGE_PAGE", "1"}};
  for (const Case& row :
       std::vector<Case>{{kEfa, true, {}, {"FI_EFA_FORK_SAFE=1"}},
                         {kEfa, true, {{"FI_PROVIDER", "^efa"}}, {}},
                         {kEfa, false, {{"FI_PROVIDER", "tcp"}}, {}},
                         {kEfa, false, huge_pages, {}},
                         {kNone, false, {}, {}},
                         {kNone, true, {{"FI_PROVIDER", "efa"}}, {"FI_EFA_FORK_SAFE=1"}},
                         {kCxi, true, {}, {}},
                         {kCxi, false, {}, cxi},
                         {kCxi, false, huge_pages, cxi},
                         {kVerbs, true, {}, {}},
                         {kVerbs, false, {}, {"RDMAV_FORK_SAFE=1"}},
                         {kVerbs, false, huge_pages, {}}}) {
    fabric::Host host{.copies_pinned_pages_at_fork = row.kernel_copies};
    if (row.hardware != kNone) host.adapters.push_back({.hardware = row.hardware});
    Strings found;
    for (const Default& one : ForkSafetyDefaults(host, row.variables)) {
      found.push_back(one.name + "=" + one.value);
    }
    EXPECT_EQ(found, row.expected)
        << static_cast<int>(row.hardware) << testing::PrintToString(row.variables);
  }
}

TEST(NcclProto, IsReadAsNcclReadsIt) {
  EXPECT_EQ(startup::AllowedBy({}), kBoth);
  for (const auto& [value, allowed] : std::vector<std::pair<const char*, int>>{
           {"", kBoth},
           {"simple", 0},
           {"LL", kLl},
           {"ll128", kLl128},
           {"Simple,,LL,", kLl},
           {"LL,LL128,Simple", kBoth},
           {"^LL128", kLl},
           {"^LL", kLl128},
           {"^ll,ll128", 0},
           {"^Simple", kBoth},
           {"^", kBoth},
           {"Simple;", 0},
           {"allreduce:Simple", kBoth},
           {"Simple;AllReduce:LL", kLl},
           {"^LL128;allreduce:LL128", kBoth},
           {"Simple;reducescatter:^LL", kLl128},
           {"Simple;reduce:LL;reduce:Simple", 0},
           {"LL128;broadcast:LL;reduce:LL;allgather:LL;reducescatter:LL;allreduce:LL", kLl},
           {"Simple;allreduce::LL128", kLl128},
           {"Simple;:allgather:LL:", kLl},
           {":Simple", 0}}) {
    EXPECT_EQ(startup::AllowedBy({{"NCCL_PROTO", value}}), allowed) << value;
  }
}

TEST(NcclProto, DoesNotKeepSendsFromLlOnceTheyHaveBuffersForIt) {
  constexpr const char* kAllocate = "NCCL_ALLOC_P2P_NET_LL_BUFFERS";
  constexpr const char* kShare = "NCCL_NET_SHARED_BUFFERS";
  constexpr const char* kThreshold = "NCCL_P2P_LL_THRESHOLD";
  for (auto [variables, uses_ll] :
       std::vector<std::pair<Environment, bool>>{{{{kAllocate, "1"}}, true},
                                                 {{{kAllocate, "0x1"}}, true},
                                                 {{{kAllocate, "2"}}, false},
                                                 {{{kShare, "0"}}, true},
                                                 {{{kShare, "false"}}, true},
                                                 {{{kShare, "1"}}, false},
                                                 {{{kShare, ""}}, false},
                                                 {{{kThreshold, "4096"}}, false},
                                                 {{{kShare, "0"}, {kThreshold, "4096"}}, true},
                                                 {{{kShare, "0"}, {kThreshold, "0"}}, false},
                                                 {{{kShare, "0"}, {kThreshold, "-1"}}, false}}) {
    SCOPED_TRACE(testing::PrintToString(variables));
    variables["NCCL_PROTO"] = "Simple";
    EXPECT_EQ(startup::AllowedBy(variables), uses_ll ? kLl : 0);
    EXPECT_EQ(startup::CheckSafety(0, variables).ok(), !uses_ll);
    EXPECT_TRUE(startup::CheckSafety(kLl, variables).ok());
  }
}

std::string Unsafe(std::string_view cause, std::string_view protocols, std::string_view fix) {
  return absl::StrCat(cause, " lets NCCL use ", protocols,
                      ", which can give wrong data on this network; set ", fix,
                      ", or take the risk with WEFT_ALLOW_UNSAFE_PROTO=1");
}

using Defaults = OnMachine;

TEST_F(Defaults, NcclProtoFollowsTheProviderAndTheProtocol) {
  struct Case {
    const char* personality;
    const char* under_rdma;
    const char* under_sendrecv;
  };
  for (const Case& expected : std::vector<Case>{{"efa", "Simple", "Simple"},
                                                {"efa-emulated", "Simple", "Simple"},
                                                {"efa-direct", "Simple", nullptr},
                                                {"cxi", "Simple", "Simple"},
                                                {"verbs", "^LL128", "Simple"},
                                                {"tcp", "Simple", "Simple"},
                                                {"shm", "Simple", "Simple"}}) {
    On(Bare(expected.personality), {}, [&expected] {
      for (const auto& [protocol, value] :
           {std::pair("rdma", expected.under_rdma), {"sendrecv", expected.under_sendrecv}}) {
        if (value == nullptr) continue;
        Export({{"WEFT_PROTOCOL", protocol}});
        const TestRank rank;
        EXPECT_EQ(Variable("NCCL_PROTO"), value) << expected.personality << " " << protocol;
      }
    });
  }
}

TEST_F(Defaults, Ll128IsLeftOnOnlyIfEveryNicGrantsOrderAndThenEachWriteHasIt) {
  On(Bare("efa"), {}, [] {
    GrantOrder(1);
    {
      const TestRank rank;
      EXPECT_EQ(Variable("NCCL_PROTO"), "Simple");
    }
    GrantOrder(2);
    TestRank rank;
    EXPECT_EQ(Variable("NCCL_PROTO"), "(unset)");
    std::vector<bool> in_order;
    sim::Simulator().ObserveWrites(
        [&in_order](const sim::LandedWrite& write) { in_order.push_back(write.in_order); });
    EXPECT_TRUE(Connection(rank, rank, kMiB).Carries(kMiB));
    sim::Simulator().ObserveWrites(nullptr);
    EXPECT_THAT(in_order, testing::AllOf(testing::Not(IsEmpty()), testing::Each(true)));
  });
}

TEST_F(Defaults, OnSlingshotAllowLlWithGpuDirectAndRingsAcrossNics) {
  On(Slingshot(), {}, [] {
    ShowGpus({Slingshot().gpus.front().Address()});
    const TestRank rank;
    EXPECT_EQ(Variable("WEFT_DEFAULTS_FOR_NCCL"),
              "NCCL_PROTO=^LL128 NCCL_NET_GDR_LEVEL=PHB NCCL_CROSS_NIC=1");
  });
}

TEST_F(Defaults, OrderCountsForNothingWhereWritesAreEmulated) {
  On(Bare("efa-emulated"), {{"WEFT_PROTOCOL", "rdma"}}, [] {
    GrantOrder(2);
    const TestRank rank;
    EXPECT_EQ(Variable("NCCL_PROTO"), "Simple");
  });
}

TEST_F(Defaults, AnUnsafeChoicePassesInitButNotListenOrConnect) {
  On(Bare("verbs"), {{"NCCL_PROTO", "LL128,Simple"}}, [] {
    for (const int version : {12, 11, 10, 6}) {
      TestRank rank(version);
      EXPECT_THAT(Warnings(), IsEmpty());
      EXPECT_EQ(Variable("NCCL_PROTO"), "LL128,Simple");
      ExpectRefusal(rank, Unsafe("NCCL_PROTO=LL128,Simple", "LL128", "NCCL_PROTO=^LL128"));
    }
  });
}

TEST_F(Defaults, EachCommunicatorIsJudgedByTheVariablesAtItsOwnInit) {
  On(Bare("efa-emulated"), {}, [] {
    TestRank by_default;
    Export({{"NCCL_PROTO", "^LL128"}});
    TestRank unsafe;
    ExpectRefusal(unsafe, Unsafe("NCCL_PROTO=^LL128", "LL", "NCCL_PROTO=Simple"));
    Export({{"NCCL_PROTO", "simple"}, {"NCCL_NET_SHARED_BUFFERS", "0"}});
    TestRank safe;
    EXPECT_EQ(Variable("NCCL_P2P_LL_THRESHOLD"), "0");
    Export({{"NCCL_P2P_LL_THRESHOLD", "64"}});
    TestRank unsafe_for_sends;
    ExpectRefusal(unsafe_for_sends,
                  Unsafe("NCCL_P2P_LL_THRESHOLD=64", "LL for sends", "NCCL_P2P_LL_THRESHOLD=0"));
    EXPECT_TRUE(Connection(by_default, safe, kKiB).Carries(kKiB));
  });
}

TEST_F(Defaults, WithoutAnInitForEachCommunicatorEachConnectionIsJudged) {
  On(Bare("efa-emulated"), {}, [] {
    TestRank rank(10);
    Export({{"NCCL_PROTO", "^LL128"}});
    ExpectRefusal(rank, Unsafe("NCCL_PROTO=^LL128", "LL", "NCCL_PROTO=Simple"));
    Export({{"NCCL_PROTO", "Simple"}});
    EXPECT_TRUE(Connection(rank, rank, kKiB).Carries(kKiB));
  });
}

TEST_F(Defaults, TheUserMayTakeTheRisk) {
  On(Bare("efa-emulated"), {{"WEFT_ALLOW_UNSAFE_PROTO", "1"}}, [] {
    TestRank without_a_choice;
    EXPECT_EQ(Variable("NCCL_PROTO"), "(unset)");
    EXPECT_TRUE(Connection(without_a_choice, without_a_choice, kKiB).Carries(kKiB));
    EXPECT_THAT(Warnings(), IsEmpty());
    Export({{"NCCL_PROTO", "LL128"}});
    TestRank rank;
    EXPECT_TRUE(Connection(rank, rank, kKiB).Carries(kKiB));
    EXPECT_THAT(Warnings(), ElementsAre(HasSubstr("LL128 without checking the paths")));
  });
}

TEST_F(Defaults, AreJudgedAsNcclsEnvironmentPluginGivesThem) {
  static constexpr const char* kFile = "tests/startup/libnccl-env.so";
  for (const char* choice : {"", kFile}) {
    On(Bare("efa-emulated"), {{"NCCL_ENV_PLUGIN", choice}}, [] {
      ASSERT_NE(dlopen(kFile, RTLD_NOW | RTLD_LOCAL), nullptr);
      const std::string source = "NCCL takes its variables from the plugin site: ";
      TestRank hidden;
      ExpectRefusal(
          hidden, source + Unsafe("leaving NCCL_PROTO unset", "LL and LL128", "NCCL_PROTO=Simple"));
      Export({{"SITE_NCCL_PROTO", "LL"}});
      TestRank replaced;
      ExpectRefusal(replaced, source + Unsafe("NCCL_PROTO=LL", "LL", "NCCL_PROTO=Simple"));
      Export({{"SITE_NCCL_PROTO", "Simple"}, {"NCCL_PROTO", "LL"}});
      TestRank safe;
      EXPECT_TRUE(Connection(safe, safe, kKiB).Carries(kKiB));
    });
  }
}

TEST_F(Defaults, PeersWhoseVerdictsDifferBothFailAndNameWhatSuitsBoth) {
  On(Bare("efa"), {}, [] {
    GrantOrder(2);
    TestRank ordered;
    Export({{"NCCL_PROTO", "^LL128"}});
    TestRank cautious;
    Listening listening = ordered.Listen();
    void* comm = nullptr;
    Result connected = Result::kSuccess;
    Result accepted = Result::kSuccess;
    Eventually([&] {
      if (connected == Result::kSuccess)
        connected = cautious.plugin().Connect(0, &listening.handle, &comm);
      if (accepted == Result::kSuccess)
        accepted = ordered.plugin().Accept(listening.listener, &comm);
      return comm != nullptr || (connected != Result::kSuccess && accepted != Result::kSuccess);
    });
    EXPECT_EQ(connected, Result::kInvalidUsage);
    EXPECT_EQ(accepted, Result::kInvalidUsage);
    const auto says = [](const char* theirs, const char* ours) {
      return HasSubstr(absl::StrCat("NCCL may use ", theirs, " on the peer and ", ours,
                                    " here, as their NICs or settings differ; set "
                                    "NCCL_PROTO=LL,Simple on every node"));
    };
    EXPECT_THAT(Warnings(), testing::UnorderedElementsAre(says("LL,LL128,Simple", "LL,Simple"),
                                                          says("LL,Simple", "LL,LL128,Simple")));
  });
}

TEST_F(Defaults, AreLoggedOnceAndNotTakenForTheUsersByAChild) {
  On({.personality = "verbs", .kernel = "4.18.0"}, {}, [] {
    const TestRank alice;
    const TestRank bob;
    Strings remarks = TakeRemarks();
    std::erase_if(remarks, [](auto& text) { return !text.starts_with("NET/Weft : set "); });
    EXPECT_THAT(remarks, ElementsAre(HasSubstr("set RDMAV_FORK_SAFE=1: data loaders fork"),
                                     HasSubstr("set FI_MR_CACHE_MAX_COUNT=0: verbs would give"),
                                     HasSubstr("set NCCL_PROTO=^LL128: the NICs do not promise")));
    InChild([] {
      Export({{"WEFT_PROTOCOL", "sendrecv"}});
      TestRank rank;
      EXPECT_EQ(Variable("NCCL_PROTO"), "Simple");
      EXPECT_TRUE(Connection(rank, rank, kKiB).Carries(kKiB));
      EXPECT_THAT(Warnings(), IsEmpty());
    });
  });
}

TEST_F(Defaults, WithSetEnvOffAreOnlyPrintedAndNcclProtoIsThenDemanded) {
  On({.product = "g7e.48xlarge"}, {{"WEFT_SET_ENV", "0"}, {"NCCL_BUFFSIZE", "4096"}}, [] {
    const Environment before = ReadProcessEnvironment();
    TestRank rank;
    EXPECT_EQ(ReadProcessEnvironment(), before);
    const std::string left = "WEFT_SET_ENV is off, so these are left to you: ";
    EXPECT_THAT(
        Warnings(),
        ElementsAre(left + "export FI_EFA_FORK_SAFE=1",
                    left + "export NCCL_PROTO=Simple; export NCCL_P2P_NET_CHUNKSIZE=524288"));
    ExpectRefusal(rank, Unsafe("leaving NCCL_PROTO unset", "LL and LL128", "NCCL_PROTO=Simple"));
  });
}

}  // namespace
}  // namespace weft::test
