#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::terminal {

// A JSON value for output. Confines nlohmann/json, which is slow to compile, to one file.
class Json {
 public:
  // NOLINTBEGIN(google-explicit-constructor): values are written as literals.
  Json();
  Json(bool value);
  // Infinity and NaN print as null.
  Json(double value);
  Json(int64_t value);
  Json(uint64_t value);
  template <std::integral T>
  Json(T value) : Json(std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>{value}) {}
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  template <typename T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}
  template <typename T>
  Json(const std::vector<T>& items) : Json(Array()) {
    for (const T& item : items) Append(item);
  }
  // NOLINTEND(google-explicit-constructor)
  Json(const Json& other);
  Json& operator=(const Json& other);
  ~Json();

  static Json Array();
  static Json Object(std::initializer_list<std::pair<std::string_view, Json>> members = {});

  void Append(const Json& item);
  void Set(std::string_view key, const Json& value);

  // Returns indented JSON with a final newline. The output is ASCII, whatever the strings hold.
  std::string Text() const;
  // Like Text, but on one line.
  std::string CompactText() const;

 private:
  std::unique_ptr<nlohmann::ordered_json> value_;
};

}  // namespace weft::terminal
