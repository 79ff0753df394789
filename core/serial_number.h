#pragma once

#include <compare>
#include <cstdint>

namespace weft {

// A 32-bit sequence number that wraps. Two of them compare correctly while they lie within 2^31 of
// each other. `Tag` keeps the numbers of different sequences apart.
template <typename Tag>
class SerialNumber {
 public:
  constexpr SerialNumber() = default;
  explicit constexpr SerialNumber(uint32_t value) : value_(value) {}

  constexpr uint32_t value() const { return value_; }

  constexpr SerialNumber operator+(uint32_t steps) const { return SerialNumber(value_ + steps); }
  constexpr SerialNumber operator-(uint32_t steps) const { return SerialNumber(value_ - steps); }
  // How many steps forward lead from `earlier` to this number.
  constexpr uint32_t operator-(SerialNumber earlier) const { return value_ - earlier.value_; }
  constexpr SerialNumber& operator++() { return *this = *this + 1; }
  constexpr SerialNumber& operator--() { return *this = *this - 1; }

  constexpr bool operator==(const SerialNumber&) const = default;
  constexpr std::strong_ordering operator<=>(SerialNumber other) const {
    return static_cast<int32_t>(value_ - other.value_) <=> 0;
  }

 private:
  uint32_t value_ = 0;
};

}  // namespace weft
