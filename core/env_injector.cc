#include "core/env_injector.h"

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
std::string MarkerVariableFor(EnvInjector::Consumer consumer) {
  return consumer == EnvInjector::Consumer::kNccl ? "WEFT_DEFAULTS_FOR_NCCL"
                                                  : "WEFT_DEFAULTS_FOR_LIBFABRIC";
}

void RemoveInjected(EnvInjector::Consumer consumer, Environment& environment) {
  const auto marker = environment.extract(MarkerVariableFor(consumer));
  if (marker.empty()) return;
  for (const std::string_view entry : absl::StrSplit(marker.mapped(), ' ')) {
    const std::pair<std::string, std::string> injected =
        absl::StrSplit(entry, absl::MaxSplits('=', 1));
    if (ValueOf(environment, injected.first) == injected.second) environment.erase(injected.first);
  }
}

std::string ExportCommandFor(const EnvDefault& env_default) {
  if (!env_default.in_file)
    return absl::StrCat("export ", env_default.name, "=", env_default.value);
  return absl::StrCat("export ", env_default.name, "=$(mktemp); echo '", env_default.value, "' >$",
                      env_default.name);
}

}  // namespace

Environment EnvInjector::UserEnvironment() {
  Environment environment = ReadProcessEnvironment();
  for (const Consumer consumer : {Consumer::kLibfabric, Consumer::kNccl}) {
    RemoveInjected(consumer, environment);
  }
  return environment;
}

absl::Status EnvInjector::Inject(Consumer consumer, std::span<const EnvDefault> defaults) {
  const Environment before = ReadProcessEnvironment();
  Environment after = before;
  RemoveInjected(consumer, after);
  std::vector<std::string> injected;
  for (const EnvDefault& env_default : defaults) {
    if (!ValueOf(after, env_default.name).empty()) continue;
    std::string value = env_default.value;
    if (env_default.in_file) {
      WEFT_ASSIGN_OR_RETURN(value, GetOrCreateFile(env_default.value));
    }
    injected.push_back(absl::StrCat(env_default.name, "=", value));
    after[env_default.name] = value;
    const std::string text = absl::StrCat("set ", injected.back(), ": ", env_default.reason);
    if (log_.IsFirstOccurrence(text)) log_.Info(text);
  }
  if (!injected.empty()) after[MarkerVariableFor(consumer)] = absl::StrJoin(injected, " ");
  if (after != before) ReplaceEnviron(after);
  return absl::OkStatus();
}

void EnvInjector::PrintExports(Consumer consumer, std::span<const EnvDefault> defaults) {
  Environment environment = ReadProcessEnvironment();
  RemoveInjected(consumer, environment);
  std::vector<std::string> commands;
  for (const EnvDefault& env_default : defaults) {
    if (ValueOf(environment, env_default.name).empty())
      commands.push_back(ExportCommandFor(env_default));
  }
  const std::string text = absl::StrCat("WEFT_SET_ENV is off, so these are left to you: ",
                                        absl::StrJoin(commands, "; "));
  if (!commands.empty()) log_.WarnToStderrOnce(text);
}

absl::StatusOr<std::string> EnvInjector::GetOrCreateFile(const std::string& content) {
  MemoryFile& file = files_[content];
  if (!file.descriptor.valid()) {
    WEFT_ASSIGN_OR_RETURN(file, MemoryFile::Create(std::as_bytes(std::span(content))));
  }
  return file.path;
}

void EnvInjector::ReplaceEnviron(const Environment& environment) {
  EnvironCopy& copy = copies_.emplace_back();
  for (const auto& [name, value] : environment)
    copy.entries.push_back(absl::StrCat(name, "=", value));
  for (std::string& entry : copy.entries) copy.pointers.push_back(entry.data());
  copy.pointers.push_back(nullptr);
  std::atomic_ref(environ).store(copy.pointers.data(), std::memory_order_release);
}

}  // namespace weft
