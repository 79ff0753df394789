// Decodes arbitrary bytes as a connect handle: as they are, and with a corrected checksum.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "core/bytes.h"
#include "core/check.h"
#include "core/hash.h"
#include "protocols/control/connect_handle.h"

namespace weft::test {
namespace {

using Bytes = std::array<std::byte, control::kHandleSize>;

constexpr control::ProtocolParams kParams = {control::ProtocolId::kSendrecv, 1};

Bytes Encode(const control::ConnectHandle& handle) {
  Bytes bytes;
  control::EncodeHandle(handle, bytes);
  return bytes;
}

// Writes at `offset` the low half of the hash of all that comes before it.
Bytes WithChecksum(Bytes bytes, size_t offset) {
  const auto checksum = static_cast<uint32_t>(StableHash(std::span(bytes).first(offset)));
  std::ranges::copy(BytesOf(checksum), bytes.data() + offset);
  return bytes;
}

// Searches for the checksum's offset, so that the layout can change without this file.
size_t FindChecksum(const Bytes& genuine) {
  size_t offset = genuine.size() - sizeof(uint32_t);
  while (offset > 0 && WithChecksum(genuine, offset) != genuine) --offset;
  Check(offset > 0, "the checksum comes from the StableHash of the bytes before it");
  return offset;
}

// The patch's first byte is the offset for the rest, so most inputs keep a valid magic and version.
Bytes Patched(Bytes bytes, std::span<const std::byte> patch) {
  const auto target = std::span(bytes).subspan(ReadPod<uint8_t>(patch).value_or(0) % bytes.size());
  std::ranges::copy(patch.first(std::min(patch.size(), target.size())), target.begin());
  return bytes;
}

void CheckAccepted(const control::ConnectHandle& handle) {
  const Bytes bytes = Encode(handle);
  const absl::StatusOr<control::ConnectHandle> again = control::DecodeHandle(bytes);
  Check(again.ok() && Encode(*again) == bytes, "a handle comes back as it was written");

  Check(!handle.addresses.empty() && handle.addresses.size() <= control::kMaxRails,
        "a handle names from one to the maximum number of rails");
  for (const std::string& address : handle.addresses) {
    Check(!address.empty() && address.size() <= sizeof(control::WireAddress::bytes),
          "an address fits in a hello");
  }

  Check(control::CheckProvider(handle, handle.params, handle.provider).ok(),
        "a handle matches the worker that made it");
  Check(control::CheckProvider(handle, kParams, "tcp").ok() == (handle.provider == "tcp"),
        "a handle matches only its provider");
  Check(control::CheckProtocolParams(handle.params, kParams).ok() ==
            std::ranges::equal(BytesOf(handle.params), BytesOf(kParams)),
        "a handle matches only its protocol parameters");
}

void Fuzz(std::span<const std::byte> input) {
  static const Bytes genuine =
      Encode({.params = kParams, .provider = "tcp", .addresses = {"first", "second"}});
  static const size_t checksum_offset = FindChecksum(genuine);

  const Bytes bytes = Patched(genuine, input);
  const Bytes sealed = WithChecksum(bytes, checksum_offset);
  Check(bytes == sealed || !control::DecodeHandle(bytes).ok(), "a wrong checksum is refused");
  if (const auto handle = control::DecodeHandle(sealed); handle.ok()) CheckAccepted(*handle);
}

}  // namespace
}  // namespace weft::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  weft::test::Fuzz(std::as_bytes(std::span(data, size)));
  return 0;
}
