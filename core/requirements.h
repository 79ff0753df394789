#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

// A job's minimum requirements for a host (WEFT_REQUIRE). Empty, 0 and false mean no requirement.
struct Requirements {
  // Both in lower case.
  std::string provider;
  std::string protocol;
  uint64_t rails = 0;
  uint64_t nics = 0;
  bool gdr = false;
  bool dmabuf = false;
  bool failover = false;
};

// Parses text such as "provider=efa, rails=4, gdr". Returns nullopt if it is malformed.
std::optional<Requirements> ParseRequirements(std::string_view text);

}  // namespace weft
