#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "protocols/link/wire.h"

namespace weft::link {

inline constexpr size_t kHandleSize = 128;

// What listen gives out, for the application to carry to the side that connects.
struct Handle {
  Versions versions = kWireVersions;
  Dialect dialect;
  // libfabric's name for the provider, of which the first 15 bytes travel.
  std::string provider;
  EndpointId endpoint;
  Token token;
  // Of the control endpoints, by rail. As many travel as fit: at least one, and two on any NIC.
  std::vector<std::string> addresses;
};

void EncodeHandle(const Handle& handle, std::span<std::byte, kHandleSize> out);

// Refuses anything that EncodeHandle did not write, or that has no wire version in common with us.
absl::StatusOr<Handle> DecodeHandle(std::span<const std::byte, kHandleSize> bytes);

// These fail, naming both sides' values, unless the two can work together.
absl::Status CheckProvider(const Handle& handle, Dialect dialect, std::string_view provider);
absl::Status CheckDialect(Dialect theirs, Dialect ours);

std::string NameOf(ProtocolId protocol);
// "LL,Simple".
std::string NcclProtoFor(LlProtocols protocols);

}  // namespace weft::link
