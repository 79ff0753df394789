// The device's rules, seen through efa-direct between two NICs.

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include <thread>

#include "core/clock.h"
#include "fabric/library.h"
#include "tests/soft_efa/channel.h"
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

void Succeed(ssize_t code, std::source_location where = std::source_location::current()) {
  Must(Libfabric().Check("the call", code), where);
}

template <typename T, typename Opener>
Fid<T> Make(Opener open, std::source_location where = std::source_location::current()) {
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
class Port {
 public:
  explicit Port(fi_info* nic) : fabric_(Must(Libfabric().OpenFabric(*nic->fabric_attr))) {
    fi_cq_attr queue{.format = FI_CQ_FORMAT_DATA};
    fi_av_attr table{.type = FI_AV_TABLE};
    domain_ = Make<fid_domain>([&](auto out) { return fi_domain(&*fabric_, nic, out, nullptr); });
    queue_ = Make<fid_cq>([&](auto out) { return fi_cq_open(&*domain_, &queue, out, nullptr); });
    table_ = Make<fid_av>([&](auto out) { return fi_av_open(&*domain_, &table, out, nullptr); });
    endpoint_ = Make<fid_ep>([&](auto out) { return fi_endpoint(&*domain_, nic, out, nullptr); });
    Succeed(fi_ep_bind(&*endpoint_, &queue_->fid, FI_TRANSMIT | FI_RECV));
    Succeed(fi_ep_bind(&*endpoint_, &table_->fid, 0));
    Succeed(fi_enable(&*endpoint_));
    region_ = Register(FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE);
  }

  Fid<fid_mr> Register(uint64_t access) {
    return Make<fid_mr>([&](auto out) {
      return fi_mr_reg(&*domain_, bytes_.data(), kSize, access, 0, 0, 0, out, nullptr);
    });
  }
  void Insert(const Port& other) {
    std::array<char, 64> name{};
    size_t size = name.size();
    Succeed(fi_getname(&other.endpoint_->fid, name.data(), &size));
    Succeed(fi_av_insert(&*table_, name.data(), 1, &peer_, 0, nullptr) - 1);
  }
  void Close() { endpoint_.reset(); }

  // Returns the status of the next completion, or nullopt if none comes within `limit`.
  std::optional<Outcome> Next(Duration limit = std::chrono::seconds(30)) {
    for (const Instant end = Clock::now() + limit; Clock::now() < end;) {
      const ssize_t count = fi_cq_read(&*queue_, &last_, 1);
      if (count == 1) return Outcome::kDone;
      fi_cq_err_entry error{};
      if (count == -FI_EAVAIL && fi_cq_readerr(&*queue_, &error, 0) == 1) {
        return static_cast<Outcome>(error.prov_errno);
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return std::nullopt;
  }
  void Send(size_t size, size_t offset = 0) {
    Succeed(fi_send(&*endpoint_, &bytes_[offset], size, descriptor(), peer_, &context_));
  }
  void Receive(size_t size) {
    Succeed(fi_recv(&*endpoint_, bytes_.data(), size, descriptor(), FI_ADDR_UNSPEC, &context_));
  }
  std::optional<Outcome> Write(const Port& to, uint64_t remote_key, size_t offset = 0) {
    Succeed(fi_writedata(&*endpoint_, bytes_.data(), kSize, descriptor(), kImmediate, peer_,
                         to.address() + offset, remote_key, &context_));
    return Next();
  }
  std::optional<Outcome> Read(const Port& from) {
    Succeed(fi_read(&*endpoint_, bytes_.data(), kSize, descriptor(), peer_, from.address(),
                    from.key(), &context_));
    return Next();
  }

  std::vector<char>& bytes() { return bytes_; }
  uint64_t key() const { return fi_mr_key(&*region_); }
  const fi_cq_data_entry& last() const { return last_; }

 private:
  uint64_t address() const { return reinterpret_cast<uint64_t>(bytes_.data()); }
  void* descriptor() const { return fi_mr_desc(&*region_); }

  std::vector<char> bytes_ = std::vector<char>(kSize);
  Fid<fid_fabric> fabric_;
  Fid<fid_domain> domain_;
  Fid<fid_cq> queue_;
  Fid<fid_av> table_;
  Fid<fid_mr> region_;
  Fid<fid_ep> endpoint_;
  fi_addr_t peer_ = FI_ADDR_NOTAVAIL;
  fi_context2 context_{};
  fi_cq_data_entry last_{};
};

// `a`'s buffer holds a pattern and `b`'s holds zeroes. Only `a` has inserted its peer's address.
class OneWay : public testing::Test {
 protected:
  OneWay() {
    for (size_t i = 0; i < kSize; ++i) a.bytes()[i] = static_cast<char>(i % 127 + 1);
    a.Insert(b);
  }
  void TearDown() override { EXPECT_EQ(TakeMistakes(), 0); }

  MistakeSet TakeMistakes() { return device.Call({.opcode = Opcode::kTakeMistakes}).mistakes; }
  void ExpectRefusal(Mistake mistake) {
    EXPECT_EQ(TakeMistakes(), SetOf(mistake));
    EXPECT_TRUE(b.bytes() == std::vector<char>(kSize));
  }

  const Channel device;
  const fabric::InfoList nics = DirectNics();
  Port a{nics.get()};
  Port b{nics->next};
};

class Device : public OneWay {
 protected:
  Device() { b.Insert(a); }
};

TEST_F(OneWay, AWriteNeedsItsTargetToKnowItsSource) {
  EXPECT_EQ(a.Write(b, b.key()), Outcome::kUnknownPeer);
  ExpectRefusal(Mistake::kUnknownPeer);
}

TEST_F(Device, AWriteStaysWithinItsRegion) {
  EXPECT_EQ(a.Write(b, b.key(), 1), Outcome::kBadRemoteKey);
  ExpectRefusal(Mistake::kBadRemoteKey);
}

TEST_F(Device, AWriteNeedsTheRight) {
  const Fid<fid_mr> unwritable = b.Register(FI_RECV);
  EXPECT_EQ(a.Write(b, fi_mr_key(unwritable.get())), Outcome::kBadRemoteKey);
  ExpectRefusal(Mistake::kBadRemoteKey);
}

TEST_F(Device, AKeyEndsWithItsRegionThoughAnotherTakesItsPlace) {
  const uint64_t stale = fi_mr_key(b.Register(FI_RECV | FI_REMOTE_WRITE).get());
  const Fid<fid_mr> next = b.Register(FI_RECV | FI_REMOTE_WRITE);
  EXPECT_EQ(a.Write(b, stale), Outcome::kBadRemoteKey);
  ExpectRefusal(Mistake::kBadRemoteKey);
}

TEST_F(Device, AWriteBringsItsBytesLengthAndImmediate) {
  EXPECT_EQ(a.Write(b, b.key()), Outcome::kDone);
  EXPECT_EQ(b.Next(), Outcome::kDone);
  EXPECT_TRUE(b.bytes() == a.bytes());
  EXPECT_EQ(b.last().len, kSize);
  EXPECT_EQ(b.last().data, kImmediate);
}

TEST_F(Device, AReadBringsItsBytes) {
  const std::vector<char> pattern = a.bytes();
  EXPECT_EQ(b.Read(a), Outcome::kDone);
  EXPECT_TRUE(b.bytes() == pattern);
}

TEST_F(Device, ASendStaysWithinItsRegion) {
  a.Send(100, kSize - 99);
  EXPECT_EQ(a.Next(), Outcome::kBadLocalKey);
  ExpectRefusal(Mistake::kBadLocalKey);
}

TEST_F(Device, ASendFitsOnePacket) {
  a.Send(kLargestSend + 1);
  EXPECT_EQ(a.Next(), Outcome::kTooLong);
  ExpectRefusal(Mistake::kTooLong);
}

TEST_F(Device, ASendWaitsForAReceive) {
  a.Send(8);
  EXPECT_EQ(a.Next(std::chrono::milliseconds(50)), std::nullopt);
  b.Receive(100);
  EXPECT_EQ(a.Next(), Outcome::kDone);
  EXPECT_EQ(b.Next(), Outcome::kDone);
  EXPECT_EQ(b.last().len, 8);
  EXPECT_TRUE(std::equal(&b.bytes()[0], &b.bytes()[8], a.bytes().begin()));
}

TEST_F(Device, AShortReceiveFailsBothSides) {
  b.Receive(100);
  a.Send(101);
  EXPECT_EQ(a.Next(), Outcome::kReceiveTooShort);
  EXPECT_EQ(b.Next(), Outcome::kTooLong);
  ExpectRefusal(Mistake::kShortReceive);
}

TEST_F(Device, ASilentNicIsGivenUpAndServesOnceItIsBack) {
  EXPECT_EQ(a.Read(b), Outcome::kDone);
  device.Call({.opcode = Opcode::kSilence, .nic = {kEveryHost, 1}});
  EXPECT_EQ(a.Read(b), Outcome::kStoppedAnswering);
  device.Call({.opcode = Opcode::kRestore, .nic = {kEveryHost, 1}});
  EXPECT_EQ(a.Read(b), Outcome::kDone);
}

TEST_F(Device, AClosedEndpointIsRefused) {
  b.Close();
  EXPECT_EQ(a.Read(b), Outcome::kNoSuchQueuePair);
}

// For with_efa_test.sh, which looks at the device's exit status.
TEST(DISABLED_Program, LeavesAMistake) {
  const fabric::InfoList nics = DirectNics();
  Port a(nics.get());
  Port b(nics->next);
  a.Insert(b);
  b.Insert(a);
  EXPECT_EQ(a.Write(b, b.key(), 1), Outcome::kBadRemoteKey);
}

}  // namespace
}  // namespace weft::soft_efa
