// What each provider model offers, and what it rejects.

#include <rdma/fi_ext.h>

#include <algorithm>
#include <bit>
#include <set>

#include "tests/sim/endpoint_pair.h"

namespace weft::sim {
namespace {

class Rules : public testing::Test, public EndpointPair {
 protected:
  ssize_t SendWith(void* descriptor, void* context, size_t size = 8) {
    return fi_send(alice.endpoint.get(), alice.memory.data(), size, descriptor, to_bob, context);
  }
};

TEST(FiGetinfo, IsOneEntryPerNicUnderTheRealNames) {
  const Info entries = QueryInfo({});
  std::set<std::string> domains;
  for (const fi_info* entry = entries.get(); entry != nullptr; entry = entry->next) {
    EXPECT_TRUE(domains.insert(entry->domain_attr->name).second);
    EXPECT_GE(entry->nic->link_attr->speed, 100'000'000'000U);
  }
  ASSERT_EQ(domains.size(), 8U);
  EXPECT_STREQ(entries->fabric_attr->prov_name,
               IsModel("verbs") ? "verbs;ofi_rxm" : (IsModel("cxi") ? "cxi" : "efa"));
  EXPECT_EQ(entries->fabric_attr->name == std::string("efa-direct"), IsModel("efa-direct"));
  EXPECT_EQ(entries->caps & FI_TAGGED, 0U);
  EXPECT_EQ(entries->tx_attr->inject_size == 192, IsModel("verbs") || IsModel("cxi"));
  EXPECT_EQ(entries->domain_attr->cq_data_size, IsModel("cxi") ? 8U : 4U);
}

TEST(FiGetinfo, DependsOnTheHints) {
  EXPECT_EQ(QueryInfo({.caps = FI_MSG | FI_TAGGED}) == nullptr, IsModel("efa-direct"));
  EXPECT_EQ(QueryInfo({.mode = 0}) == nullptr, IsModel("efa-direct"));
  EXPECT_EQ(QueryInfo({.mr_mode = EndpointConfig{}.mr_mode & ~FI_MR_ENDPOINT}) == nullptr,
            IsModel("cxi"));
  EXPECT_EQ(QueryInfo({.mr_mode = EndpointConfig{}.mr_mode & ~FI_MR_VIRT_ADDR}) == nullptr,
            !IsModel("cxi"));
  EXPECT_EQ(QueryInfo({.msg_order = FI_ORDER_SAW}) == nullptr, !IsModel("verbs"));
}

TEST_F(Rules, OnlyEfaAnswersItsOptions) {
  bool emulated = false;
  size_t size = sizeof(emulated);
  fid* endpoint = &alice.endpoint->fid;
  EXPECT_EQ(fi_getopt(endpoint, FI_OPT_ENDPOINT, FI_OPT_EFA_EMULATED_WRITE, &emulated, &size),
            IsModel("cxi") || IsModel("verbs") ? -FI_ENOPROTOOPT : 0);
  EXPECT_EQ(emulated, IsModel("efa-emulated"));
  size_t max_size = 0;
  size = sizeof(max_size);
  fi_getopt(endpoint, FI_OPT_ENDPOINT, FI_OPT_MAX_MSG_SIZE, &max_size, &size);
  EXPECT_EQ(max_size == 8192, IsModel("efa-direct"));
  EXPECT_NE(fi_setopt(endpoint, FI_OPT_ENDPOINT, FI_OPT_SHARED_MEMORY_PERMITTED, &emulated, 1), 0);
  EXPECT_TRUE(Violated("after fi_enable"));
}

TEST_F(Rules, ADescriptorMustBePresentCoverItsBufferAndHaveTheRight) {
  EXPECT_EQ(SendWith(nullptr, alice.NextContext()), IsModel("cxi") ? 0 : -FI_EINVAL);
  EXPECT_TRUE(IsModel("cxi") || Violated("has no descriptor"));
  EXPECT_EQ(SendWith(bob.descriptor(), alice.NextContext()), -FI_EINVAL);
  EXPECT_TRUE(Violated("of another domain"));
  EXPECT_EQ(alice.Send(to_bob, alice.memory.size() - 4, 5), -FI_EINVAL);
  EXPECT_TRUE(Violated("does not cover"));
  const auto for_receives = alice.Register(alice.memory, FI_RECV);
  EXPECT_EQ(SendWith(fi_mr_desc(for_receives.get()), alice.NextContext()), -FI_EINVAL);
  EXPECT_TRUE(Violated("lacks the access right"));
}

TEST_F(Rules, AWrongKeyRangeOrRightFailsTheWriteAndChangesNothing) {
  std::ranges::fill(alice.memory, std::byte{1});
  EXPECT_EQ(WriteAndAwait(8, bob.RemoteAddress(0), alice.key()), FI_EACCES);
  EXPECT_TRUE(Violated("never had"));
  for (const size_t offset : {bob.memory.size() - 7, SIZE_MAX}) {
    EXPECT_EQ(WriteAndAwait(8, bob.RemoteAddress(offset), bob.key()), FI_EACCES);
    EXPECT_TRUE(Violated("does not cover"));
  }
  auto for_reads = bob.Register(bob.memory, FI_REMOTE_READ);
  const uint64_t key = fi_mr_key(for_reads.get());
  EXPECT_EQ(WriteAndAwait(8, bob.RemoteAddress(0), key), FI_EACCES);
  EXPECT_TRUE(Violated("lacks the access right"));
  // No violation: the initiator could not have known.
  for_reads.reset();
  EXPECT_EQ(WriteAndAwait(8, bob.RemoteAddress(0), key), FI_EACCES);
  EXPECT_EQ(std::ranges::count(bob.memory, std::byte{1}), 0);
}

TEST_F(Rules, OnCxiARegistrationServesOnlyTheEndpointThatItIsBoundTo) {
  const auto unbound = alice.RegisterUnbound(alice.memory, kAllAccess);
  EXPECT_EQ(fi_mr_key(unbound.get()) == FI_KEY_NOTAVAIL, IsModel("cxi"));
  EXPECT_EQ(SendWith(fi_mr_desc(unbound.get()), alice.NextContext()),
            IsModel("cxi") ? -FI_EINVAL : 0);
  EXPECT_TRUE(!IsModel("cxi") || Violated("not bound and enabled"));
  const auto second = alice.OpenEndpoint();
  EXPECT_EQ(
      fi_recv(second.get(), alice.memory.data(), 8, alice.descriptor(), 0, alice.NextContext()),
      IsModel("cxi") ? -FI_EINVAL : 0);
  EXPECT_TRUE(!IsModel("cxi") || Violated("bound to another endpoint"));
}

TEST_F(Rules, AContextBelongsToTheProviderUntilItsCompletionIsRead) {
  auto* context = static_cast<fi_context2*>(alice.NextContext());
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(SendWith(alice.descriptor(), context), 0);
  EXPECT_EQ(std::ranges::count(context->internal, nullptr), 0);
  EXPECT_EQ(SendWith(alice.descriptor(), context), -FI_EINVAL);
  EXPECT_TRUE(Violated("reused while pending"));
  EXPECT_EQ(SendWith(alice.descriptor(), &context->internal[4]), -FI_EINVAL);
  EXPECT_TRUE(Violated("too small"));
  context->internal[7] = nullptr;
  EXPECT_EQ(AwaitResult(), 0);
  EXPECT_TRUE(Violated("changed while pending"));
  EXPECT_EQ(SendWith(alice.descriptor(), context), 0);
  EXPECT_EQ(SendWith(alice.descriptor(), nullptr), IsModel("efa-direct") ? -FI_EINVAL : 0);
  EXPECT_TRUE(!IsModel("efa-direct") || Violated("has no context"));
}

TEST_F(Rules, SizesAndImmediatesHaveTheirLimits) {
  EXPECT_EQ(alice.Send(to_bob, 0, 8193), IsModel("efa-direct") ? -FI_EMSGSIZE : 0);
  EXPECT_TRUE(!IsModel("efa-direct") || Violated("exceeds the limit"));
  fid_ep* endpoint = alice.endpoint.get();
  const size_t inject_size = alice.info->tx_attr->inject_size;
  EXPECT_EQ(fi_inject(endpoint, alice.memory.data(), inject_size, to_bob), 0);
  EXPECT_EQ(fi_inject(endpoint, alice.memory.data(), inject_size + 1, to_bob), -FI_EMSGSIZE);
  EXPECT_TRUE(Violated("an inject"));
  EXPECT_EQ(alice.Write(to_bob, 1, bob.RemoteAddress(0), bob.key(), FI_INJECT),
            IsModel("efa-direct") ? -FI_EMSGSIZE : 0);
  EXPECT_TRUE(!IsModel("efa-direct") || Violated("an inject"));
  EXPECT_NE(alice.Write(to_bob, 1, bob.RemoteAddress(0), bob.key(), FI_REMOTE_CQ_DATA, 1UL << 32),
            0);
  EXPECT_TRUE(Violated(IsModel("cxi") ? "cannot carry immediate" : "wider than 4 bytes"));
  EXPECT_EQ(fi_tinject(endpoint, nullptr, 0, to_bob, 1), -FI_EOPNOTSUPP);
  EXPECT_TRUE(Violated("needs caps"));
}

TEST_F(Rules, ABufferHasFewIovsAndOnlyCxiRegistersAnEmptyOne) {
  const std::vector<iovec> parts(alice.info->tx_attr->iov_limit + 1);
  EXPECT_EQ(fi_sendv(alice.endpoint.get(), parts.data(), nullptr, parts.size(), to_bob,
                     alice.NextContext()),
            -FI_EINVAL);
  EXPECT_TRUE(Violated("parts"));
  fid_mr* region = nullptr;
  const int code =
      fi_mr_reg(alice.domain.get(), alice.memory.data(), 0, FI_SEND, 0, 0, 0, &region, nullptr);
  const Fid<fid_mr> owned(region);
  EXPECT_EQ(code, IsModel("cxi") ? 0 : -FI_EINVAL);
  EXPECT_TRUE(IsModel("cxi") || Violated("empty range"));
}

TEST_F(Rules, CxiHoldsOnly36MiBOfMessagesWithoutReceives) {
  constexpr size_t kSize = 8192;
  const size_t count = IsModel("cxi") ? (size_t{36} << 20) / kSize + 1 : 100;
  for (size_t i = 0; i < count; ++i) {
    ASSERT_EQ(SendWith(alice.descriptor(), IsModel("cxi") ? nullptr : alice.NextContext(), kSize),
              0);
    alice.Poll();
  }
  EXPECT_EQ(Simulator().CountersOf(1).unexpected, count);
  EXPECT_TRUE(!IsModel("cxi") || Violated("have no receive"));
}

TEST(Tags, MustFitTheFormat) {
  if (IsModel("efa-direct")) GTEST_SKIP() << "it has none";
  EndpointPair pair({.caps = FI_MSG | FI_TAGGED});
  const auto bits = std::bit_width(pair.alice.info->ep_attr->mem_tag_format);
  EXPECT_EQ(bits, IsModel("cxi") ? 48 : 64);
  fid_ep* endpoint = pair.alice.endpoint.get();
  EXPECT_EQ(fi_tinject(endpoint, nullptr, 0, pair.to_bob, UINT64_MAX >> (64 - bits)), 0);
  EXPECT_EQ(fi_tinject(endpoint, nullptr, 0, pair.to_bob, 1UL << 48),
            IsModel("cxi") ? -FI_EINVAL : 0);
  EXPECT_TRUE(!IsModel("cxi") || Violated("wider than 48 bits"));
}

TEST(Queues, OfAnEndpointPushBackAndOnlyEfaDirectOverrunsItsCompletions) {
  EndpointPair pair({.endpoint_queue_size = 4, .completion_queue_size = 3});
  for (int i = 0; i < 5; ++i) {
    EXPECT_EQ(pair.bob.Receive(0, 8), i < 4 ? 0 : -FI_EAGAIN);
    EXPECT_EQ(pair.alice.Send(pair.to_bob, 0, 8), i < 4 ? 0 : -FI_EAGAIN);
  }
  pair.Drain();
  EXPECT_EQ(pair.bob_completions.size(), 4U);
  EXPECT_EQ(Simulator().TakeViolations().size(), IsModel("efa-direct") ? 2U : 0U);
  EXPECT_EQ(pair.alice.Send(pair.to_bob, 0, 8), 0);
}

TEST_F(Rules, OnEfaDirectTheTargetOfAWriteMustKnowItsInitiator) {
  const TestEndpoint unknown_peer;
  const fi_addr_t to_unknown_peer = alice.InsertAddress(*unknown_peer.endpoint);
  ASSERT_EQ(RetryOnEagain([&] {
              return alice.Write(to_unknown_peer, 8, unknown_peer.RemoteAddress(0),
                                 unknown_peer.key(), 0);
            }),
            0);
  EXPECT_EQ(AwaitResult(), IsModel("efa-direct") ? FI_ENOTCONN : 0);
  EXPECT_TRUE(!IsModel("efa-direct") || Violated("has not inserted"));
}

TEST_F(Rules, AnAddressIsInsertedOnceAndStaysWhileItIsInUse) {
  EXPECT_THROW(alice.InsertAddress(*bob.endpoint), std::runtime_error);
  EXPECT_TRUE(Violated("inserted twice"));
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(alice.Send(to_bob, 0, 8), 0);
  if (!IsEfaWithProtocols()) {
    EXPECT_EQ(fi_av_remove(alice.av.get(), &to_bob, 1, 0), -FI_EBUSY);
    EXPECT_TRUE(Violated("pending operations"));
  }
  EXPECT_EQ(AwaitResult(), 0);
  EXPECT_EQ(fi_av_remove(alice.av.get(), &to_bob, 1, 0), 0);
  EXPECT_EQ(alice.Send(to_bob, 0, 8), -FI_EINVAL);
  EXPECT_TRUE(Violated("not inserted"));
}

TEST_F(Rules, NothingClosesBeforeWhatUsesIt) {
  std::vector in_use = {&alice.fabric->fid, &alice.domain->fid, &alice.cq->fid, &alice.av->fid};
  if (IsModel("cxi")) in_use.push_back(&alice.endpoint->fid);
  for (fid* object : in_use) {
    EXPECT_EQ(fi_close(object), -FI_EBUSY);
    EXPECT_TRUE(Violated("wrong close order"));
  }
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(alice.Send(to_bob, 0, 8), 0);
  alice.mr.reset();
  EXPECT_EQ(AwaitResult(), IsModel("cxi") ? 0 : FI_EIO);
  EXPECT_TRUE(IsModel("cxi") || Violated("closed under a pending operation"));
}

TEST_F(Rules, AViolationThatIsNotTakenFailsTheProcess) {
  const auto violate = [this] {
    alice.Send(to_bob + 1, 0, 8);
    std::exit(0);  // NOLINT(concurrency-mt-unsafe): there is one thread
  };
  EXPECT_EXIT(violate(), testing::ExitedWithCode(1), "untaken violations.*SIM_SEED=1");
}

}  // namespace
}  // namespace weft::sim
