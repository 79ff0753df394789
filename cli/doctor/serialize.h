#pragma once

#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"
#include "core/bytes.h"
#include "core/clock.h"

// Serializes scalars, durations, strings, vectors, and structs that have a Fields function.

namespace weft::doctor {

template <typename T>
void SerializeInto(std::string& out, const T& value) {
  if constexpr (std::is_scalar_v<T>) {
    const auto word = static_cast<uint64_t>(value);
    out.append(reinterpret_cast<const char*>(&word), sizeof(word));
  } else if constexpr (std::is_same_v<T, Duration>) {
    SerializeInto(out, value.count());
  } else if constexpr (std::is_same_v<T, std::string>) {
    SerializeInto(out, value.size());
    out.append(value);
  } else if constexpr (requires { value.size(); }) {
    SerializeInto(out, value.size());
    for (const auto& item : value) SerializeInto(out, item);
  } else {
    std::apply([&out](const auto&... fields) { (SerializeInto(out, fields), ...); },
               T::Fields(value));
  }
}

template <typename T>
[[nodiscard]] bool DeserializeFrom(std::span<const std::byte>& in, T& value) {
  if constexpr (requires { T::Fields(value); }) {
    return std::apply([&in](auto&... fields) { return (DeserializeFrom(in, fields) && ...); },
                      T::Fields(value));
  } else {
    const std::optional<uint64_t> word = ReadPod<uint64_t>(in);
    if (!word) return false;
    if constexpr (std::is_scalar_v<T> || std::is_same_v<T, Duration>) {
      value = static_cast<T>(*word);
    } else if constexpr (std::is_same_v<T, std::string>) {
      if (*word > in.size()) return false;
      value.assign(reinterpret_cast<const char*>(in.data()), *word);
      in = in.subspan(*word);
    } else {
      while (value.size() < *word) {
        if (!DeserializeFrom(in, value.emplace_back())) return false;
      }
    }
    return true;
  }
}

template <typename T>
std::string Serialize(const T& value) {
  std::string bytes;
  SerializeInto(bytes, value);
  return bytes;
}

template <typename T>
absl::StatusOr<T> Deserialize(const absl::StatusOr<std::string>& bytes) {
  if (!bytes.ok()) return bytes.status();
  std::span<const std::byte> in = std::as_bytes(std::span(*bytes));
  if (T value{}; DeserializeFrom(in, value) && in.empty()) return value;
  return absl::DataLossError("the other side's message is malformed");
}

}  // namespace weft::doctor
