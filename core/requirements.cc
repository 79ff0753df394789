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

bool Add(std::string_view item, Requirements& wanted) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(item, absl::MaxSplits('=', 1));
  const auto& [name, value] = parts;
  const std::optional<bool> on = item == name ? true : ParseBool(value);
  if (name == "gdr") return Assign(wanted.gdr, on);
  if (name == "dmabuf") return Assign(wanted.dmabuf, on);
  if (name == "failover") return Assign(wanted.failover, on);
  if (name == "rails") return absl::SimpleAtoi(value, &wanted.rails);
  if (name == "nics") return absl::SimpleAtoi(value, &wanted.nics);
  if (name == "provider") return !(wanted.provider = value).empty();
  return name == "protocol" && ((wanted.protocol = value) == "rdma" || value == "sendrecv");
}

}  // namespace

std::optional<Requirements> ParseRequirements(std::string_view text) {
  // Spaces separate items, except around an equals sign.
  std::vector<std::string> sides = absl::StrSplit(absl::AsciiStrToLower(Unwrap(text)), '=');
  for (std::string& side : sides) absl::StripAsciiWhitespace(&side);
  Requirements wanted;
  for (const std::string& item : ParseList(absl::StrJoin(sides, "="))) {
    if (!Add(item, wanted)) return std::nullopt;
  }
  return wanted;
}

}  // namespace weft
