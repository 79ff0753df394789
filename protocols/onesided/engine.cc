#include "protocols/onesided/engine.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"

namespace weft::onesided {

ProtocolSpec Engine::Spec(const fabric::Profile& profile, Fragments::Supply supply) {
  using enum Fragments::Supply;
  return {.dialect = {link::ProtocolId::kOnesided, 1},
          .most_rails = link::kMostRails,
          .endpoints = fabric::Rail::Endpoints::kControlAndData,
          .packet_size = profile.packet_size,
          .send_access = FI_WRITE,
          .receive_access = FI_WRITE,
          .create = supply == kLimited ? Create<kLimited> : Create<kUnlimited>};
}

template <Fragments::Supply kSupply>
absl::StatusOr<std::unique_ptr<Protocol>> Engine::Create(const Facilities& facilities) {
  auto engine = absl::WrapUnique(new Engine(facilities));
  fabric::Rail& rail = *facilities.rails.front();
  WEFT_ASSIGN_OR_RETURN(Fragments fragments,
                        Fragments::Create(engine->regions_, rail.control().InjectSize(), kSupply));
  engine->fragments_ = std::make_unique<Fragments>(std::move(fragments));
  const PoolOptions options{.starts_empty = true, .step = 128};
  WEFT_ASSIGN_OR_RETURN(auto ops, Freelist<Op>::Create(options));
  WEFT_ASSIGN_OR_RETURN(auto pieces, Freelist<Mover::Piece>::Create(options));
  engine->workspace_ =
      std::make_unique<Workspace>(facilities, engine->regions_, std::move(ops), std::move(pieces));
  if (!rail.nic().profile.confirms_delivery) WEFT_RETURN_IF_ERROR(engine->MakeProbe());
  return engine;
}

absl::Status Engine::MakeProbe() {
  WEFT_ASSIGN_OR_RETURN(Pages page, Pages::Map(1));
  const std::span<std::byte> bytes = probe_page_.emplace(std::move(page)).bytes();
  WEFT_ASSIGN_OR_RETURN(auto region, regions_.Make(bytes, kLocalWrite | kRemoteRead));
  workspace_->moving.probe = &regions_.Add(std::move(region));
  return absl::OkStatus();
}

Peer& Engine::AddPeer(const link::Handle& handle) {
  Peer& peer = PeerWith(handle.endpoint);
  if (!peer.handle) peer.handle = handle;
  peer.added = true;
  added_.insert(&peer);
  if (peer.connection != nullptr && workspace_->watches_peers)
    facilities_.link.KeepWatch(peer.connection->peer());
  return peer;
}

void Engine::RemovePeer(Peer* peer) {
  if (added_.erase(peer) == 0) return;
  peer->added = false;
  to_reap_.push_back(peer->id);
}

void Engine::GiveBack(std::unique_ptr<Mailbag> bag) {
  spare_bags_.push_back(std::move(bag));
  if (--bags_out_ == 0 && !to_reap_.empty() && workspace_->mail->empty()) Reap();
}

absl::Status Engine::TakeFailure() {
  if (workspace_->unflushed_failure.ok()) return absl::OkStatus();
  for (Connection* connection : InOrder()) connection->initiator().TakeFailure().IgnoreError();
  return std::exchange(workspace_->unflushed_failure, {});
}

bool Engine::busy() const {
  return std::ranges::any_of(peers_, [](const auto& entry) {
    return entry.second->connection != nullptr && entry.second->connection->busy();
  });
}

Protocol::Acceptance Engine::OpenReceiver(link::Peer& peer, link::Token, link::Features) {
  Connect(PeerWith(peer.id), peer.shared_from_this()).OnDialedByPeer();
  serving_ = true;
  const Region* probe = workspace_->moving.probe;
  return {nullptr, probe != nullptr ? probe->key.packed() : std::span<const std::byte>()};
}

absl::StatusOr<Comm*> Engine::OpenSender(link::Peer& peer, link::Token, link::Features,
                                         std::span<const std::byte> terms) {
  Connection* connection = ConnectionWith(peer);
  if (connection == nullptr) return MalformedAnswer();
  WEFT_RETURN_IF_ERROR(failure_);
  WEFT_RETURN_IF_ERROR(connection->OnAccepted(terms));
  return nullptr;
}

void Engine::OnRecord(link::Peer& peer, const link::Record& record) {
  if (record.type < link::RecordType::kMessage || record.type > link::RecordType::kKey ||
      !failure_.ok())
    return;
  if (latest_sender_ == nullptr || &latest_sender_->peer() != &peer)
    latest_sender_ = ConnectionWith(peer);
  if (latest_sender_ != nullptr) latest_sender_->OnRecord(record);
}

void Engine::Service(Instant now) {
  workspace_->to_attend.Serve([&](Connection* connection) {
    connection->Attend(now);
    if (!connection->user().added && connection->spent()) to_reap_.push_back(connection->user().id);
  });
}

// On a software provider, a peer's reads and writes progress only while we poll, and produce no
// completion here. So an exposed region counts as unfinished work.
bool Engine::HasUnfinishedRequests() const {
  return workspace_->ops.size() != 0 || (serving_ && regions_.any_exposed());
}

void Engine::StopWriting(const absl::Status& reason) {
  failure_.Update(reason);
  for (Connection* connection : InOrder()) {
    connection->Fail(reason);
    connection->BeforeGoodbye();
  }
}

void Engine::Abandon(const absl::Status& reason) {
  failure_ = reason;
  for (Connection* connection : InOrder()) connection->Fail(reason);
  for (uint8_t rail = 0; rail < link::kMostRails; ++rail) Mover::OnFenced(workspace_->moving, rail);
}

Peer& Engine::PeerWith(link::EndpointId id) {
  std::unique_ptr<Peer>& peer = peers_[id];
  if (peer == nullptr) peer = std::make_unique<Peer>(id);
  return *peer;
}

Connection& Engine::Connect(Peer& peer, std::shared_ptr<link::Peer> remote) {
  if (peer.connection == nullptr) {
    peer.connection = std::make_unique<Connection>(*workspace_, peer, std::move(remote));
  }
  return *peer.connection;
}

Connection* Engine::ConnectionWith(const link::Peer& remote) {
  const auto found = peers_.find(remote.id);
  Connection* connection = found != peers_.end() ? found->second->connection.get() : nullptr;
  return connection != nullptr && &connection->peer() == &remote ? connection : nullptr;
}

// Hash table order differs between runs, which would break the simulator's replay.
std::vector<Connection*> Engine::InOrder() const {
  std::vector<Connection*> all;
  for (const auto& [id, peer] : peers_) {
    if (peer->connection != nullptr) all.push_back(peer->connection.get());
  }
  std::ranges::sort(all, {}, [](const Connection* connection) { return connection->user().id; });
  return all;
}

absl::Status Engine::Prepare(Peer& peer) {
  WEFT_RETURN_IF_ERROR(failure_);
  if (!peer.added || !peer.handle)
    return absl::FailedPreconditionError("the peer has been removed");
  if (peer.connection == nullptr) Connect(peer, facilities_.link.Dial(*peer.handle));
  return peer.connection->Prepare();
}

std::unique_ptr<Mailbag> Engine::TakeMail() {
  for (Connection* connection : workspace_->with_mail) {
    if (failure_.ok()) connection->messenger().OnCollected();
  }
  workspace_->with_mail.clear();
  if (spare_bags_.empty()) spare_bags_.push_back(std::make_unique<Mailbag>());
  std::unique_ptr<Mailbag> full = std::exchange(workspace_->mail, std::move(spare_bags_.back()));
  spare_bags_.pop_back();
  ++bags_out_;
  return full;
}

void Engine::Reap() {
  latest_sender_ = nullptr;
  for (const link::EndpointId id : std::exchange(to_reap_, {})) {
    const auto found = peers_.find(id);
    if (found == peers_.end() || found->second->added) continue;
    const std::unique_ptr<Connection>& connection = found->second->connection;
    if (connection == nullptr || connection->spent()) peers_.erase(found);
  }
}

}  // namespace weft::onesided
