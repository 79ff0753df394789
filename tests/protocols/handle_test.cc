#include "protocols/link/handle.h"

#include <array>

#include "tests/support/must.h"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class HandleTest : public testing::Test {
 protected:
  HandleTest() { link::EncodeHandle(handle, bytes); }

  absl::StatusOr<link::Handle> Travel() {
    link::EncodeHandle(handle, bytes);
    return link::DecodeHandle(bytes);
  }

  link::Handle handle{.dialect = {link::ProtocolId::kRdma, 8},
                      .provider = "tcp;ofi_rxm",
                      .endpoint = link::EndpointId{11},
                      .token = link::Token{22},
                      .addresses = {std::string("a\0b", 3), "second"}};
  std::array<std::byte, link::kHandleSize> bytes{};
};

TEST_F(HandleTest, ComesBackAsItWasWritten) {
  const link::Handle decoded = Must(link::DecodeHandle(bytes));
  EXPECT_TRUE(link::CheckDialect(decoded.dialect, handle.dialect).ok());
  EXPECT_EQ(decoded.provider, handle.provider);
  EXPECT_EQ(decoded.endpoint, handle.endpoint);
  EXPECT_EQ(decoded.token, handle.token);
  EXPECT_EQ(decoded.addresses, handle.addresses);
}

TEST_F(HandleTest, KeepsNothingOfWhatTheBufferHeld) {
  std::array<std::byte, link::kHandleSize> dirty;
  dirty.fill(std::byte{0xff});
  link::EncodeHandle(handle, dirty);
  EXPECT_EQ(dirty, bytes);
}

TEST_F(HandleTest, AnyFlippedBitIsNoticed) {
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    auto damaged = bytes;
    damaged[bit / 8] ^= std::byte{1} << (bit % 8);
    EXPECT_FALSE(link::DecodeHandle(damaged).ok()) << bit;
  }
}

TEST_F(HandleTest, CarriesAsManyAddressesAsFit) {
  // The address sizes of tcp and efa, and the maximum.
  for (const auto& [size, count] : {std::pair<size_t, size_t>{16, 4}, {32, 2}, {63, 1}}) {
    handle.addresses.assign(8, std::string(size, 'x'));
    EXPECT_EQ(Must(Travel()).addresses, std::vector(count, handle.addresses[0]));
  }
  handle.addresses.clear();
  EXPECT_THAT(ErrorOf(Travel()), HasSubstr("no address"));
}

TEST_F(HandleTest, NeedsOneWireVersionInCommon) {
  handle.versions = {.newest = 5, .oldest = 1};
  EXPECT_TRUE(Travel().ok());
  handle.versions = {.newest = 5, .oldest = 3};
  EXPECT_THAT(ErrorOf(Travel()), HasSubstr("versions 3 to 5 and we speak version 2"));
}

TEST_F(HandleTest, AMismatchNamesBothSides) {
  const link::Dialect sendrecv{link::ProtocolId::kSendrecv, 1};
  EXPECT_TRUE(link::CheckProvider(handle, handle.dialect, "tcp;ofi_rxm").ok());
  EXPECT_THAT(ErrorOf(link::CheckProvider(handle, handle.dialect, "tcp")),
              HasSubstr("provider tcp;ofi_rxm and we use tcp;"));
  EXPECT_THAT(ErrorOf(link::CheckProvider(handle, sendrecv, "tcp")),
              HasSubstr("protocol rdma and we use sendrecv;"));
  EXPECT_THAT(ErrorOf(link::CheckDialect({link::ProtocolId{7}, 1}, sendrecv)),
              AllOf(HasSubstr("sendrecv"), HasSubstr("number 7")));
  EXPECT_THAT(ErrorOf(link::CheckDialect({link::ProtocolId::kRdma, 4}, handle.dialect)),
              HasSubstr("maxRecvs is 4 and ours is 8"));
}

}  // namespace
}  // namespace weft::test
