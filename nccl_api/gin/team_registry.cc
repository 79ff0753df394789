#include "nccl_api/gin/team_registry.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace weft::gin {
namespace {

absl::Status UnknownHandleError(const char* what) {
  return absl::InvalidArgumentError(
      absl::StrCat("the ", what, " is not one of this process's, or has been closed"));
}

template <typename Entries, typename T>
T* Insert(Entries& entries, std::unique_ptr<T> object, uint64_t context_id) {
  T* address = object.get();
  entries[address] = {std::move(object), context_id};
  return address;
}

template <typename Entries, typename T>
absl::Status Extract(Entries& entries, const T* address, const char* what,
                     std::unique_ptr<T>& out) {
  auto entry = entries.extract(address);
  if (!entry) return UnknownHandleError(what);
  out = std::move(entry.mapped().object);
  return absl::OkStatus();
}

template <typename Entries, typename T>
void ExtractAllOwnedBy(uint64_t context_id, Entries& entries,
                       std::vector<std::unique_ptr<T>>& out) {
  absl::erase_if(entries, [&](auto& pair) {
    if (pair.second.context_id != context_id) return false;
    out.push_back(std::move(pair.second.object));
    return true;
  });
}

}  // namespace

TeamRegistry::InitContext* TeamRegistry::AddContext(int traffic_class) {
  LockGuard guard(mutex_);
  return Insert(contexts_, std::make_unique<InitContext>(traffic_class, ++last_context_id_), 0);
}

absl::Status TeamRegistry::RemoveContext(const InitContext* context) {
  std::vector<std::unique_ptr<ListenComm>> listeners;
  std::vector<std::unique_ptr<Team>> teams;
  LockGuard guard(mutex_);
  if (!contexts_.contains(context)) return UnknownHandleError("context");
  ExtractAllOwnedBy(context->id, listeners_, listeners);
  ExtractAllOwnedBy(context->id, teams_, teams);
  contexts_.erase(context);
  return absl::OkStatus();
}

bool TeamRegistry::empty() {
  LockGuard guard(mutex_);
  return contexts_.empty() && listeners_.empty() && teams_.empty();
}

absl::StatusOr<TeamRegistry::ListenComm*> TeamRegistry::Listen(
    const InitContext* context, const std::shared_ptr<Runtime>& runtime, int device,
    onesided::WorkerAddress& address) {
  InitContext owner{.traffic_class = -1, .id = 0};
  if (context != nullptr) {
    LockGuard guard(mutex_);
    if (!contexts_.contains(context)) return UnknownHandleError("context");
    owner = *context;
  }
  WEFT_ASSIGN_OR_RETURN(auto team, Team::Open(runtime, device, owner.traffic_class));
  address = team->address();
  LockGuard guard(mutex_);
  WEFT_RETURN_IF_ERROR(CheckStillOpen(owner.id));
  return Insert(listeners_, std::make_unique<ListenComm>(std::move(team)), owner.id);
}

absl::Status TeamRegistry::Close(const ListenComm* listener) {
  std::unique_ptr<ListenComm> closed;
  LockGuard guard(mutex_);
  return Extract(listeners_, listener, "listener", closed);
}

absl::StatusOr<Team*> TeamRegistry::Connect(
    const ListenComm* listener,
    const absl::StatusOr<std::vector<onesided::WorkerAddress>>& addresses, int rank) {
  std::unique_ptr<Team> team;
  uint64_t context_id = 0;
  {
    LockGuard guard(mutex_);
    const auto found = listeners_.find(listener);
    if (found == listeners_.end()) return UnknownHandleError("listener");
    team = std::move(found->second.object->team);
    context_id = found->second.context_id;
  }
  if (team == nullptr) return absl::FailedPreconditionError("a listener serves only one connect");
  WEFT_RETURN_IF_ERROR(addresses.status());
  WEFT_RETURN_IF_ERROR(team->Connect(*addresses, rank));
  LockGuard guard(mutex_);
  WEFT_RETURN_IF_ERROR(CheckStillOpen(context_id));
  return Insert(teams_, std::move(team), context_id);
}

absl::Status TeamRegistry::Close(const Team* team) {
  std::unique_ptr<Team> closed;
  LockGuard guard(mutex_);
  return Extract(teams_, team, "group", closed);
}

bool TeamRegistry::Contains(const Team* team) {
  LockGuard guard(mutex_);
  return teams_.contains(team);
}

absl::Status TeamRegistry::CheckStillOpen(uint64_t context_id) const {
  const auto matches = [context_id](const auto& pair) { return pair.first->id == context_id; };
  if (context_id == 0 || std::ranges::any_of(contexts_, matches)) return absl::OkStatus();
  return UnknownHandleError("context");
}

}  // namespace weft::gin
