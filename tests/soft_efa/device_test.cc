// The device's rules, seen through efa-direct between two NICs.

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include <thread>

#include "core/clock.h"
#include "fabric/ofi/library.h"
#include "tests/soft_efa/command_channel.h"
#include "tests/support/must.h"

namespace weft::soft_efa {
namespace {

using fabric::Fid;
using test::Must;

// Spans several chunks, and needs more than the CQE's low 16 bits of length.
constexpr size_t kSize = 200000;
constexpr uint32_t kImmediate = 0x01020304;

const fabric::Library& Libfabric() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread.
  static const auto library = Must(fabric::Library::Open(std::getenv("WEFT_LIBFABRIC")));
  return library;
}

void MustSucceed(ssize_t code, std::source_location where = std::source_location::current()) {
  Must(Libfabric().Check("the call", code), where);
}

template <typename T, typename Opener>
Fid<T> MustOpen(Opener open, std::source_location where = std::source_location::current()) {
  return Must(Libfabric().Make<T>("the call", open), where);
}

fabric::InfoList DirectNics() {
  std::string name = "efa-direct";
  fi_tx_attr transmit{};
  fi_rx_attr receive{};
  fi_ep_attr endpoint{.type = FI_EP_RDM};
  fi_domain_attr domain{.mr_mode =
                            FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY};
  fi_fabric_attr fabric{.name = name.data()};
  fabric::InfoList nics = Must(Libfabric().GetInfo({.caps = FI_MSG | FI_RMA,
                                                    .mode = FI_CONTEXT2,
                                                    .tx_attr = &transmit,
                                                    .rx_attr = &receive,
                                                    .ep_attr = &endpoint,
                                                    .domain_attr = &domain,
                                                    .fabric_attr = &fabric}));
  if (nics == nullptr || nics->next == nullptr) Must(absl::NotFoundError("two NICs of efa-direct"));
  return nics;
}

// An endpoint with one registered buffer, and one peer.
class TestEndpoint {
 public:
  explicit TestEndpoint(fi_info* nic) : fabric_(Must(Libfabric().OpenFabric(*nic->fabric_attr))) {
    fi_cq_attr cq_attr{.format = FI_CQ_FORMAT_DATA};
    fi_av_attr av_attr{.type = FI_AV_TABLE};
    domain_ =
        MustOpen<fid_domain>([&](auto out) { return fi_domain(&*fabric_, nic, out, nullptr); });
    cq_ = MustOpen<fid_cq>([&](auto out) { return fi_cq_open(&*domain_, &cq_attr, out, nullptr); });
    av_ = MustOpen<fid_av>([&](auto out) { return fi_av_open(&*domain_, &av_attr, out, nullptr); });
    endpoint_ =
        MustOpen<fid_ep>([&](auto out) { return fi_endpoint(&*domain_, nic, out, nullptr); });
    MustSucceed(fi_ep_bind(&*endpoint_, &cq_->fid, FI_TRANSMIT | FI_RECV));
    MustSucceed(fi_ep_bind(&*endpoint_, &av_->fid, 0));
    MustSucceed(fi_enable(&*endpoint_));
    mr_ = Register(FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE);
  }

  Fid<fid_mr> Register(uint64_t access) {
    return MustOpen<fid_mr>([&](auto out) {
      return fi_mr_reg(&*domain_, bytes_.data(), kSize, access, 0, 0, 0, out, nullptr);
    });
  }
  void InsertPeer(const TestEndpoint& other) {
    std::array<char, 64> name{};
    size_t size = name.size();
    MustSucceed(fi_getname(&other.endpoint_->fid, name.data(), &size));
    MustSucceed(fi_av_insert(&*av_, name.data(), 1, &peer_, 0, nullptr) - 1);
  }
  void Close() { endpoint_.reset(); }

  // Returns the status of the next completion, or nullopt if none comes within `limit`.
  std::optional<CompletionStatus> AwaitCompletion(Duration limit = std::chrono::seconds(30)) {
    for (const Instant end = Clock::now() + limit; Clock::now() < end;) {
      const ssize_t count = fi_cq_read(&*cq_, &last_completion_, 1);
      if (count == 1) return CompletionStatus::kSuccess;
      fi_cq_err_entry error{};
      if (count == -FI_EAVAIL && fi_cq_readerr(&*cq_, &error, 0) == 1) {
        return static_cast<CompletionStatus>(error.prov_errno);
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return std::nullopt;
  }
  void Send(size_t size, size_t offset = 0) {
    MustSucceed(fi_send(&*endpoint_, &bytes_[offset], size, descriptor(), peer_, &context_));
  }
  void Receive(size_t size) {
    MustSucceed(fi_recv(&*endpoint_, bytes_.data(), size, descriptor(), FI_ADDR_UNSPEC, &context_));
  }
  std::optional<CompletionStatus> Write(const TestEndpoint& to, uint64_t remote_key,
                                        size_t offset = 0) {
    MustSucceed(fi_writedata(&*endpoint_, bytes_.data(), kSize, descriptor(), kImmediate, peer_,
                             to.address() + offset, remote_key, &context_));
    return AwaitCompletion();
  }
  std::optional<CompletionStatus> Read(const TestEndpoint& from) {
    MustSucceed(fi_read(&*endpoint_, bytes_.data(), kSize, descriptor(), peer_, from.address(),
                        from.key(), &context_));
    return AwaitCompletion();
  }

  std::vector<char>& bytes() { return bytes_; }
  uint64_t key() const { return fi_mr_key(&*mr_); }
  const fi_cq_data_entry& last_completion() const { return last_completion_; }

 private:
  uint64_t address() const { return reinterpret_cast<uint64_t>(bytes_.data()); }
  void* descriptor() const { return fi_mr_desc(&*mr_); }

  std::vector<char> bytes_ = std::vector<char>(kSize);
  Fid<fid_fabric> fabric_;
  Fid<fid_domain> domain_;
  Fid<fid_cq> cq_;
  Fid<fid_av> av_;
  Fid<fid_mr> mr_;
  Fid<fid_ep> endpoint_;
  fi_addr_t peer_ = FI_ADDR_NOTAVAIL;
  fi_context2 context_{};
  fi_cq_data_entry last_completion_{};
};

// `a`'s buffer holds a pattern and `b`'s holds zeroes. Only `a` has inserted its peer's address.
class OneWay : public testing::Test {
 protected:
  OneWay() {
    for (size_t i = 0; i < kSize; ++i) a.bytes()[i] = static_cast<char>(i % 127 + 1);
    a.InsertPeer(b);
  }
  void TearDown() override { EXPECT_EQ(TakeMistakes(), 0); }

  MistakeMask TakeMistakes() { return device.Call({.opcode = Opcode::kTakeMistakes}).mistakes; }
  void ExpectRejected(Mistake mistake) {
    EXPECT_EQ(TakeMistakes(), MaskOf(mistake));
    EXPECT_TRUE(b.bytes() == std::vector<char>(kSize));
  }

  const CommandChannel device;
  const fabric::InfoList nics = DirectNics();
  TestEndpoint a{nics.get()};
  TestEndpoint b{nics->next};
};

class Device : public OneWay {
 protected:
  Device() { b.InsertPeer(a); }
};

TEST_F(OneWay, AWriteNeedsItsTargetToKnowItsSource) {
  EXPECT_EQ(a.Write(b, b.key()), CompletionStatus::kUnknownPeer);
  ExpectRejected(Mistake::kUnknownPeer);
}

TEST_F(Device, AWriteStaysWithinItsRegion) {
  EXPECT_EQ(a.Write(b, b.key(), 1), CompletionStatus::kBadRemoteKey);
  ExpectRejected(Mistake::kBadRemoteKey);
}

TEST_F(Device, AWriteNeedsRemoteWriteAccess) {
  const Fid<fid_mr> unwritable = b.Register(FI_RECV);
  EXPECT_EQ(a.Write(b, fi_mr_key(unwritable.get())), CompletionStatus::kBadRemoteKey);
  ExpectRejected(Mistake::kBadRemoteKey);
}

TEST_F(Device, AStaleKeyFailsEvenIfItsMrNumberIsReused) {
  const uint64_t stale = fi_mr_key(b.Register(FI_RECV | FI_REMOTE_WRITE).get());
  const Fid<fid_mr> next = b.Register(FI_RECV | FI_REMOTE_WRITE);
  EXPECT_EQ(a.Write(b, stale), CompletionStatus::kBadRemoteKey);
  ExpectRejected(Mistake::kBadRemoteKey);
}

TEST_F(Device, AWriteBringsItsBytesLengthAndImmediate) {
  EXPECT_EQ(a.Write(b, b.key()), CompletionStatus::kSuccess);
  EXPECT_EQ(b.AwaitCompletion(), CompletionStatus::kSuccess);
  EXPECT_TRUE(b.bytes() == a.bytes());
  EXPECT_EQ(b.last_completion().len, kSize);
  EXPECT_EQ(b.last_completion().data, kImmediate);
}

TEST_F(Device, AReadBringsItsBytes) {
  const std::vector<char> pattern = a.bytes();
  EXPECT_EQ(b.Read(a), CompletionStatus::kSuccess);
  EXPECT_TRUE(b.bytes() == pattern);
}

TEST_F(Device, ASendStaysWithinItsRegion) {
  a.Send(100, kSize - 99);
  EXPECT_EQ(a.AwaitCompletion(), CompletionStatus::kBadLocalKey);
  ExpectRejected(Mistake::kBadLocalKey);
}

TEST_F(Device, ASendFitsOnePacket) {
  a.Send(kMaxSendSize + 1);
  EXPECT_EQ(a.AwaitCompletion(), CompletionStatus::kTooLong);
  ExpectRejected(Mistake::kTooLong);
}

TEST_F(Device, ASendWaitsForAReceive) {
  a.Send(8);
  EXPECT_EQ(a.AwaitCompletion(std::chrono::milliseconds(50)), std::nullopt);
  b.Receive(100);
  EXPECT_EQ(a.AwaitCompletion(), CompletionStatus::kSuccess);
  EXPECT_EQ(b.AwaitCompletion(), CompletionStatus::kSuccess);
  EXPECT_EQ(b.last_completion().len, 8);
  EXPECT_TRUE(std::equal(&b.bytes()[0], &b.bytes()[8], a.bytes().begin()));
}

TEST_F(Device, AShortReceiveFailsBothSides) {
  b.Receive(100);
  a.Send(101);
  EXPECT_EQ(a.AwaitCompletion(), CompletionStatus::kReceiveTooShort);
  EXPECT_EQ(b.AwaitCompletion(), CompletionStatus::kTooLong);
  ExpectRejected(Mistake::kShortReceive);
}

TEST_F(Device, ASilentNicTimesOutAndWorksAgainOnceRestored) {
  EXPECT_EQ(a.Read(b), CompletionStatus::kSuccess);
  device.Call({.opcode = Opcode::kSilence, .nic = {kAllHosts, 1}});
  EXPECT_EQ(a.Read(b), CompletionStatus::kUnresponsiveRemote);
  device.Call({.opcode = Opcode::kRestore, .nic = {kAllHosts, 1}});
  EXPECT_EQ(a.Read(b), CompletionStatus::kSuccess);
}

TEST_F(Device, AClosedEndpointIsRefused) {
  b.Close();
  EXPECT_EQ(a.Read(b), CompletionStatus::kNoSuchQueuePair);
}

// For with_efa_test.sh, which looks at the device's exit status.
TEST(DISABLED_Program, LeavesAMistake) {
  const fabric::InfoList nics = DirectNics();
  TestEndpoint a(nics.get());
  TestEndpoint b(nics->next);
  a.InsertPeer(b);
  b.InsertPeer(a);
  EXPECT_EQ(a.Write(b, b.key(), 1), CompletionStatus::kBadRemoteKey);
}

}  // namespace
}  // namespace weft::soft_efa
