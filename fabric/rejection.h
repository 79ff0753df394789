#pragma once

#include <string>
#include <vector>

namespace weft::fabric {

// A NIC or provider that discovery skipped.
struct Rejection {
  std::string name;
  // A phrase that follows the name in a sentence, such as "is down".
  std::string why;
};

using Rejections = std::vector<Rejection>;

}  // namespace weft::fabric
