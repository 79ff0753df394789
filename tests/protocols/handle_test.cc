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

  const link::Handle handle{link::ProtocolId::kSendrecv, "tcp;ofi_rxm", link::EndpointId{11},
                            link::Token{22}, std::string("a\0b", 3)};
  std::array<std::byte, link::kHandleSize> bytes{};
};

TEST_F(HandleTest, ComesBackAsItWasWritten) {
  const link::Handle decoded = Must(link::DecodeHandle(bytes));
  EXPECT_EQ(decoded.protocol, handle.protocol);
  EXPECT_EQ(decoded.provider, handle.provider);
  EXPECT_EQ(decoded.endpoint, handle.endpoint);
  EXPECT_EQ(decoded.token, handle.token);
  EXPECT_EQ(decoded.address, handle.address);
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

TEST_F(HandleTest, AMismatchNamesBothSides) {
  EXPECT_TRUE(link::CheckCompatible(handle, handle.protocol, "tcp;ofi_rxm").ok());
  EXPECT_THAT(ErrorOf(link::CheckCompatible(handle, handle.protocol, "tcp")),
              HasSubstr("provider tcp;ofi_rxm and we use tcp;"));
  EXPECT_THAT(ErrorOf(link::CheckCompatible(handle, link::ProtocolId{7}, handle.provider)),
              AllOf(HasSubstr("sendrecv"), HasSubstr("number 7")));
}

}  // namespace
}  // namespace weft::test
