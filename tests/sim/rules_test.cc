// What each provider model offers, and what it rejects.

#include <rdma/fi_ext.h>

#include <algorithm>
#include <bit>
#include <set>

#include "tests/sim/two_ports.h"

namespace weft::sim {
namespace {

class Rules : public testing::Test, public TwoPorts {
 protected:
  ssize_t SendWith(void* descriptor, void* context, size_t size = 8) {
    return fi_send(alice.endpoint.get(), alice.memory.data(), size, descriptor, to_bob, context);
  }
};

TEST(Offer, IsOneEntryPerNicUnderTheRealNames) {
  const Info entries = Query({});
  std::set<std::string> domains;
  for (const fi_info* entry = entries.get(); entry != nullptr; entry = entry->next) {
    EXPECT_TRUE(domains.insert(entry->domain_attr->name).second);
    EXPECT_GE(entry->nic->link_attr->speed, 100'000'000'000U);
  }
  ASSERT_EQ(domains.size(), 8U);
  EXPECT_STREQ(entries->fabric_attr->prov_name,
               Plays("verbs") ? "verbs;ofi_rxm" : (Plays("cxi") ? "cxi" : "efa"));
  EXPECT_EQ(entries->fabric_attr->name == std::string("efa-direct"), Plays("efa-direct"));
  EXPECT_EQ(entries->caps & FI_TAGGED, 0U);
  EXPECT_EQ(entries->tx_attr->inject_size == 192, Plays("verbs") || Plays("cxi"));
  EXPECT_EQ(entries->domain_attr->cq_data_size, Plays("cxi") ? 8U : 4U);
}

TEST(Offer, DependsOnTheHints) {
  EXPECT_EQ(Query({.caps = FI_MSG | FI_TAGGED}) == nullptr, Plays("efa-direct"));
  EXPECT_EQ(Query({.mode = 0}) == nullptr, Plays("efa-direct"));
  EXPECT_EQ(Query({.mr_mode = Needs{}.mr_mode & ~FI_MR_ENDPOINT}) == nullptr, Plays("cxi"));
  EXPECT_EQ(Query({.mr_mode = Needs{}.mr_mode & ~FI_MR_VIRT_ADDR}) == nullptr, !Plays("cxi"));
  EXPECT_EQ(Query({.orders = FI_ORDER_SAW}) == nullptr, !Plays("verbs"));
}

TEST_F(Rules, OnlyEfaAnswersItsOptions) {
  bool emulated = false;
  size_t size = sizeof(emulated);
  fid* endpoint = &alice.endpoint->fid;
  EXPECT_EQ(fi_getopt(endpoint, FI_OPT_ENDPOINT, FI_OPT_EFA_EMULATED_WRITE, &emulated, &size),
            Plays("cxi") || Plays("verbs") ? -FI_ENOPROTOOPT : 0);
  EXPECT_EQ(emulated, Plays("efa-emulated"));
  size_t largest = 0;
  size = sizeof(largest);
  fi_getopt(endpoint, FI_OPT_ENDPOINT, FI_OPT_MAX_MSG_SIZE, &largest, &size);
  EXPECT_EQ(largest == 8192, Plays("efa-direct"));
  EXPECT_NE(fi_setopt(endpoint, FI_OPT_ENDPOINT, FI_OPT_SHARED_MEMORY_PERMITTED, &emulated, 1), 0);
  EXPECT_TRUE(Violated("after fi_enable"));
}

TEST_F(Rules, ADescriptorMustBePresentCoverItsBufferAndHaveTheRight) {
  EXPECT_EQ(SendWith(nullptr, alice.Context()), Plays("cxi") ? 0 : -FI_EINVAL);
  EXPECT_TRUE(Plays("cxi") || Violated("has no descriptor"));
  EXPECT_EQ(SendWith(bob.descriptor(), alice.Context()), -FI_EINVAL);
  EXPECT_TRUE(Violated("of another domain"));
  EXPECT_EQ(alice.Send(to_bob, alice.memory.size() - 4, 5), -FI_EINVAL);
  EXPECT_TRUE(Violated("does not cover"));
  const auto for_receives = alice.Register(alice.memory, FI_RECV);
  EXPECT_EQ(SendWith(fi_mr_desc(for_receives.get()), alice.Context()), -FI_EINVAL);
  EXPECT_TRUE(Violated("lacks the access right"));
}

TEST_F(Rules, AWrongKeyRangeOrRightFailsTheWriteAndChangesNothing) {
  std::ranges::fill(alice.memory, std::byte{1});
  EXPECT_EQ(OutcomeOfWrite(8, bob.RemoteAddress(0), alice.key()), FI_EACCES);
  EXPECT_TRUE(Violated("never had"));
  for (const size_t offset : {bob.memory.size() - 7, SIZE_MAX}) {
    EXPECT_EQ(OutcomeOfWrite(8, bob.RemoteAddress(offset), bob.key()), FI_EACCES);
    EXPECT_TRUE(Violated("does not cover"));
  }
  auto for_reads = bob.Register(bob.memory, FI_REMOTE_READ);
  const uint64_t key = fi_mr_key(for_reads.get());
  EXPECT_EQ(OutcomeOfWrite(8, bob.RemoteAddress(0), key), FI_EACCES);
  EXPECT_TRUE(Violated("lacks the access right"));
  // No violation: the initiator could not have known.
  for_reads.reset();
  EXPECT_EQ(OutcomeOfWrite(8, bob.RemoteAddress(0), key), FI_EACCES);
  EXPECT_EQ(std::ranges::count(bob.memory, std::byte{1}), 0);
}

TEST_F(Rules, OnCxiARegistrationServesOnlyTheEndpointThatItIsBoundTo) {
  const auto unbound = alice.RegisterOnly(alice.memory, kEveryAccess);
  EXPECT_EQ(fi_mr_key(unbound.get()) == FI_KEY_NOTAVAIL, Plays("cxi"));
  EXPECT_EQ(SendWith(fi_mr_desc(unbound.get()), alice.Context()), Plays("cxi") ? -FI_EINVAL : 0);
  EXPECT_TRUE(!Plays("cxi") || Violated("not bound and enabled"));
  const auto second = alice.OpenEndpoint();
  EXPECT_EQ(fi_recv(second.get(), alice.memory.data(), 8, alice.descriptor(), 0, alice.Context()),
            Plays("cxi") ? -FI_EINVAL : 0);
  EXPECT_TRUE(!Plays("cxi") || Violated("bound to another endpoint"));
}

TEST_F(Rules, AContextBelongsToTheProviderUntilItsCompletionIsRead) {
  auto* context = static_cast<fi_context2*>(alice.Context());
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(SendWith(alice.descriptor(), context), 0);
  EXPECT_EQ(std::ranges::count(context->internal, nullptr), 0);
  EXPECT_EQ(SendWith(alice.descriptor(), context), -FI_EINVAL);
  EXPECT_TRUE(Violated("reused while pending"));
  EXPECT_EQ(SendWith(alice.descriptor(), &context->internal[4]), -FI_EINVAL);
  EXPECT_TRUE(Violated("too small"));
  context->internal[7] = nullptr;
  EXPECT_EQ(Outcome(), 0);
  EXPECT_TRUE(Violated("changed while pending"));
  EXPECT_EQ(SendWith(alice.descriptor(), context), 0);
  EXPECT_EQ(SendWith(alice.descriptor(), nullptr), Plays("efa-direct") ? -FI_EINVAL : 0);
  EXPECT_TRUE(!Plays("efa-direct") || Violated("has no context"));
}

TEST_F(Rules, SizesAndImmediatesHaveTheirLimits) {
  EXPECT_EQ(alice.Send(to_bob, 0, 8193), Plays("efa-direct") ? -FI_EMSGSIZE : 0);
  EXPECT_TRUE(!Plays("efa-direct") || Violated("exceeds the limit"));
  fid_ep* endpoint = alice.endpoint.get();
  const size_t room = alice.info->tx_attr->inject_size;
  EXPECT_EQ(fi_inject(endpoint, alice.memory.data(), room, to_bob), 0);
  EXPECT_EQ(fi_inject(endpoint, alice.memory.data(), room + 1, to_bob), -FI_EMSGSIZE);
  EXPECT_TRUE(Violated("an inject"));
  EXPECT_EQ(alice.Write(to_bob, 1, bob.RemoteAddress(0), bob.key(), FI_INJECT),
            Plays("efa-direct") ? -FI_EMSGSIZE : 0);
  EXPECT_TRUE(!Plays("efa-direct") || Violated("an inject"));
  EXPECT_NE(alice.Write(to_bob, 1, bob.RemoteAddress(0), bob.key(), FI_REMOTE_CQ_DATA, 1UL << 32),
            0);
  EXPECT_TRUE(Violated(Plays("cxi") ? "cannot carry immediate" : "wider than 4 bytes"));
  EXPECT_EQ(fi_tinject(endpoint, nullptr, 0, to_bob, 1), -FI_EOPNOTSUPP);
  EXPECT_TRUE(Violated("needs caps"));
}

TEST_F(Rules, ABufferHasFewPartsAndOnlyCxiRegistersAnEmptyOne) {
  const std::vector<iovec> parts(alice.info->tx_attr->iov_limit + 1);
  EXPECT_EQ(
      fi_sendv(alice.endpoint.get(), parts.data(), nullptr, parts.size(), to_bob, alice.Context()),
      -FI_EINVAL);
  EXPECT_TRUE(Violated("parts"));
  fid_mr* region = nullptr;
  const int code =
      fi_mr_reg(alice.domain.get(), alice.memory.data(), 0, FI_SEND, 0, 0, 0, &region, nullptr);
  const Fid<fid_mr> owned(region);
  EXPECT_EQ(code, Plays("cxi") ? 0 : -FI_EINVAL);
  EXPECT_TRUE(Plays("cxi") || Violated("empty range"));
}

TEST_F(Rules, CxiHoldsOnly36MiBOfMessagesWithoutReceives) {
  constexpr size_t kSize = 8192;
  const size_t count = Plays("cxi") ? (size_t{36} << 20) / kSize + 1 : 100;
  for (size_t i = 0; i < count; ++i) {
    ASSERT_EQ(SendWith(alice.descriptor(), Plays("cxi") ? nullptr : alice.Context(), kSize), 0);
    alice.Poll();
  }
  EXPECT_EQ(Simulator().CountersOf(1).unexpected, count);
  EXPECT_TRUE(!Plays("cxi") || Violated("have no receive"));
}

TEST(Tags, MustFitTheFormat) {
  if (Plays("efa-direct")) GTEST_SKIP() << "it has none";
  TwoPorts ports({.caps = FI_MSG | FI_TAGGED});
  const auto bits = std::bit_width(ports.alice.info->ep_attr->mem_tag_format);
  EXPECT_EQ(bits, Plays("cxi") ? 48 : 64);
  fid_ep* endpoint = ports.alice.endpoint.get();
  EXPECT_EQ(fi_tinject(endpoint, nullptr, 0, ports.to_bob, UINT64_MAX >> (64 - bits)), 0);
  EXPECT_EQ(fi_tinject(endpoint, nullptr, 0, ports.to_bob, 1UL << 48),
            Plays("cxi") ? -FI_EINVAL : 0);
  EXPECT_TRUE(!Plays("cxi") || Violated("wider than 48 bits"));
}

TEST(Queues, OfAnEndpointPushBackAndOnlyEfaDirectOverrunsItsCompletions) {
  TwoPorts ports({.endpoint_queue_size = 4, .completion_queue_size = 3});
  for (int i = 0; i < 5; ++i) {
    EXPECT_EQ(ports.bob.Receive(0, 8), i < 4 ? 0 : -FI_EAGAIN);
    EXPECT_EQ(ports.alice.Send(ports.to_bob, 0, 8), i < 4 ? 0 : -FI_EAGAIN);
  }
  ports.Settle();
  EXPECT_EQ(ports.at_bob.size(), 4U);
  EXPECT_EQ(Simulator().TakeViolations().size(), Plays("efa-direct") ? 2U : 0U);
  EXPECT_EQ(ports.alice.Send(ports.to_bob, 0, 8), 0);
}

TEST_F(Rules, OnEfaDirectTheTargetOfAWriteMustKnowItsInitiator) {
  const Port stranger;
  const fi_addr_t to_stranger = alice.Insert(*stranger.endpoint);
  ASSERT_EQ(Insist([&] {
              return alice.Write(to_stranger, 8, stranger.RemoteAddress(0), stranger.key(), 0);
            }),
            0);
  EXPECT_EQ(Outcome(), Plays("efa-direct") ? FI_ENOTCONN : 0);
  EXPECT_TRUE(!Plays("efa-direct") || Violated("has not inserted"));
}

TEST_F(Rules, AnAddressIsInsertedOnceAndStaysWhileItIsInUse) {
  EXPECT_THROW(alice.Insert(*bob.endpoint), std::runtime_error);
  EXPECT_TRUE(Violated("inserted twice"));
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(alice.Send(to_bob, 0, 8), 0);
  if (!PlaysEfaWithProtocols()) {
    EXPECT_EQ(fi_av_remove(alice.addresses.get(), &to_bob, 1, 0), -FI_EBUSY);
    EXPECT_TRUE(Violated("pending operations"));
  }
  EXPECT_EQ(Outcome(), 0);
  EXPECT_EQ(fi_av_remove(alice.addresses.get(), &to_bob, 1, 0), 0);
  EXPECT_EQ(alice.Send(to_bob, 0, 8), -FI_EINVAL);
  EXPECT_TRUE(Violated("not inserted"));
}

TEST_F(Rules, NothingClosesBeforeWhatUsesIt) {
  std::vector in_use = {&alice.fabric->fid, &alice.domain->fid, &alice.queue->fid,
                        &alice.addresses->fid};
  if (Plays("cxi")) in_use.push_back(&alice.endpoint->fid);
  for (fid* object : in_use) {
    EXPECT_EQ(fi_close(object), -FI_EBUSY);
    EXPECT_TRUE(Violated("wrong close order"));
  }
  ASSERT_EQ(bob.Receive(0, 8), 0);
  ASSERT_EQ(alice.Send(to_bob, 0, 8), 0);
  alice.region.reset();
  EXPECT_EQ(Outcome(), Plays("cxi") ? 0 : FI_EIO);
  EXPECT_TRUE(Plays("cxi") || Violated("closed under a pending operation"));
}

TEST_F(Rules, AViolationThatIsNotTakenFailsTheProcess) {
  const auto offend = [this] {
    alice.Send(to_bob + 1, 0, 8);
    std::exit(0);  // NOLINT(concurrency-mt-unsafe): there is one thread
  };
  EXPECT_EXIT(offend(), testing::ExitedWithCode(1), "untaken violations.*SIM_SEED=1");
}

}  // namespace
}  // namespace weft::sim
