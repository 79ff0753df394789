#include "tests/soft_efa/device/mistakes.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace weft::soft_efa {
namespace {

struct Description {
  Mistake mistake;
  std::optional<CompletionStatus> status;
  std::string_view name;
  std::string_view text;
};

constexpr auto kDescriptions = std::to_array<Description>({
    {Mistake::kUnsupported, CompletionStatus::kUnsupported, "unsupported", "is beyond this model"},
    {Mistake::kBadAh, CompletionStatus::kBadAh, "handle", "has a bad address handle"},
    {Mistake::kBadLocalKey, CompletionStatus::kBadLocalKey, "local-key",
     "has a bad local key, range or right"},
    {Mistake::kBadRemoteKey, CompletionStatus::kBadRemoteKey, "remote-key",
     "has a bad remote key, range or right"},
    {Mistake::kTooLong, CompletionStatus::kTooLong, "too-long", "has too many bytes"},
    {Mistake::kShortReceive, CompletionStatus::kReceiveTooShort, "short-receive",
     "has met a receive that is too short"},
    {Mistake::kUnknownPeer, CompletionStatus::kUnknownPeer, "unknown-peer",
     "has met a target that has no address handle for it"},
    {Mistake::kFeatureMismatch, CompletionStatus::kFeatureMismatch, "feature-mismatch",
     "has met a target that differs on unsolicited writes"},
    {Mistake::kOverrun, {}, "overrun", "has overrun"},
    {Mistake::kUnmappedMemory, {}, "unmapped", "is no longer mapped"},
    {Mistake::kForeignObject, {}, "foreign-object", "names an object that it did not make"},
    {Mistake::kObjectInUse, {}, "in-use", "is destroyed while it is in use"},
});

template <typename Field>
std::optional<Mistake> FindBy(Field Description::* field, const Field& value) {
  const auto* found = std::ranges::find(kDescriptions, value, field);
  if (found == kDescriptions.end()) return std::nullopt;
  return found->mistake;
}

}  // namespace

std::optional<Mistake> ParseMistake(std::string_view name) {
  return FindBy(&Description::name, name);
}

std::optional<Mistake> MistakeForStatus(CompletionStatus status) {
  return FindBy(&Description::status, std::optional(status));
}

void MistakeLog::Report(Mistake mistake, pid_t process, std::string_view subject) {
  const bool allowed = (allowed_ & MaskOf(mistake)) != 0;
  if (!allowed) seen_ |= MaskOf(mistake);
  if (!printed_.emplace(process, mistake).second) return;
  const Description& described = *std::ranges::find(kDescriptions, mistake, &Description::mistake);
  absl::FPrintF(stderr, "soft-efa: %s %s: %s of process %d %s\n", allowed ? "allowed" : "mistake",
                described.name, subject, process, described.text);
}

}  // namespace weft::soft_efa
