#include "protocols/link/handle.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/hash.h"
#include "core/log.h"

namespace weft::link {
namespace {

using ProviderName = ShortString<23>;

struct WireHandle {
  // These two keep their place in every version.
  uint32_t magic;
  uint16_t version;
  ProtocolId protocol;
  EndpointId endpoint;
  Token token;
  ProviderName provider;
  WireAddress address;
  uint64_t reserved;
  // A damaged address would send our traffic to some other host.
  uint64_t checksum;
};
static_assert(sizeof(WireHandle) == kHandleSize);

uint64_t ChecksumOf(const WireHandle& wire) {
  return StableHash(BytesOf(wire).first(offsetof(WireHandle, checksum)));
}

}  // namespace

void EncodeHandle(const Handle& handle, std::span<std::byte, kHandleSize> out) {
  WireHandle wire{.magic = kMagic,
                  .version = kWireVersion,
                  .protocol = handle.protocol,
                  .endpoint = handle.endpoint,
                  .token = handle.token,
                  .provider = ProviderName::From(handle.provider),
                  .address = WireAddress::From(handle.address)};
  wire.checksum = ChecksumOf(wire);
  std::ranges::copy(BytesOf(wire), out.begin());
}

absl::StatusOr<Handle> DecodeHandle(std::span<const std::byte, kHandleSize> bytes) {
  WireHandle wire;
  std::memcpy(&wire, bytes.data(), sizeof(wire));
  if (wire.magic != kMagic) {
    return absl::InvalidArgumentError(
        "the handle is not from Weft; does the peer use another network plugin?");
  }
  if (wire.version != kWireVersion) {
    return absl::FailedPreconditionError(absl::StrCat("the peer's handle has wire version ",
                                                      wire.version, " and ours is ", kWireVersion,
                                                      "; run the same Weft release on every node"));
  }
  if (wire.checksum != ChecksumOf(wire)) {
    return absl::InvalidArgumentError("the handle is damaged: its checksum is wrong");
  }
  return Handle{wire.protocol, std::string(wire.provider.view()), wire.endpoint, wire.token,
                std::string(wire.address.view())};
}

absl::Status CheckCompatible(const Handle& handle, ProtocolId protocol, std::string_view provider) {
  if (handle.protocol != protocol) {
    return absl::FailedPreconditionError(
        absl::StrCat("the peer uses the protocol ", NameOf(handle.protocol), " and we use ",
                     NameOf(protocol), "; set WEFT_PROTOCOL alike on every node"));
  }
  if (handle.provider != ProviderName::From(provider).view()) {
    return absl::FailedPreconditionError(
        absl::StrCat("the peer uses the provider ", Printable(handle.provider), " and we use ",
                     provider, "; give every node the same libfabric release and FI_PROVIDER"));
  }
  return absl::OkStatus();
}

std::string NameOf(ProtocolId protocol) {
  if (protocol == ProtocolId::kSendrecv) return "sendrecv";
  return absl::StrCat("number ", static_cast<uint16_t>(protocol));
}

}  // namespace weft::link
