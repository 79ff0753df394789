#pragma once

#include <cstdint>
#include <optional>
#include <utility>

namespace weft {

// Tells a message that is lost from one that only lags behind the news that it has been sent.
class Arrears {
 public:
  // At each survey: a number for what is missing, which stays the same for as long as that does.
  void Note(std::optional<uint32_t> missing) {
    surveys_ = std::exchange(missing_, missing) == missing && missing ? surveys_ + 1 : 0;
  }
  bool hopeless() const { return surveys_ >= kMostSurveys; }

 private:
  // About two seconds.
  static constexpr uint32_t kMostSurveys = 10;

  std::optional<uint32_t> missing_;
  uint32_t surveys_ = 0;
};

}  // namespace weft
