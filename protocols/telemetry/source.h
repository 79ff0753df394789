#pragma once

#include <optional>

#include "protocols/telemetry/reading.h"

namespace weft::telemetry {

// A station, as the reporter's thread sees it.
class Source {
 public:
  // Enters a reading, and gives it too. Nothing if the station stays busy.
  virtual std::optional<Reading> TryRead() = 0;

 protected:
  ~Source() = default;
};

}  // namespace weft::telemetry
