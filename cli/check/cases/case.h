#pragma once

#include <string_view>
#include <vector>

namespace weft::check {

class Side;

enum class Level {
  // NCCL relies on it.
  kAbi,
  // Weft promises it, and NCCL can do without.
  kPromise,
};

enum class Sides { kOne = 1, kTwo = 2 };

// Whether a side could as well be a thread.
enum class Needs { kNothing, kProcesses };

struct Case {
  Level level() const { return name.starts_with("abi.") ? Level::kAbi : Level::kPromise; }

  std::string_view name;
  std::string_view demand;
  // Each side runs it.
  void (*body)(Side& side);
  Sides sides;
  Needs needs = Needs::kNothing;
};

// The others can work only if these do, and each of these only if those before it do.
inline constexpr std::string_view kLoadCase = "abi.load";
inline constexpr std::string_view kInitCase = "abi.init";
inline constexpr std::string_view kConnectCase = "abi.connect";
// Every other case keeps the library loaded.
inline constexpr std::string_view kReloadCase = "abi.reload";

// Those of the ABI first.
const std::vector<Case>& AllCases();

}  // namespace weft::check
