#include "core/publisher.h"

#include <unistd.h>

#include <atomic>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/status.h"

namespace weft {
namespace {

// Names the variable that lists the injected defaults, as space-separated NAME=value pairs. It
// keeps a later init or a child process from mistaking a default for the user's setting.
std::string RecordOf(Publisher::Audience audience) {
  return audience == Publisher::Audience::kNccl ? "WEFT_DEFAULTS_FOR_NCCL"
                                                : "WEFT_DEFAULTS_FOR_LIBFABRIC";
}

void Withdraw(Publisher::Audience audience, Environment& environment) {
  const auto record = environment.extract(RecordOf(audience));
  if (record.empty()) return;
  for (const std::string_view entry : absl::StrSplit(record.mapped(), ' ')) {
    const std::pair<std::string, std::string> published =
        absl::StrSplit(entry, absl::MaxSplits('=', 1));
    if (ValueOf(environment, published.first) == published.second)
      environment.erase(published.first);
  }
}

std::string CommandFor(const Default& wanted) {
  if (!wanted.in_file) return absl::StrCat("export ", wanted.name, "=", wanted.value);
  return absl::StrCat("export ", wanted.name, "=$(mktemp); echo '", wanted.value, "' >$",
                      wanted.name);
}

}  // namespace

Environment Publisher::UsersEnvironment() {
  Environment environment = ReadProcessEnvironment();
  for (const Audience audience : {Audience::kLibfabric, Audience::kNccl}) {
    Withdraw(audience, environment);
  }
  return environment;
}

absl::Status Publisher::Publish(Audience audience, std::span<const Default> defaults) {
  const Environment before = ReadProcessEnvironment();
  Environment after = before;
  Withdraw(audience, after);
  std::vector<std::string> published;
  for (const Default& wanted : defaults) {
    if (!ValueOf(after, wanted.name).empty()) continue;
    std::string value = wanted.value;
    if (wanted.in_file) {
      WEFT_ASSIGN_OR_RETURN(value, PathOfFileWith(wanted.value));
    }
    published.push_back(absl::StrCat(wanted.name, "=", value));
    after[wanted.name] = value;
    const std::string text = absl::StrCat("set ", published.back(), ": ", wanted.reason);
    if (log_.IsFirst(text)) log_.Info(text);
  }
  if (!published.empty()) after[RecordOf(audience)] = absl::StrJoin(published, " ");
  if (after != before) SwapIn(after);
  return absl::OkStatus();
}

void Publisher::Print(Audience audience, std::span<const Default> defaults) {
  Environment environment = ReadProcessEnvironment();
  Withdraw(audience, environment);
  std::vector<std::string> commands;
  for (const Default& wanted : defaults) {
    if (ValueOf(environment, wanted.name).empty()) commands.push_back(CommandFor(wanted));
  }
  const std::string text = absl::StrCat("WEFT_SET_ENV is off, so these are left to you: ",
                                        absl::StrJoin(commands, "; "));
  if (!commands.empty()) log_.AlertOnce(text);
}

absl::StatusOr<std::string> Publisher::PathOfFileWith(const std::string& content) {
  MemoryFile& file = files_[content];
  if (!file.descriptor.valid()) {
    WEFT_ASSIGN_OR_RETURN(file, MemoryFile::Create(std::as_bytes(std::span(content))));
  }
  return file.path;
}

void Publisher::SwapIn(const Environment& environment) {
  Copy& copy = copies_.emplace_back();
  for (const auto& [name, value] : environment)
    copy.entries.push_back(absl::StrCat(name, "=", value));
  for (std::string& entry : copy.entries) copy.pointers.push_back(entry.data());
  copy.pointers.push_back(nullptr);
  std::atomic_ref(environ).store(copy.pointers.data(), std::memory_order_release);
}

}  // namespace weft
