#include "protocols/team/team.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/memory/memory.h"
#include "core/hash.h"

namespace weft::team {
namespace {

// The same time for which a close waits for a peer.
constexpr Duration kPatience = std::chrono::seconds(2);

std::string AsShare(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

absl::StatusOr<std::vector<onesided::Key>> KeysIn(const absl::StatusOr<Exchange::Shares>& shares) {
  WEFT_RETURN_IF_ERROR(shares.status());
  std::vector<onesided::Key> keys;
  for (const std::string& share : *shares) {
    WEFT_ASSIGN_OR_RETURN(const auto key, onesided::Key::Unpack(std::as_bytes(std::span(share))));
    keys.push_back(key);
  }
  return keys;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Team>> Team::Open(const std::shared_ptr<Node>& node, int device,
                                                 int traffic_class) {
  auto team = absl::WrapUnique(new Team(node->outfit().settings, node->log(), traffic_class));
  const auto on_lost = [](const onesided::Callback::Report& report) {
    static_cast<Team*>(report.opaque[0])->OnPeerLost(report.peer, report.status);
  };
  const onesided::Transport::Options options{.device = device,
                                             .traffic_class = traffic_class,
                                             .most_operations = SIZE_MAX,
                                             .on_peer_lost = {on_lost, {team.get()}}};
  WEFT_ASSIGN_OR_RETURN(team->transport_, onesided::Transport::Open(node, options));
  return team;
}

// Closing the transport runs callbacks, so it must precede the destruction of any member.
Team::~Team() {
  if (transport_ != nullptr) failed() ? transport_->Abort() : transport_->Close();
}

absl::Status Team::Connect(std::span<const onesided::Card> cards, int rank) {
  if (rank < 0 || rank >= std::ssize(cards)) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no rank ", rank, " among ", cards.size()));
  }
  if (cards[static_cast<size_t>(rank)] != card()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the handle of rank ", rank, " is not that of this listener"));
  }
  WEFT_ASSIGN_OR_RETURN(peers_, transport_->AddPeers(cards));
  if (absl::flat_hash_set<onesided::Peer*>(peers_.begin(), peers_.end()).size() != peers_.size()) {
    return absl::InvalidArgumentError("two ranks have the same handle");
  }
  {
    const auto own = static_cast<uint32_t>(rank);
    Guard guard(lock_);
    exchange_ = std::make_unique<Exchange>(
        *transport_, peers_, own, StableHash(std::as_bytes(cards)), settings_.stall_warning, log_);
    requests_ = std::make_unique<Requests>(*transport_, peers_, own, windows_, log_);
  }
  return Gather(Topic::kConnect, std::string()).status();
}

absl::Status Team::AddContexts(const absl::StatusOr<int>& count, int traffic_class) {
  absl::StatusOr<std::string> share = absl::InvalidArgumentError("there must be a context");
  if (!count.ok()) share = count.status();
  if (count.ok() && *count > 0) share = absl::StrCat(*count);
  WEFT_ASSIGN_OR_RETURN(const Exchange::Shares counts, Gather(Topic::kContext, share));
  const auto other = std::ranges::find_if(counts, [&](auto& each) { return each != *share; });
  if (other != counts.end()) {
    return absl::FailedPreconditionError(absl::StrCat("rank ", other - counts.begin(), " asks for ",
                                                      Printable(*other), " contexts, not ",
                                                      *count));
  }
  contexts_ = std::max(contexts_.load(), *count);
  ++sets_of_contexts_;
  if (traffic_class >= 0 && traffic_class != traffic_class_) {
    log_.WarnOnce(
        absl::StrCat("the traffic class ", traffic_class,
                     " of a one-sided context has no effect; the communicator's is used"));
  }
  return absl::OkStatus();
}

void Team::DropContexts() {
  const bool last = --sets_of_contexts_ <= 0;
  const Instant deadline = Clock::now() + kPatience;
  std::optional<uint64_t> mark;
  for (Backoff backoff;; backoff.Wait()) {
    Guard guard(lock_);
    if (!mark) mark = requests_->mark();
    requests_->Progress();
    if (!requests_->AnyMoving(*mark)) return;
    if (Clock::now() < deadline) continue;
    if (last) TakeMemoryBack();
    return;
  }
}

absl::Status Team::CheckContext(int index) const {
  const int count = contexts_.load(std::memory_order_relaxed);
  if (index >= 0 && index < count) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("there is no context ", index, " among ", count));
}

absl::StatusOr<WindowId> Team::Register(const absl::StatusOr<Memory>& memory) {
  const absl::StatusOr<onesided::Region*> own =
      memory.ok() ? RegisterOwn(*memory) : memory.status();
  auto keys = KeysIn(own.ok() ? Gather(Topic::kRegister, AsShare((*own)->key.packed()))
                              : Gather(Topic::kRegister, own.status()));
  if (!keys.ok()) {
    if (own.ok()) transport_->Deregister(*own).IgnoreError();
    return keys.status();
  }
  auto window = std::make_unique<Window>();
  window->own = *own;
  window->keys = *std::move(keys);
  Guard guard(lock_);
  return windows_.Add(std::move(window));
}

absl::Status Team::Deregister(WindowId id) {
  const Instant deadline = Clock::now() + kPatience;
  onesided::Region* region = nullptr;
  for (Backoff backoff; region == nullptr; backoff.Wait()) {
    Guard guard(lock_);
    WEFT_ASSIGN_OR_RETURN(const Window* window, windows_.Find(id));
    if (window->users != 0) requests_->Progress();
    if (window->users == 0) {
      region = window->own;
      windows_.Remove(id);
    } else if (Clock::now() >= deadline) {
      TakeMemoryBack();
    }
  }
  return transport_->Deregister(region);
}

absl::StatusOr<Ticket> Team::Start(const Transfer& transfer) {
  Guard guard(lock_);
  return requests_->Start(transfer);
}

std::optional<Ticket> Team::StartFlush() {
  Guard guard(lock_);
  return requests_->StartFlush();
}

absl::StatusOr<Standing> Team::Test(Ticket ticket) {
  Guard guard(lock_);
  return requests_->Test(ticket);
}

void Team::Progress() {
  Guard guard(lock_);
  requests_->Progress();
}

bool Team::failed() {
  Guard guard(lock_);
  return lost_a_rank_ || (requests_ != nullptr && requests_->any_failed());
}

absl::StatusOr<Exchange::Shares> Team::Gather(Topic topic,
                                              const absl::StatusOr<std::string>& share) {
  Guard gathering(gathering_mutex_);
  {
    Guard guard(lock_);
    exchange_->Begin(topic, share);
  }
  for (Backoff backoff;; backoff.Wait()) {
    Guard guard(lock_);
    auto outcome = exchange_->Step(Clock::now());
    // Poll after the last step too, since its messages may still be waiting to be batched.
    requests_->Progress();
    if (outcome) return *std::move(outcome);
  }
}

absl::StatusOr<onesided::Region*> Team::RegisterOwn(const Memory& memory) {
  auto full = transport_->Register(memory.bytes, onesided::kAllRights, memory.on_gpu);
  if (full.ok() || !memory.on_gpu || memory.holds_signals) return full;
  // Retry without atomics: GDRCopy maps less than a NIC can, such as no host pages in a GPU range.
  auto plain = transport_->Register(memory.bytes, onesided::kAllRights & ~onesided::kRemoteAtomic,
                                    memory.on_gpu);
  if (plain.ok()) {
    log_.WarnOnce(absl::StrCat("a window in GPU memory takes puts and gets, but no signals: ",
                               full.status().message()));
  }
  return plain;
}

// A provider releases the buffers of in-flight operations only when its endpoints are closed.
void Team::TakeMemoryBack() {
  log_.Warn("closing a one-sided group, as memory is released that its requests still use");
  transport_->Abort();
}

// Reports the loss, since a kernel may be waiting for the rank's signal with no request to fail.
void Team::OnPeerLost(const onesided::Peer& peer, const absl::Status& reason) {
  if (lost_a_rank_.exchange(true)) return;
  const auto rank = std::ranges::find(peers_, &peer) - peers_.begin();
  log_.Failure(
      MarkAlarming(Annotate(absl::StrCat("rank ", rank, " of a one-sided group is lost"), reason)));
}

}  // namespace weft::team
