#pragma once

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/pages.h"
#include "protocols/onesided/connection.h"
#include "protocols/protocol.h"

namespace weft::onesided {

// The one-sided layer's Protocol: owns the peers, dispatches records to them, and runs their
// deferred work. Requires the worker's lock, unless noted.
class Engine final : public Protocol {
 public:
  static ProtocolSpec Spec(const fabric::Profile& profile,
                           Fragments::Supply supply = Fragments::Supply::kLimited);

  // These classes document which of their methods need no lock.
  Regions& regions() { return regions_; }
  Fragments& fragments() { return *fragments_; }
  Workspace& workspace() { return *workspace_; }

  Peer& AddPeer(const link::Handle& handle);
  void RemovePeer(Peer* peer);
  // Connects on first use. Returns null and sets `error` if the peer cannot be used.
  Connection* ConnectionTo(Peer& peer, absl::Status& why) {
    Connection* connection = peer.connection.get();
    if (connection != nullptr && peer.added && connection->usable()) [[likely]] {
      return connection;
    }
    why = Prepare(peer);
    return why.ok() ? peer.connection.get() : nullptr;
  }

  // Sends the records that would wait for the next poll, unless the worker is closing.
  void Push() {
    if (facilities_.link.wants_flush() && failure_.ok()) facilities_.link.Flush();
  }

  // Returns null if there is nothing to deliver or reap. Pass the batch to ReturnBatch after
  // delivering it; no Peer is destroyed until then.
  std::unique_ptr<Mailbag> CollectMail() {
    return workspace_->mail->empty() && to_reap_.empty() ? nullptr : TakeMail();
  }
  void GiveBack(std::unique_ptr<Mailbag> bag);
  // Returns and clears the first failure, among all peers, since the last call.
  absl::Status TakeFailure();
  bool busy() const;

  Acceptance OpenReceiver(link::Peer& peer, link::Token, link::Features) override;
  absl::StatusOr<Comm*> OpenSender(link::Peer& peer, link::Token, link::Features,
                                   std::span<const std::byte> terms) override;
  void OnRecord(link::Peer& peer, const link::Record& record) override;
  void OnFenced(uint8_t rail) override { Mover::OnFenced(workspace_->moving, rail); }
  void Service(Instant now) override;
  bool HasUnfinishedRequests() const override;
  void StopWriting(const absl::Status& reason) override;
  bool writing() const override { return workspace_->moving.any_posted(); }
  bool ExposesGpuMemory() const override { return regions_.any_on_gpu(); }
  void Abandon(const absl::Status& reason) override;

 private:
  explicit Engine(const Facilities& facilities) : facilities_(facilities), regions_(facilities) {}

  template <Fragments::Supply kSupply>
  static absl::StatusOr<std::unique_ptr<Protocol>> Create(const Facilities& facilities);
  absl::Status MakeProbe();
  Peer& PeerWith(link::EndpointId id);
  Connection& Connect(Peer& peer, std::shared_ptr<link::Peer> remote);
  // Returns null if there is no connection to that peer.
  Connection* ConnectionWith(const link::Peer& remote);
  std::vector<Connection*> InOrder() const;
  absl::Status Prepare(Peer& peer);
  std::unique_ptr<Mailbag> TakeMail();
  void Reap();

  const Facilities& facilities_;
  std::optional<Pages> probe_page_;
  // Each of these members refers to those declared above it.
  Regions regions_;
  std::unique_ptr<Fragments> fragments_;
  std::unique_ptr<Workspace> workspace_;
  absl::flat_hash_map<link::EndpointId, std::unique_ptr<Peer>> peers_;

  absl::flat_hash_set<const Peer*> added_;
  Connection* latest_sender_ = nullptr;
  // Removed peers, which ReapPeers destroys if their connections are finished.
  std::vector<link::EndpointId> to_reap_;
  std::vector<std::unique_ptr<Mailbag>> spare_bags_;
  size_t bags_out_ = 0;
  bool serving_ = false;
  absl::Status failure_;
};

}  // namespace weft::onesided
