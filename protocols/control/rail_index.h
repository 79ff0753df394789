#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

// A worker numbers its rails from 0, and so does each of its peers. The two kinds of index are
// distinct types, because rail 1 here need not lead to rail 1 there.

namespace weft::control {

// The maximum number of NICs that one connection can use.
inline constexpr size_t kMaxRails = 8;

enum class LocalRail : uint8_t {};
enum class RemoteRail : uint8_t {};

template <typename Rail>
concept RailIndex = std::same_as<Rail, LocalRail> || std::same_as<Rail, RemoteRail>;

// For the wire, and for messages.
constexpr uint8_t Index(RailIndex auto rail) { return static_cast<uint8_t>(rail); }

// Returns rails 0 to `count` - 1.
template <RailIndex Rail>
std::span<const Rail> FirstRails(size_t count) {
  static constexpr std::array<Rail, kMaxRails> kAll = {Rail{0}, Rail{1}, Rail{2}, Rail{3},
                                                       Rail{4}, Rail{5}, Rail{6}, Rail{7}};
  return std::span(kAll).first(count);
}

// One T for each rail.
template <RailIndex Rail, typename T>
struct PerRail {
  T& operator[](Rail rail) { return items[Index(rail)]; }
  const T& operator[](Rail rail) const { return items[Index(rail)]; }

  std::array<T, kMaxRails> items;
};

template <RailIndex Rail>
struct RailSet {
  static_assert(kMaxRails <= 8);

  void Add(Rail rail) { bits |= static_cast<uint8_t>(1U << Index(rail)); }
  void Add(RailSet other) { bits |= other.bits; }
  bool Contains(Rail rail) const { return (bits >> Index(rail) & 1) != 0; }
  bool empty() const { return bits == 0; }

  uint8_t bits = 0;
};

// The two ends of a path.
struct RailPair {
  // The same path as the peer names it.
  RailPair Reversed() const { return {LocalRail{Index(remote)}, RemoteRail{Index(local)}}; }
  bool operator==(const RailPair&) const = default;

  LocalRail local;
  RemoteRail remote;
};

}  // namespace weft::control
