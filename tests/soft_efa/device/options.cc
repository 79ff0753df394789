#include "tests/soft_efa/device/options.h"

#include <map>
#include <variant>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/status.h"
#include "tests/soft_efa/device/mistakes.h"

namespace weft::soft_efa {
namespace {

using Field =
    std::variant<uint32_t*, bool*, std::chrono::microseconds*, std::chrono::milliseconds*>;

std::map<std::string_view, Field> NumericFields(Options& options) {
  NicModel& model = options.model;
  return {{"nics", &model.nics},
          {"part", &model.part_id},
          {"qps", &model.max_queue_pairs},
          {"read", &model.reads},
          {"write", &model.writes},
          {"unsolicited", &model.unsolicited_writes},
          {"ordered", &model.ordered_128_bytes},
          {"latency", &options.latency},
          {"jitter", &options.jitter},
          {"timeout", &options.timeout},
          {"rate", &options.megabytes_per_second},
          {"seed", &options.seed},
          {"flush", &options.flushes},
          {"trace", &options.traces},
          {"count", &options.counts}};
}

absl::Status ParseAllowed(MistakeMask& allowed, std::string_view names) {
  for (const std::string_view name : absl::StrSplit(names, ',')) {
    const std::optional<Mistake> mistake = ParseMistake(name);
    if (!mistake) return absl::InvalidArgumentError(absl::StrCat("no mistake is called ", name));
    allowed |= MaskOf(*mistake);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Options::Set(std::string_view arg) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(arg, absl::MaxSplits('=', 1));
  const auto [name, text] = parts;
  if (name == "allow") return ParseAllowed(allowed, text);
  const auto fields = NumericFields(*this);
  const auto field = fields.find(name);
  if (field == fields.end()) {
    return absl::InvalidArgumentError(absl::StrCat("there is no option ", name));
  }
  const absl::StatusOr<uint32_t> number = ParseNumber(text);
  if (!number.ok()) return Annotate(name, number.status());
  std::visit([&]<typename T>(T* target) { *target = static_cast<T>(*number); }, field->second);
  return absl::OkStatus();
}

absl::StatusOr<uint32_t> ParseNumber(std::string_view text) {
  uint32_t number = 0;
  if (text.starts_with("0x") ? absl::SimpleHexAtoi(text, &number)
                             : absl::SimpleAtoi(text, &number)) {
    return number;
  }
  return absl::InvalidArgumentError(absl::StrCat("'", text, "' is not a number"));
}

}  // namespace weft::soft_efa
