#pragma once

#include <chrono>
#include <string_view>

#include "absl/status/statusor.h"
#include "tests/soft_efa/command_channel.h"

namespace weft::soft_efa {

// docs/software-efa.md describes each option.
struct Options {
  // Takes NAME=VALUE.
  absl::Status Set(std::string_view arg);

  NicModel model;
  std::chrono::microseconds latency{0};
  std::chrono::microseconds jitter{0};
  std::chrono::milliseconds timeout{5000};
  uint32_t megabytes_per_second = 0;
  uint32_t seed = 1;
  MistakeMask allowed = 0;
  bool flushes = false;
  bool traces = false;
  bool counts = false;
};

// Decimal, or hexadecimal after 0x.
absl::StatusOr<uint32_t> ParseNumber(std::string_view text);

}  // namespace weft::soft_efa
