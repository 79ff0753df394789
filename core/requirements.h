#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

// The least that a job accepts of a node. Empty, 0 and false ask for nothing.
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

// Such as "provider=efa, rails=4, gdr".
std::optional<Requirements> ParseRequirements(std::string_view text);

}  // namespace weft
