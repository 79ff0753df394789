// Peers whose settings differ.

#include "tests/support/test_rank.h"

namespace weft::test {
namespace {

using driver::BootstrapSocket;

// NCCL has acted on maxRecvs before it connects, so neither side can adopt the other's value.
void ExpectBothSidesName(const char* protocol, const char* max_receives, const char* at_listener,
                         const char* at_connector) {
  ChildTest listener = ChildTest::Start([&](BootstrapSocket& parent) {
    const ScopedEnv theirs("WEFT_PROTOCOL", protocol);
    const ScopedEnv their_limit("WEFT_MAX_RECVS", max_receives);
    TestRank rank;
    const ListenResult listening = rank.Listen();
    Must(parent.Write(listening.handle));
    TakeWarnings();
    void* comm = nullptr;
    if (at_listener != nullptr) {
      Eventually(
          [&] { return rank.plugin().Accept(listening.listener, &comm) == Result::kInvalidUsage; });
      EXPECT_THAT(TakeWarnings(), OneWarningWith(at_listener));
    }
    Must(parent.Barrier());
  });
  const ScopedEnv ours("WEFT_PROTOCOL", "rdma");
  TestRank rank;
  TakeWarnings();
  void* comm = nullptr;
  EXPECT_EQ(rank.TryConnect(Must(listener.socket.Read<Handle>()), &comm), Result::kInvalidUsage);
  EXPECT_THAT(TakeWarnings(), OneWarningWith(at_connector));
  Must(listener.socket.Barrier());
  listener.Finish();
}

TEST(Mismatch, OfProtocolOrMaxRecvsFailsBothSidesWithBothValues) {
  // efa-direct cannot reach a listener on efa, which is where sendrecv runs.
  const bool reachable = !EnvEquals("TEST_PROVIDER", "efa-direct");
  // On verbs, no process may fork after its init.
  RunInChild([&] {
    ExpectBothSidesName("sendrecv", "8", reachable ? "protocol rdma and we use sendrecv" : nullptr,
                        "protocol sendrecv and we use rdma");
  });
  RunInChild([&] {
    ExpectBothSidesName("rdma", "2", "maxRecvs is 8 and ours is 2", "maxRecvs is 2 and ours is 8");
  });
}

TEST(Mismatch, ChecksumsThatCannotTakeEffectAreReportedAndMessagesStillArrive) {
  ChildTest other = ChildTest::Start([](BootstrapSocket& parent) {
    TestRank rank;
    const auto end = rank.ConnectOver(parent, kMiB);
    for (const size_t size : {kKiB, kMiB}) end->Complete(end->Send(0, size, size));
  });
  // In its own process, because each warning is logged only once.
  ChildTest checking = ChildTest::Start([&other](BootstrapSocket&) {
    const ScopedEnv checksum("WEFT_CHECKSUM", "1");
    TakeWarnings();
    TestRank rank;
    const auto end = rank.AcceptOver(other.socket, kMiB);
    EXPECT_THAT(TakeWarnings(), OneWarningWith("WEFT_CHECKSUM", EnvEquals("WEFT_PROTOCOL", "rdma")
                                                                    ? "are not checked"
                                                                    : "has no effect on sendrecv"));
    for (const size_t size : {kKiB, kMiB}) {
      EXPECT_EQ(end->Complete(end->Post(0, size)), size);
      EXPECT_TRUE(end->HasPattern(0, size, size));
    }
  });
  checking.Finish();
  other.Finish();
}

TEST(Mismatch, OfEagerLimitsIsNegotiatedInTheHandshake) {
  constexpr auto kSizes = std::to_array<size_t>({0, 8, 100, 101, 3000, 20000});
  const auto exchange = [&](BootstrapSocket& socket, const char* limit, bool listens_first) {
    const ScopedEnv own("OFI_NCCL_EAGER_MAX_SIZE", limit);
    TestRank rank;
    for (const bool receiving : {listens_first, !listens_first}) {
      const auto end = receiving ? rank.AcceptOver(socket, kMiB) : rank.ConnectOver(socket, kMiB);
      for (const size_t size : kSizes) {
        EXPECT_EQ(end->Complete(receiving ? end->Post(0, size) : end->Send(0, size, size)), size);
        EXPECT_TRUE(end->HasPattern(0, size, size));
      }
    }
    Must(socket.Barrier());
  };
  for (const char* limit : {"-1", "100"}) {
    RunInChild([&] {
      ChildTest other =
          ChildTest::Start([&](BootstrapSocket& parent) { exchange(parent, limit, true); });
      exchange(other.socket, "8K", false);
      other.Finish();
    });
  }
}

}  // namespace
}  // namespace weft::test
