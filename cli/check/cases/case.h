#pragma once

#include <string_view>
#include <vector>

namespace weft::check {

class CaseSide;

enum class Level {
  // Behavior that NCCL relies on.
  kAbi,
  // Behavior that Weft guarantees, but NCCL does not need.
  kPromise,
};

enum class Sides { kOne = 1, kTwo = 2 };

// Whether the sides of a case may run as threads, or need processes of their own.
enum class Isolation { kThreads, kProcesses };

struct Case {
  Level level() const { return name.starts_with("abi.") ? Level::kAbi : Level::kPromise; }

  std::string_view name;
  std::string_view demand;
  // Runs once on each side.
  void (*body)(CaseSide& side);
  Sides sides;
  Isolation isolation = Isolation::kThreads;
};

// Prerequisites, in order. If one fails, all later cases are skipped.
inline constexpr std::string_view kLoadCase = "abi.load";
inline constexpr std::string_view kInitCase = "abi.init";
inline constexpr std::string_view kConnectCase = "abi.connect";
// Every other case keeps the library loaded.
inline constexpr std::string_view kReloadCase = "abi.reload";

// The abi.* cases come first.
const std::vector<Case>& AllCases();

}  // namespace weft::check
