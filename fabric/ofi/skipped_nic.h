#pragma once

#include <string>
#include <vector>

namespace weft::fabric {

// A NIC or provider that discovery skipped.
struct SkippedNic {
  std::string name;
  // A phrase that follows the name in a sentence, such as "is down".
  std::string reason;
};

using SkippedNics = std::vector<SkippedNic>;

}  // namespace weft::fabric
