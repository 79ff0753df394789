#include "core/requirements.h"

#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/units.h"

namespace weft {
namespace {

template <typename T>
bool Assign(T& field, std::optional<T> value) {
  if (value) field = *value;
  return value.has_value();
}

bool ParseRequirement(std::string_view item, Requirements& requirements) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(item, absl::MaxSplits('=', 1));
  const auto& [name, value] = parts;
  const std::optional<bool> on = item == name ? true : ParseBool(value);
  if (name == "gdr") return Assign(requirements.gdr, on);
  if (name == "dmabuf") return Assign(requirements.dmabuf, on);
  if (name == "failover") return Assign(requirements.failover, on);
  if (name == "rails") return absl::SimpleAtoi(value, &requirements.rails);
  if (name == "nics") return absl::SimpleAtoi(value, &requirements.nics);
  if (name == "provider") return !(requirements.provider = value).empty();
  return name == "protocol" && ((requirements.protocol = value) == "rdma" || value == "sendrecv");
}

}  // namespace

std::optional<Requirements> ParseRequirements(std::string_view text) {
  // Spaces separate items, except around an equals sign.
  std::vector<std::string> sides = absl::StrSplit(absl::AsciiStrToLower(StripQuotes(text)), '=');
  for (std::string& side : sides) absl::StripAsciiWhitespace(&side);
  Requirements requirements;
  for (const std::string& item : ParseList(absl::StrJoin(sides, "="))) {
    if (!ParseRequirement(item, requirements)) return std::nullopt;
  }
  return requirements;
}

}  // namespace weft
