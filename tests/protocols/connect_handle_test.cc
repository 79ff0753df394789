#include "protocols/control/connect_handle.h"

#include <array>

#include "tests/support/must.h"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class ConnectHandleTest : public testing::Test {
 protected:
  ConnectHandleTest() { control::EncodeHandle(handle, bytes); }

  absl::StatusOr<control::ConnectHandle> RoundTrip() {
    control::EncodeHandle(handle, bytes);
    return control::DecodeHandle(bytes);
  }

  control::ConnectHandle handle{.params = {control::ProtocolId::kRdma, 8},
                                .provider = "tcp;ofi_rxm",
                                .worker_id = control::WorkerId{11},
                                .conn_id = control::ConnId{22},
                                .addresses = {std::string("a\0b", 3), "second"}};
  std::array<std::byte, control::kHandleSize> bytes{};
};

TEST_F(ConnectHandleTest, ComesBackAsItWasWritten) {
  const control::ConnectHandle decoded = Must(control::DecodeHandle(bytes));
  EXPECT_TRUE(control::CheckProtocolParams(decoded.params, handle.params).ok());
  EXPECT_EQ(decoded.provider, handle.provider);
  EXPECT_EQ(decoded.worker_id, handle.worker_id);
  EXPECT_EQ(decoded.conn_id, handle.conn_id);
  EXPECT_EQ(decoded.addresses, handle.addresses);
}

TEST_F(ConnectHandleTest, KeepsNothingOfWhatTheBufferHeld) {
  std::array<std::byte, control::kHandleSize> dirty;
  dirty.fill(std::byte{0xff});
  control::EncodeHandle(handle, dirty);
  EXPECT_EQ(dirty, bytes);
}

TEST_F(ConnectHandleTest, AnyFlippedBitIsNoticed) {
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    auto damaged = bytes;
    damaged[bit / 8] ^= std::byte{1} << (bit % 8);
    EXPECT_FALSE(control::DecodeHandle(damaged).ok()) << bit;
  }
}

TEST_F(ConnectHandleTest, CarriesAsManyAddressesAsFit) {
  // The address sizes of tcp and efa, and the maximum.
  for (const auto& [size, count] : {std::pair<size_t, size_t>{16, 4}, {32, 2}, {63, 1}}) {
    handle.addresses.assign(8, std::string(size, 'x'));
    EXPECT_EQ(Must(RoundTrip()).addresses, std::vector(count, handle.addresses[0]));
  }
  handle.addresses.clear();
  EXPECT_THAT(ErrorOf(RoundTrip()), HasSubstr("no address"));
}

TEST_F(ConnectHandleTest, AMismatchNamesBothSides) {
  const control::ProtocolParams sendrecv{control::ProtocolId::kSendrecv, 1};
  EXPECT_TRUE(control::CheckProvider(handle, handle.params, "tcp;ofi_rxm").ok());
  EXPECT_THAT(ErrorOf(control::CheckProvider(handle, handle.params, "tcp")),
              HasSubstr("provider tcp;ofi_rxm and we use tcp;"));
  EXPECT_THAT(ErrorOf(control::CheckProvider(handle, sendrecv, "tcp")),
              HasSubstr("protocol rdma and we use sendrecv;"));
  EXPECT_THAT(ErrorOf(control::CheckProtocolParams({control::ProtocolId{7}, 1}, sendrecv)),
              AllOf(HasSubstr("sendrecv"), HasSubstr("number 7")));
  EXPECT_THAT(ErrorOf(control::CheckProtocolParams({control::ProtocolId::kRdma, 4}, handle.params)),
              HasSubstr("maxRecvs is 4 and ours is 8"));
}

}  // namespace
}  // namespace weft::test
