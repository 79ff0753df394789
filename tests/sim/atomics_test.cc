// Atomics, which only cxi has.

#include <rdma/fi_atomic.h>

#include "tests/sim/endpoint_pair.h"

namespace weft::sim {
namespace {

TEST(FiGetinfo, HasAtomicsOnlyOnCxi) {
  EXPECT_EQ(QueryInfo({.caps = FI_MSG | FI_ATOMIC}) != nullptr, IsModel("cxi"));
}

// The first three words of Alice's memory are the operand, the compare value and the result.
class Atomics : public testing::Test, public EndpointPair {
 protected:
  Atomics() : EndpointPair({.caps = EndpointConfig{}.caps | (IsModel("cxi") ? FI_ATOMIC : 0)}) {}
  void SetUp() override {
    if (!IsModel("cxi")) GTEST_SKIP() << "it has none";
  }

  static uint64_t& Word(TestEndpoint& ep, size_t index) {
    return reinterpret_cast<uint64_t*>(ep.memory.data())[index];
  }

  // Returns the error of the post, or else that of its completion.
  ssize_t Apply(fi_op op, fi_datatype type, bool fetches, size_t count = 1) {
    const fi_ioc operand{&Word(alice, 0), count};
    const fi_ioc expected{&Word(alice, 1), 1};
    fi_ioc old{&Word(alice, 2), 1};
    void* own = alice.descriptor();
    const fi_rma_ioc word{offset, count, key};
    const fi_msg_atomic message{&operand, &own, 1, to_bob, &word, 1, type, op, alice.NextContext()};
    fid_ep* endpoint = alice.endpoint.get();
    const ssize_t code =
        !fetches ? fi_atomicmsg(endpoint, &message, FI_DELIVERY_COMPLETE)
        : op == FI_CSWAP
            ? fi_compare_atomicmsg(endpoint, &message, &expected, &own, 1, &old, &own, 1, 0)
            : fi_fetch_atomicmsg(endpoint, &message, &old, &own, 1, 0);
    return code != 0 ? code : AwaitResult();
  }

  uint64_t offset = 0;
  uint64_t key = bob.key();
};

TEST_F(Atomics, ChangeOneWordAndFetchWhatItHeld) {
  Word(bob, 0) = 0x1'ffff'ffff;
  Word(alice, 0) = 2;
  ASSERT_EQ(Apply(FI_SUM, FI_UINT32, true), 0);
  EXPECT_EQ(Word(alice, 2), 0xffff'ffff);
  EXPECT_EQ(Word(bob, 0), 0x1'0000'0001U);
  ASSERT_EQ(Apply(FI_SUM, FI_UINT64, false), 0);
  Word(alice, 1) = 3;
  ASSERT_EQ(Apply(FI_CSWAP, FI_UINT64, true), 0);
  EXPECT_EQ(Word(alice, 2), 0x1'0000'0003U);
  EXPECT_EQ(Word(bob, 0), 0x1'0000'0003U);
  ASSERT_EQ(Apply(FI_CSWAP, FI_UINT32, true), 0);
  EXPECT_EQ(Word(bob, 0), 0x1'0000'0002U);
  ASSERT_EQ(Apply(FI_ATOMIC_WRITE, FI_UINT64, false), 0);
  EXPECT_EQ(Word(bob, 0), 2U);
  EXPECT_EQ(Simulator().CountersOf(0).atomics, 5U);
}

TEST_F(Atomics, TakeOneAlignedWordAndNeedTheRightToReadIfTheyFetch) {
  Word(alice, 0) = 1;
  EXPECT_EQ(Apply(FI_SUM, FI_UINT64, false, 2), -FI_EINVAL);
  EXPECT_TRUE(Violated("exactly one operand"));
  EXPECT_EQ(Apply(FI_CSWAP, FI_UINT64, false), -FI_EOPNOTSUPP);
  EXPECT_TRUE(Violated("does not take"));
  offset = 4;
  EXPECT_EQ(Apply(FI_SUM, FI_UINT64, false), FI_EINVAL);
  EXPECT_TRUE(Violated("not aligned"));
  offset = 0;
  const auto for_writes = bob.Register(bob.memory, FI_REMOTE_WRITE);
  key = fi_mr_key(for_writes.get());
  EXPECT_EQ(Apply(FI_SUM, FI_UINT64, true), FI_EACCES);
  EXPECT_TRUE(Violated("lacks the access right"));
  EXPECT_EQ(Word(bob, 0) | Word(bob, 1), 0U);
  EXPECT_EQ(Apply(FI_SUM, FI_UINT64, false), 0);
}

}  // namespace
}  // namespace weft::sim
