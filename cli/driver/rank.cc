#include "cli/driver/rank.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/match.h"
#include "core/status.h"

namespace weft::driver {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): the environment changes only before any thread starts.
bool IsSet(const char* name) { return std::getenv(name) != nullptr; }

bool IsInfoEnabled() {
  return IsSet("NCCL_DEBUG") && absl::EqualsIgnoreCase(std::getenv("NCCL_DEBUG"), "info");
}

void SetIfUnset(const char* name, const char* value) { setenv(name, value, 0); }
// NOLINTEND(concurrency-mt-unsafe)

// The provider that the plugin last logged on this thread. NCCL's ABI has no call to query it.
std::string& LoggedProvider() {
  thread_local std::string provider;
  return provider;
}

void ParseProviderFromLog(std::string_view message) {
  constexpr std::string_view kBefore = ", provider ";
  const size_t at = message.rfind(kBefore);
  if (!message.starts_with("NET/Weft : using ") || at == std::string_view::npos) return;
  message.remove_prefix(at + kBefore.size());
  LoggedProvider() = message.substr(0, message.find(','));
}

void LogToStderr(nccl::LogLevel level, unsigned long, const char*, int, const char* format, ...) {
  const bool warning = level == nccl::LogLevel::kWarn;
  if (!warning && level != nccl::LogLevel::kInfo) return;
  std::array<char, 2048> text{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  ParseProviderFromLog(text.data());
  if (warning || IsInfoEnabled())
    std::fprintf(stderr, "%s %s\n", warning ? "WARN" : "INFO", text.data());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Rank>> Rank::Create(const std::string& path,
                                                   const std::vector<int>& devices) {
  WEFT_ASSIGN_OR_RETURN(auto plugin, Plugin::Load(path));
  WEFT_RETURN_IF_ERROR(StatusOf("init", plugin->Init(&LogToStderr)));
  auto rank = absl::WrapUnique(new Rank(std::move(plugin), devices.front()));
  rank->provider_ = std::exchange(LoggedProvider(), {});
  int count = 0;
  WEFT_RETURN_IF_ERROR(StatusOf("devices", rank->plugin().Devices(&count)));
  if (const int device = std::ranges::max(devices); device >= count) {
    return absl::NotFoundError(
        absl::StrCat("there is no device ", device, "; the plugin has ", count));
  }
  if (devices.size() > 1) {
    WEFT_RETURN_IF_ERROR(StatusOf("makeVDevice", rank->plugin().Fuse(devices, &rank->device_)));
  }
  nccl::Properties<Plugin::kMaxVersion> properties{};
  WEFT_RETURN_IF_ERROR(
      StatusOf("getProperties", rank->plugin().GetProperties(rank->device_, &properties)));
  return rank;
}

absl::StatusOr<Rank::Connections> Rank::Connect(size_t receiving, HandleExchange exchange) {
  std::vector<Handle> ours(receiving);
  std::vector<void*> listeners(receiving);
  for (size_t i = 0; i < receiving; ++i) {
    WEFT_RETURN_IF_ERROR(StatusOf("listen", plugin_->Listen(device_, &ours[i], &listeners[i])));
  }
  WEFT_ASSIGN_OR_RETURN(std::vector<Handle> theirs, exchange(std::move(ours)));

  Connections connections{CommDrivers(theirs.size()), CommDrivers(receiving)};
  for (size_t missing = theirs.size() + receiving; missing != 0; sched_yield()) {
    for (size_t i = 0; i < theirs.size(); ++i) {
      if (connections.sending[i]) continue;
      void* comm = nullptr;
      WEFT_RETURN_IF_ERROR(StatusOf("connect", plugin_->Connect(device_, &theirs[i], &comm)));
      if (comm == nullptr) continue;
      connections.sending[i] =
          std::make_unique<CommDriver>(*plugin_, CommDriver::Direction::kSending, comm);
      --missing;
    }
    for (size_t i = 0; i < receiving; ++i) {
      if (connections.receiving[i]) continue;
      void* comm = nullptr;
      WEFT_RETURN_IF_ERROR(StatusOf("accept", plugin_->Accept(listeners[i], &comm)));
      if (comm == nullptr) continue;
      connections.receiving[i] =
          std::make_unique<CommDriver>(*plugin_, CommDriver::Direction::kReceiving, comm);
      WEFT_RETURN_IF_ERROR(StatusOf("closeListen", plugin_->CloseListen(listeners[i])));
      --missing;
    }
  }
  return connections;
}

void DefaultToLoopback() {
  if (!IsSet("NCCL_SOCKET_IFNAME")) SetIfUnset("FI_TCP_IFACE", "lo");
}

void SetDefaultVariable(const char* name, const char* value) { SetIfUnset(name, value); }

void RaiseOpenFileLimit() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace weft::driver
