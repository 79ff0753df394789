#include "cli/terminal/json.h"

#include <nlohmann/json.hpp>

namespace weft::terminal {
namespace {

using Value = nlohmann::ordered_json;

std::string Dump(const Value& value, int indent) {
  return value.dump(indent, ' ', /*ensure_ascii=*/true, Value::error_handler_t::replace) + "\n";
}

}  // namespace

Json::Json() : value_(std::make_unique<Value>()) {}
Json::Json(bool value) : value_(std::make_unique<Value>(value)) {}
Json::Json(double value) : value_(std::make_unique<Value>(value)) {}
Json::Json(int64_t value) : value_(std::make_unique<Value>(value)) {}
Json::Json(uint64_t value) : value_(std::make_unique<Value>(value)) {}
Json::Json(std::string_view text) : value_(std::make_unique<Value>(std::string(text))) {}
Json::Json(const Json& other) : value_(std::make_unique<Value>(*other.value_)) {}
Json::~Json() = default;

Json& Json::operator=(const Json& other) {
  if (this != &other) *value_ = *other.value_;
  return *this;
}

Json Json::Array() {
  Json array;
  *array.value_ = Value::array();
  return array;
}

Json Json::Object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json object;
  *object.value_ = Value::object();
  for (const auto& [key, value] : members) object.Set(key, value);
  return object;
}

void Json::Append(const Json& item) { value_->push_back(*item.value_); }

void Json::Set(std::string_view key, const Json& value) {
  (*value_)[std::string(key)] = *value.value_;
}

std::string Json::Text() const { return Dump(*value_, 2); }

std::string Json::CompactText() const { return Dump(*value_, -1); }

}  // namespace weft::terminal
