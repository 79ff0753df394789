#include "nccl_api/env/ll_safety.h"

#include <array>
#include <cstdlib>
#include <optional>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace weft::nccl {
namespace {

using control::kLl;
using control::kLl128;
using control::LlProtocols;

constexpr LlProtocols kLlAndLl128 = kLl | kLl128;
constexpr std::string_view kP2pThreshold = "NCCL_P2P_LL_THRESHOLD";

// Parses a list such as "LL,Simple" or "^LL128".
LlProtocols ParseProtoList(std::string_view list) {
  const bool excluding = absl::ConsumePrefix(&list, "^");
  LlProtocols named = 0;
  for (const std::string_view name : absl::StrSplit(list, ',')) {
    if (absl::EqualsIgnoreCase(name, "LL")) named |= kLl;
    if (absl::EqualsIgnoreCase(name, "LL128")) named |= kLl128;
  }
  return excluding ? named ^ kLlAndLl128 : named;
}

// Returns the protocols that NCCL_PROTO allows in any collective. Its value is a default list, then
// overrides by collective, as in "^LL128;allreduce:LL128".
LlProtocols AllowedInCollectives(const Environment& environment) {
  constexpr auto kCollectives = std::to_array<std::string_view>(
      {"broadcast", "reduce", "allgather", "reducescatter", "allreduce"});
  const auto variable = environment.find("NCCL_PROTO");
  if (variable == environment.end()) return kLlAndLl128;
  LlProtocols in_any = 0;
  for (const std::string_view collective : kCollectives) {
    LlProtocols allowed = kLlAndLl128;
    // Uses the raw value, since NCCL strips neither spaces nor quotes.
    for (const std::string_view entry : absl::StrSplit(variable->second, ';', absl::SkipEmpty())) {
      const std::vector<std::string_view> parts = absl::StrSplit(entry, ':', absl::SkipEmpty());
      if (parts.size() == 1) allowed = ParseProtoList(parts[0]);
      if (parts.size() > 1 && absl::EqualsIgnoreCase(parts[0], collective)) {
        allowed = ParseProtoList(parts[1]);
      }
    }
    in_any |= allowed;
  }
  return in_any;
}

// Parses an integer as NCCL does: "0x1" is 1, and "false" and "true" are both 0.
std::optional<int64_t> ParseNcclInt(const Environment& environment, std::string_view name) {
  const auto variable = environment.find(name);
  if (variable == environment.end() || variable->second.empty()) return std::nullopt;
  return std::strtoll(variable->second.c_str(), nullptr, 0);
}

// ncclSend and ncclRecv ignore NCCL_PROTO, and use LL whenever they have an LL buffer.
bool HasLlBuffersForSends(const Environment& environment) {
  return ParseNcclInt(environment, "NCCL_ALLOC_P2P_NET_LL_BUFFERS") == 1 ||
         ParseNcclInt(environment, "NCCL_NET_SHARED_BUFFERS") == 0;
}

bool SendsUseLl(const Environment& environment) {
  return HasLlBuffersForSends(environment) &&
         ParseNcclInt(environment, kP2pThreshold).value_or(1) > 0;
}

const char* NcclProtoDefault(LlProtocols safe) { return safe == kLl ? "^LL128" : "Simple"; }

}  // namespace

std::vector<EnvDefault> SafeProtoDefaults(LlProtocols safe, const Environment& environment) {
  if (safe == kLlAndLl128) return {};
  const char* reason = safe == kLl ? "the NICs do not promise to deliver each 128 bytes in order"
                                   : "the provider does not promise to deliver each 8 bytes whole";
  std::vector<EnvDefault> defaults = {{"NCCL_PROTO", NcclProtoDefault(safe), reason}};
  if (safe == 0 && HasLlBuffersForSends(environment)) {
    defaults.push_back({std::string(kP2pThreshold), "0", reason});
  }
  return defaults;
}

LlProtocols AllowedLlProtocols(const Environment& environment) {
  return AllowedInCollectives(environment) | (SendsUseLl(environment) ? kLl : 0);
}

absl::Status CheckLlSafety(LlProtocols safe, const Environment& environment) {
  const auto make_error = [&environment](std::string_view variable, std::string_view unsafe,
                                         std::string_view fix) {
    const std::string_view value = ValueOf(environment, variable);
    return absl::FailedPreconditionError(
        absl::StrCat(value.empty() ? absl::StrCat("leaving ", variable, " unset")
                                   : absl::StrCat(variable, "=", Printable(value)),
                     " lets NCCL use ", unsafe, ", which can give wrong data on this network; set ",
                     variable, "=", fix, ", or take the risk with WEFT_ALLOW_UNSAFE_PROTO=1"));
  };
  const int unsafe = AllowedInCollectives(environment) & ~safe;
  if (unsafe != 0) {
    constexpr std::array kNames = {"", "LL", "LL128", "LL and LL128"};
    return make_error("NCCL_PROTO", kNames[static_cast<size_t>(unsafe)], NcclProtoDefault(safe));
  }
  if ((safe & kLl) == 0 && SendsUseLl(environment))
    return make_error(kP2pThreshold, "LL for sends", "0");
  return absl::OkStatus();
}

}  // namespace weft::nccl
