#include "cli/status/prometheus_parser.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace weft::status {
namespace {

std::string ConsumeName(std::string_view& text) {
  const auto in_name = [](unsigned char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == ':';
  };
  std::string name(text.begin(), std::ranges::find_if_not(text, in_name));
  text.remove_prefix(name.size());
  return name;
}

// Consumes a label value, including its closing quote.
std::optional<std::string> ConsumeQuoted(std::string_view& text) {
  std::string value;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      text.remove_prefix(i + 1);
      return value;
    }
    const bool escaped = text[i] == '\\';
    if (escaped) ++i;
    if (i < text.size()) value += escaped && text[i] == 'n' ? '\n' : text[i];
  }
  return std::nullopt;
}

std::optional<Sample> ParseSample(std::string_view line) {
  Sample sample{ConsumeName(line)};
  if (absl::ConsumePrefix(&line, "{")) {
    while (!absl::ConsumePrefix(&line, "}")) {
      std::string key = ConsumeName(line);
      if (key.empty() || !absl::ConsumePrefix(&line, "=\"")) return std::nullopt;
      std::optional<std::string> value = ConsumeQuoted(line);
      if (!value) return std::nullopt;
      sample.labels.emplace_back(std::move(key), *std::move(value));
      absl::ConsumePrefix(&line, ",");
    }
  }
  if (sample.name.empty() || !absl::SimpleAtod(line, &sample.value)) return std::nullopt;
  return sample;
}

}  // namespace

std::string_view Sample::Label(std::string_view key) const {
  for (const auto& [own_key, text] : labels) {
    if (own_key == key) return text;
  }
  return {};
}

absl::StatusOr<std::vector<Sample>> ParsePrometheus(std::string_view text) {
  std::vector<Sample> samples;
  size_t number = 0;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.front() == '#') continue;
    std::optional<Sample> sample = ParseSample(line);
    if (!sample) return absl::DataLossError(absl::StrCat("line ", number, " is not a sample"));
    samples.push_back(*std::move(sample));
  }
  return samples;
}

}  // namespace weft::status
