#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "protocols/link/wire.h"

namespace weft::link {

inline constexpr size_t kHandleSize = 128;

// What listen gives out, for the application to carry to the side that connects.
struct Handle {
  ProtocolId protocol;
  // libfabric's name for the provider, of which the first 23 bytes travel.
  std::string provider;
  EndpointId endpoint;
  Token token;
  std::string address;
};

void EncodeHandle(const Handle& handle, std::span<std::byte, kHandleSize> out);

// Refuses anything that this wire version's EncodeHandle did not write.
absl::StatusOr<Handle> DecodeHandle(std::span<const std::byte, kHandleSize> bytes);

// Fails, naming both sides' values, unless they can talk.
absl::Status CheckCompatible(const Handle& handle, ProtocolId protocol, std::string_view provider);

std::string NameOf(ProtocolId protocol);

}  // namespace weft::link
