#include "protocols/team/league.h"

#include <utility>
#include <vector>

namespace weft::team {
namespace {

absl::Status Unknown(const char* what) {
  return absl::InvalidArgumentError(
      absl::StrCat("the ", what, " is not one of this process's, or has been closed"));
}

template <typename Entries, typename T>
T* Enter(Entries& entries, std::unique_ptr<T> object, const League::Sponsor* sponsor) {
  T* address = object.get();
  entries[address] = {std::move(object), sponsor};
  return address;
}

template <typename Entries, typename T>
absl::Status Take(Entries& entries, const T* address, const char* what, std::unique_ptr<T>& out) {
  auto entry = entries.extract(address);
  if (!entry) return Unknown(what);
  out = std::move(entry.mapped().object);
  return absl::OkStatus();
}

template <typename Entries, typename T>
void TakeAllOf(const League::Sponsor* sponsor, Entries& entries,
               std::vector<std::unique_ptr<T>>& out) {
  absl::erase_if(entries, [&](auto& pair) {
    if (pair.second.sponsor != sponsor) return false;
    out.push_back(std::move(pair.second.object));
    return true;
  });
}

}  // namespace

League::Sponsor* League::AddSponsor(int traffic_class) {
  Guard guard(mutex_);
  return Enter(sponsors_, std::make_unique<Sponsor>(traffic_class), nullptr);
}

absl::Status League::Remove(const Sponsor* sponsor) {
  std::vector<std::unique_ptr<Listener>> listeners;
  std::vector<std::unique_ptr<Team>> teams;
  Guard guard(mutex_);
  if (!sponsors_.contains(sponsor)) return Unknown("context");
  TakeAllOf(sponsor, listeners_, listeners);
  TakeAllOf(sponsor, teams_, teams);
  sponsors_.erase(sponsor);
  return absl::OkStatus();
}

bool League::empty() {
  Guard guard(mutex_);
  return sponsors_.empty() && listeners_.empty() && teams_.empty();
}

absl::StatusOr<League::Listener*> League::Listen(const Sponsor* sponsor,
                                                 const std::shared_ptr<Node>& node, int device,
                                                 onesided::Card& card) {
  int traffic_class = -1;
  if (sponsor != nullptr) {
    Guard guard(mutex_);
    if (!sponsors_.contains(sponsor)) return Unknown("context");
    traffic_class = sponsor->traffic_class;
  }
  WEFT_ASSIGN_OR_RETURN(auto team, Team::Open(node, device, traffic_class));
  card = team->card();
  Guard guard(mutex_);
  return Enter(listeners_, std::make_unique<Listener>(std::move(team)), sponsor);
}

absl::Status League::Close(const Listener* listener) {
  std::unique_ptr<Listener> closed;
  Guard guard(mutex_);
  return Take(listeners_, listener, "listener", closed);
}

absl::StatusOr<Team*> League::Connect(const Listener* listener,
                                      const absl::StatusOr<std::vector<onesided::Card>>& cards,
                                      int rank) {
  std::unique_ptr<Team> team;
  const Sponsor* sponsor = nullptr;
  {
    Guard guard(mutex_);
    const auto found = listeners_.find(listener);
    if (found == listeners_.end()) return Unknown("listener");
    team = std::move(found->second.object->team);
    sponsor = found->second.sponsor;
  }
  if (team == nullptr) return absl::FailedPreconditionError("a listener serves only one connect");
  WEFT_RETURN_IF_ERROR(cards.status());
  WEFT_RETURN_IF_ERROR(team->Connect(*cards, rank));
  Guard guard(mutex_);
  return Enter(teams_, std::move(team), sponsor);
}

absl::Status League::Close(const Team* team) {
  std::unique_ptr<Team> closed;
  Guard guard(mutex_);
  return Take(teams_, team, "group", closed);
}

bool League::Has(const Team* team) {
  Guard guard(mutex_);
  return teams_.contains(team);
}

}  // namespace weft::team
