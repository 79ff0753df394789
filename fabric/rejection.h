#pragma once

#include <string>
#include <vector>

namespace weft::fabric {

// A NIC or a provider that is not used.
struct Rejection {
  std::string name;
  // Follows the name in a sentence: "is down".
  std::string why;
};

using Rejections = std::vector<Rejection>;

}  // namespace weft::fabric
