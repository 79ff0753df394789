#include "protocols/node.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "absl/memory/memory.h"
#include "protocols/rdma/rdma.h"
#include "protocols/sendrecv/sendrecv.h"

namespace weft {
namespace {

// How long an unused worker that is never finalized stays open. Opening an endpoint takes
// milliseconds, so a thread that connects again soon should find its worker still there.
constexpr Duration kUnusedStationLife = std::chrono::seconds(1);

ProtocolSpec SpecFor(const fabric::Inventory& inventory, const Settings& settings) {
  if (inventory.protocol == ProtocolChoice::kSendrecv) return sendrecv::Spec();
  return rdma::Spec(inventory.profile(), settings);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Node>> Node::Create(const Environment& environment,
                                                   Publisher& publisher, Log& log) {
  WEFT_ASSIGN_OR_RETURN(startup::Outfit outfit,
                        startup::Outfit::Assemble(environment, publisher, log));
  auto node = absl::WrapUnique(new Node(std::move(outfit), log));
  node->LogChoices();
  return node;
}

absl::StatusOr<std::unique_ptr<Node>> Node::CreateForOneSided(Environment environment,
                                                              Publisher& publisher, Log& log) {
  environment["WEFT_PROTOCOL"] = "rdma";
  // Checksums cover only two-sided messages, and would turn GPUDirect off.
  environment.erase("WEFT_CHECKSUM");
  WEFT_ASSIGN_OR_RETURN(startup::Outfit outfit,
                        startup::Outfit::Assemble(environment, publisher, log));
  auto node = absl::WrapUnique(new Node(std::move(outfit), log));
  log.Info(absl::StrCat("one-sided communication uses ", node->outfit_.library.description(),
                        ", provider ", node->inventory_.profile().provider, ", GPUDirect ",
                        node->DescribeGpuDirect()));
  return node;
}

Node::Node(startup::Outfit outfit, Log& log)
    : outfit_(std::move(outfit)),
      protocol_(SpecFor(inventory_, settings_)),
      devices_(outfit_.groups),
      log_(log),
      keeper_([this] { return Round(); }) {}

Node::~Node() { keeper_.Stop(); }

uint32_t Node::TrafficClassFor(Customs customs) {
  if (customs.traffic_class < 0) return FI_TC_UNSPEC;
  const fabric::Profile& profile = inventory_.profile();
  if (const auto known = fabric::TrafficClassFor(customs.traffic_class, profile)) return *known;
  log_.WarnOnce(absl::StrCat(
      "the traffic class ", customs.traffic_class, " has no effect, as ", profile.provider,
      profile.traffic_classes == 0 ? " has none"
                                   : absl::StrCat(" has only 0 to ", profile.traffic_classes - 1)));
  return FI_TC_UNSPEC;
}

const fabric::Nic* Node::StandbyFor(const Device& device) const {
  if (!settings_.standby || protocol_.most_rails == 1 || device.nics.size() != 1) return nullptr;
  const fabric::Nic* nearest = NearestOther(inventory_.nics, *device.nics.front());
  return nearest != nullptr && nearest->CanStandBy(*device.nics.front()) ? nearest : nullptr;
}

std::shared_ptr<Patience> Node::PatienceOf(Owner owner) {
  Guard guard(mutex_);
  const auto sibling = std::ranges::find(tenancies_, owner, &Tenancy::owner);
  return sibling != tenancies_.end() ? sibling->station->patience() : std::make_shared<Patience>();
}

absl::StatusOr<Listener*> Node::Listen(Owner owner, Customs customs, int index,
                                       std::span<std::byte, link::kHandleSize> handle) {
  WEFT_ASSIGN_OR_RETURN(const Device device, devices_.At(index));
  WEFT_ASSIGN_OR_RETURN(const auto station, StationFor(owner, customs, device, protocol_));
  return station->Listen(handle);
}

absl::StatusOr<Comm*> Node::Connect(Owner owner, Customs customs, int index,
                                    std::span<const std::byte, link::kHandleSize> handle) {
  WEFT_ASSIGN_OR_RETURN(const Device device, devices_.At(index));
  WEFT_ASSIGN_OR_RETURN(const link::Handle decoded, link::DecodeHandle(handle));
  WEFT_ASSIGN_OR_RETURN(const auto station, StationFor(owner, customs, device, protocol_));
  return station->Connect(decoded);
}

void Node::Close(Comm& comm) {
  // Request delivery acks from all of the rank's peers now, so that the waits of its later closes
  // overlap with this one.
  const Stations siblings =
      comm.direction() == Comm::Direction::kSend ? SiblingsOf(comm.station()) : Stations();
  for (const auto& station : siblings) station->SeekConfirmations();
  // Wait here, because the ABIs before v11 have no finalize, and _exit skips exit handlers.
  if (!comm.station().Close(comm)) AwaitDeliveries(siblings);
}

absl::StatusOr<std::shared_ptr<Station>> Node::OpenStation(Owner owner, Customs customs, int index,
                                                           const ProtocolSpec& protocol) {
  WEFT_ASSIGN_OR_RETURN(const Device device, devices_.At(index));
  return StationFor(owner, customs, device, protocol);
}

void Node::Retire(Owner owner) {
  const auto owned = [owner](const Tenancy& tenancy) { return tenancy.owner == owner; };
  Stations retired;
  {
    Guard guard(mutex_);
    for (const Tenancy& tenancy : tenancies_) {
      if (owned(tenancy)) retired.push_back(tenancy.station);
    }
  }
  // Drain while the progress thread still polls all these workers, as a peer may be waiting on a
  // different device than we are.
  ConfirmSends(retired);
  {
    Guard guard(mutex_);
    Remove(owned);
  }
  for (const auto& station : retired) station->TakeLeave();
}

void Node::PrepareForExit() {
  Stations responsive;
  {
    Guard opening(opening_mutex_);
    exiting_ = true;
    Guard guard(mutex_);
    for (const Tenancy& tenancy : tenancies_) {
      if (tenancy.station->Responsive()) responsive.push_back(tenancy.station);
    }
  }
  // Drain before the progress thread stops, as it must answer for peers within this process.
  ConfirmSends(std::exchange(responsive, {}));
  Stations unused;
  {
    Guard opening(opening_mutex_);
    keeper_.Stop();
    Guard guard(mutex_);
    unused = Remove([](const Tenancy& tenancy) {
      return tenancy.station.use_count() == 1 && tenancy.station->Tend().unused;
    });
  }
  TakeLeave(unused);
  unused.clear();
  reporting_.End();
}

absl::StatusOr<std::shared_ptr<Station>> Node::StationFor(Owner owner, Customs customs,
                                                          const Device& device,
                                                          ProtocolSpec protocol) {
  if (auto station = Find(owner, customs, device)) return station;
  Guard opening(opening_mutex_);
  if (auto station = Find(owner, customs, device)) return station;
  if (exiting_) return absl::CancelledError("the process is exiting");

  protocol.dialect.ll_protocols = customs.ll_protocols;
  auto opened = Station::Open({outfit_.library, device, settings_, log_, keeper_, protocol,
                               StandbyFor(device), PatienceOf(owner), outfit_.gpu_direct(),
                               TrafficClassFor(customs), reporting_.reporter()});
  WEFT_RETURN_IF_ERROR(MarkAlarming(opened.status()));
  std::shared_ptr<Station> station = *std::move(opened);

  Guard guard(mutex_);
  // A progress thread that has cleared this flag takes the mutex no more, so Start can join it.
  if (!keeper_running_) WEFT_RETURN_IF_ERROR(keeper_.Start());
  keeper_running_ = true;
  tenancies_.push_back({owner, customs, device.nics, station, Clock::now()});
  return station;
}

std::shared_ptr<Station> Node::Find(Owner owner, Customs customs, const Device& device) {
  Guard guard(mutex_);
  for (const Tenancy& tenancy : tenancies_) {
    if (tenancy.owner == owner && tenancy.customs == customs && tenancy.nics == device.nics &&
        !tenancy.station->failed()) {
      return tenancy.station;
    }
  }
  return nullptr;
}

Node::Stations Node::SiblingsOf(const Station& station) {
  Guard guard(mutex_);
  const auto own = std::ranges::find(tenancies_, &station, [](auto& p) { return p.station.get(); });
  Stations siblings;
  for (const Tenancy& tenancy : tenancies_) {
    if (own != tenancies_.end() && tenancy.owner == own->owner) siblings.push_back(tenancy.station);
  }
  return siblings;
}

Node::Stations Node::Remove(absl::FunctionRef<bool(Tenancy&)> should_go) {
  Stations removed;
  for (Tenancy& tenancy : tenancies_) {
    if (should_go(tenancy)) removed.push_back(std::move(tenancy.station));
  }
  std::erase_if(tenancies_, [](const Tenancy& tenancy) { return tenancy.station == nullptr; });
  return removed;
}

void Node::TakeLeave(const Stations& stations) {
  ConfirmSends(stations);
  for (const auto& station : stations) station->TakeLeave();
}

void Node::ConfirmSends(const Stations& stations) {
  for (const auto& station : stations) station->SeekLastConfirmations();
  for (const auto& station : stations) station->AwaitConfirmations();
  AwaitDeliveries(stations);
}

// A request in flight on any of a rank's devices makes its teardown an abort, which does not wait.
void Node::AwaitDeliveries(const Stations& stations) {
  absl::flat_hash_set<const Patience*> aborting;
  for (const auto& station : stations) {
    const Patience* rank = station->patience().get();
    if (rank->aborted() || station->HasRequestsInFlight()) aborting.insert(rank);
  }
  for (const auto& station : stations) {
    const bool aborts = aborting.contains(station->patience().get());
    if (!aborts) station->AwaitDeliveries();
    station->ReportUndelivered(aborts);
  }
}

Keeper::Finding Node::Round() {
  Keeper::Finding finding = Keeper::Finding::kQuiet;
  try {
    Stations expired;
    {
      Guard guard(mutex_);
      keeper_running_ = !tenancies_.empty();
      if (!keeper_running_) return Keeper::Finding::kNothingToKeep;
      expired = Remove([&finding, now = Clock::now()](Tenancy& tenancy) {
        const bool borrowed = tenancy.station.use_count() > 1;
        const Station::Condition condition = tenancy.station->TendIfDue(now);
        finding = std::max(finding, condition.finding);
        if (borrowed || !condition.unused) tenancy.last_used = now;
        return !tenancy.owner.retires && now - tenancy.last_used > kUnusedStationLife;
      });
    }
    TakeLeave(expired);
    if (reporting_.reporter() != nullptr) reporting_.reporter()->CheckPulse(Clock::now());
  } catch (const std::exception& error) {
    log_.Alert(absl::StrCat("the keeper thread failed a round: ", error.what()));
  }
  return finding;
}

}  // namespace weft
